"""Turns the network's readings into the result of a question."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .backend import Reading
from .box_rules import BoxRule, box_pixels
from .captions import Mask
from .rows import Question
from .vocabulary import Vocabulary, score_target

Tokens = tuple[int, ...]


class AnswerOptions(NamedTuple):
    top_k: int = 5
    ranked: bool = False  # the ten likeliest boxes, with no threshold
    score: Callable[[np.ndarray, Sequence[int]], dict[str, Any]] = score_target


class Answer:
    """`passes` are the captions to read with the question's photo. `result` is made of their readings."""

    def __init__(self, question: Question, vocabulary: Vocabulary, rule: BoxRule | None, options: AnswerOptions):
        self.question, self.vocabulary, self.rule, self.options = question, vocabulary, rule, options
        self.plain = tuple(question.caption.input_ids)
        masks = zip(question.caption.masks, question.targets, strict=True)
        self.targets = {mask: (word, vocabulary.columns(word, mask)) for mask, word in masks if word}

    def passes(self) -> list[Tokens]:
        return [self.plain, *(self._widened(mask, len(ids)) for mask, (_, ids) in self.targets.items())]

    def _widened(self, mask: Mask, length: int) -> Tokens:
        """A word of N tokens is scored behind N masks, in a pass of its own, so that it changes no other answer."""
        ids = self.plain
        return (*ids[: mask.position], *[ids[mask.position]] * (length - 1), *ids[mask.position :])

    def result(self, readings: Mapping[Tokens, Reading], size: tuple[int, int]) -> dict[str, Any]:
        caption = self.question.caption
        masks = [self._mask(index, mask, readings, size) for index, mask in enumerate(caption.masks)]
        phrases = [
            {"text": caption.text[start:end], "start": start, "end": end}
            | self._referent(readings[self.plain], caption.positions(start, end), size)
            for start, end in self.question.phrases
        ]
        return {"masks": masks, "phrases": phrases}

    def _mask(
        self, index: int, mask: Mask, readings: Mapping[Tokens, Reading], size: tuple[int, int]
    ) -> dict[str, Any]:
        reading, length = readings[self.plain], 1
        log_probs = self.vocabulary.merged(reading.log_probs[index], mask)
        entry: dict[str, Any] = {"start": mask.span[0], "end": mask.span[1]}
        entry["words"] = self.vocabulary.best_words(log_probs, mask, self.options.top_k)
        if mask in self.targets:
            word, ids = self.targets[mask]
            reading, length = readings[self._widened(mask, len(ids))], len(ids)
            at_masks = log_probs[None] if length == 1 else reading.log_probs[index : index + length]
            entry["target"] = {"word": word, **self.options.score(at_masks, ids)}
        return entry | self._referent(reading, list(range(mask.position, mask.position + length)), size)

    def _referent(self, reading: Reading, tokens: list[int], size: tuple[int, int]) -> dict[str, Any]:
        if self.rule is None:
            return {"boxes": []}
        choose = self.rule.rank if self.options.ranked else self.rule.select
        kept, scores = choose(reading.boxes, reading.alignment, tokens)
        found = zip(scores.tolist(), reading.boxes[kept], strict=True)
        return {"boxes": [{"score": score, "box": box_pixels(box, size)} for score, box in found]}
