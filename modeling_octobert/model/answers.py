"""Turns the network's readings into the result of a question."""

import math
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from .backend import Reading
from .box_rules import BoxRule, box_pixels
from .captions import Mask, Span, word_ids
from .noun_phrases import first_noun_phrase, phrase_end
from .plurals import is_plural
from .positions import Measure, belonging_in, pick_instance, position_in
from .presence import verdict
from .rows import Question
from .vocabulary import Vocabulary, score_target

Tokens = tuple[int, ...]
Readings = Mapping[Tokens, Reading]

_ARTICLES = ("a", "an", "the")


class AnswerOptions(NamedTuple):
    top_k: int = 5
    drop_absent: bool = True
    ranked: bool = False  # the ten likeliest boxes, with no threshold
    score: Callable[[np.ndarray, Sequence[int]], dict[str, Any]] = score_target


class Answer:
    """`passes` are the captions to read with the question's photo. `result` is made of their readings."""

    def __init__(self, question: Question, vocabulary: Vocabulary, rule: BoxRule | None, options: AnswerOptions):
        self.question, self.vocabulary, self.rule, self.options = question, vocabulary, rule, options
        self.plain, masks = tuple(question.caption.input_ids), question.caption.masks
        pairs = zip(masks, question.targets, strict=True)
        self.targets = {mask: (word, vocabulary.columns(word, mask)) for mask, word in pairs if word}
        self.candidates = {
            mask: {word: self._candidate(word, mask) for word in words}
            for mask, words in zip(masks, question.candidates, strict=True)
        }

    def _candidate(self, word: str, mask: Mask) -> tuple[list[int], bool]:
        """Columns, and whether they stand behind a mask each. Where it can, a word is scored whole, behind one mask."""
        if (column := self.vocabulary.column(word, mask)) is not None:
            return [column], False
        parts = [self.vocabulary.column(part, mask) for part in word.split()]
        if self.vocabulary.listed and None not in parts:
            return [column for column in parts if column is not None], False
        return self.vocabulary.columns(word, mask), True

    def passes(self) -> list[Tokens]:
        if self.question.items:
            return [tuple(caption.input_ids) for caption in self.question.items.values()]
        wide = [(mask, ids) for mask, (_, ids) in self.targets.items()]
        wide += [(mask, ids) for mask, words in self.candidates.items() for ids, spelled in words.values() if spelled]
        return [self.plain, *(self._widened(mask, len(ids)) for mask, ids in wide)]

    def _widened(self, mask: Mask, length: int) -> Tokens:
        """A word of N tokens is scored behind N masks, in a pass of its own, so that it changes no other answer."""
        ids = self.plain
        return (*ids[: mask.position], *[ids[mask.position]] * (length - 1), *ids[mask.position :])

    def result(self, readings: Readings, size: tuple[int, int]) -> dict[str, Any]:
        return {
            "masks": [self._mask(*pair, readings, size) for pair in enumerate(self.question.caption.masks)],
            "phrases": [self._phrase(span, readings, size) for span in self.question.phrases],
        }

    def _phrase(self, span: Span, readings: Readings, size: tuple[int, int]) -> dict[str, Any]:
        (start, end), item = span, self.question.items.get(span)
        caption = item or self.question.caption
        reading, tokens = readings[tuple(caption.input_ids)], caption.positions(*(0, end - start) if item else span)
        text, position, several = self.question.caption.text[start:end], None, False
        if reading.in_phrase is not None:
            head = first_noun_phrase(reading.in_phrase, tokens)
            rest, position = tokens[len(head) :], position_in(text)
            several = any(map(is_plural, caption.text[: caption.spans[head[-1]][1]].split()[-1:]))
            if rest and not position and reading.matches is not None:
                second = (
                    token for token in first_noun_phrase(reading.in_phrase, rest) if reading.in_phrase[token] > 0.5
                )
                words = [
                    token for token in second if caption.text[slice(*caption.spans[token])].lower() not in _ARTICLES
                ]
                if words and reading.matches[:, words].any(axis=0).all():  # it must be black, and be a coat
                    position = belonging_in(text, reading.boxes, reading.matches[:, words].min(axis=1))
            tokens = head + head[-1:] * len(head)  # the noun counts for as much as all the words
        entry = {"text": text, "start": start, "end": end}
        return entry | self._referent(reading, tokens, _present(reading, tokens[-1]), size, position, several)

    def _mask(self, index: int, mask: Mask, readings: Readings, size: tuple[int, int]) -> dict[str, Any]:
        reading, length = readings[self.plain], 1
        long = None if reading.long_log_probs is None else reading.long_log_probs[index]
        log_probs = self.vocabulary.merged(reading.log_probs[index], long, mask)
        entry: dict[str, Any] = {"start": mask.span[0], "end": mask.span[1]}
        if self.candidates[mask]:
            entry["words"] = self._choice(index, mask, log_probs, readings)
        else:
            entry["words"] = self.vocabulary.best_words(log_probs, mask, self.options.top_k)
        end = mask.position if reading.in_phrase is None else phrase_end(reading.in_phrase, mask.position)
        present = _present(reading, end)
        if mask in self.targets:
            word, ids = self.targets[mask]
            reading, length = readings[self._widened(mask, len(ids))], len(ids)
            at_masks = log_probs[None] if length == 1 else reading.log_probs[index : index + length]
            if length > 1 and long is not None:  # the long words' share is no sequence of tokens
                at_masks = np.where(
                    np.arange(at_masks.shape[1]) == self.vocabulary.tokenizer.unk_token_id, -np.inf, at_masks
                )
            tokens = len(word_ids(self.vocabulary.tokenizer, word, mask))
            entry["target"] = {"word": word, "tokens": tokens, **self.options.score(at_masks, ids)}
        return entry | self._referent(reading, list(range(mask.position, mask.position + length)), present, size)

    def _choice(self, index: int, mask: Mask, log_probs: np.ndarray, readings: Readings) -> list[dict[str, Any]]:
        """What has no column of its own gets the mean of its parts' log-probabilities, so that length costs nothing."""
        scores, estimated = {}, []
        for word, (columns, spelled) in self.candidates[mask].items():
            rows = (
                readings[self._widened(mask, len(columns))].log_probs[index:] if spelled else [log_probs] * len(columns)
            )
            scores[word] = math.exp(fmean(row[column] for row, column in zip(rows, columns, strict=False)))
            estimated += [word] * (len(columns) > 1)
        if (excess := sum(scores.values()) - 1) > 0 and (total := sum(map(scores.__getitem__, estimated))):
            scores |= {word: scores[word] * max(0, 1 - excess / total) for word in estimated}
        return [{"word": word, "score": scores[word]} for word in sorted(scores, key=lambda word: -scores[word])]

    def _referent(
        self,
        reading: Reading,
        tokens: list[int],
        present: float | None,
        size: tuple[int, int],
        position: Measure | None = None,
        several: bool = False,
    ) -> dict[str, Any]:
        judged = {"present": present, "presence": verdict(present)}
        dropped = self.options.drop_absent and not self.options.ranked and judged["presence"] == "absent"
        if self.rule is None or dropped:
            return judged | {"boxes": []}
        if position and reading.matches is not None:
            kept, scores = pick_instance(
                reading.boxes, reading.alignment[:, tokens[-1]], reading.matches[:, tokens[-1]], position
            )
            kept, scores = (kept, scores) if self.options.ranked else (kept[:1], scores[:1])
        elif self.options.ranked:
            kept, scores = self.rule.rank(reading.boxes, reading.alignment, tokens)
        else:
            kept, scores = self.rule.select(reading.boxes, reading.alignment, tokens, several)
        found = zip(scores.tolist(), reading.boxes[kept], strict=True)
        return judged | {"boxes": [{"score": score, "box": box_pixels(box, size)} for score, box in found]}


def _present(reading: Reading, token: int) -> float | None:
    return None if reading.present is None or math.isnan(reading.present[token]) else float(reading.present[token])
