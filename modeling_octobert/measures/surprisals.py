"""Each word's surprisal, by the within-word left-to-right masking of Kauf and Ivanova (2023)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from dataset_builder.faults import brief

from ..model.captions import Caption
from ..model.limits import MAX_MASKS
from ..model.predictor import EncodedPhoto, Predictor
from ..model.rows import ask
from ..model.vocabulary import find_word
from .inputs import Word, cell, each_row, encoded_photo, split_words

_PASSES = 16  # at a time, since each mask keeps a score for the whole vocabulary


class _Pass(NamedTuple):
    """A caption whose first mask is to be scored."""

    word: Word
    input_ids: tuple[int, ...]
    position: int
    token: int  # the right one


def surprisal(pipe: Any, rows: Any) -> Any:
    """Score every word of a caption, given the photo and the words on both sides.

    Args:
        pipe: a `pipeline("grounded-fill-mask")`.
        rows: {"image", "text"}, with no mask in the text; or several, which give a list.

    Returns:
        {"words": [...]}. Each has its "word", "start", "end" and number of "tokens"; its "surprisal" in nats; its
        "text_surprisal" from the text tower alone, or None if that has no head; and "boxes" and "present" as a phrase.
    """
    return each_row(caption_surprisal, pipe, rows)


def caption_surprisal(predictor: Predictor, row: Any) -> dict[str, Any]:
    processor, taught = predictor.processor, predictor.backend.vocabulary.taught
    caption, tokenizer = processor.encode(cell(row, "text")), processor.tokenizer
    if caption.masks:
        raise ValueError("surprisal masks each word in turn, so give the whole caption, with no <mask>")
    words = _join_taught(split_words(tokenizer, caption), caption.text, taught)
    passes = [one for word in words for one in _left_to_right(caption, word, tokenizer.mask_token_id)]
    photo = encoded_photo(predictor, row)
    grounded, alone = _with_photo(predictor, photo, passes), _text_alone(predictor.backend, passes)
    for word in words:
        if find_word(taught, name := caption.text[word.start : word.end]) is not None:  # one answer, not its tokens
            masked = ask(processor, f"{caption.text[: word.start]}<mask>{caption.text[word.end :]}", targets=[name])
            grounded[word] = predictor.answer([masked], [photo], top_k=1)[0]["masks"][0]["target"]["log_ppl"]
    (located,) = predictor.answer([ask(processor, caption.text, [(word.start, word.end) for word in words])], [photo])
    return {
        "words": [
            word.entry(caption)
            | {"tokens": len(word.tokens), "surprisal": grounded[word], "text_surprisal": alone.get(word)}
            | {"present": phrase.get("present"), "boxes": phrase["boxes"]}
            for word, phrase in zip(words, located["phrases"], strict=True)
        ]
    }


def _join_taught(words: list[Word], text: str, taught: Sequence[str]) -> list[Word]:
    """A taught name such as "fire truck" is one word."""
    joined, longest = [], max(map(len, taught), default=0)
    while words:
        runs = range(min(len(words), longest), 1, -1)
        count = next((n for n in runs if find_word(taught, text[words[0].start : words[n - 1].end]) is not None), 1)
        first, last, words = words[0], words[count - 1], words[count:]
        joined.append(Word(first.start, last.end, range(first.tokens.start, last.tokens.stop)))
    return joined


def _left_to_right(caption: Caption, word: Word, mask_id: int) -> list[_Pass]:
    """Each token is masked together with the rest of its word."""
    if len(word.tokens) > MAX_MASKS:
        name = brief(caption.text[word.start : word.end])
        raise ValueError(f"the word {name} has {len(word.tokens)} tokens, and the limit is {MAX_MASKS}")
    ids, stop = caption.input_ids, word.tokens.stop
    return [_Pass(word, (*ids[:at], *[mask_id] * (stop - at), *ids[stop:]), at, ids[at]) for at in word.tokens]


def _with_photo(predictor: Predictor, photo: EncodedPhoto, passes: list[_Pass]) -> dict[Word, float]:
    sums: dict[Word, float] = {}
    for first in range(0, len(passes), _PASSES):
        some = passes[first : first + _PASSES]
        for one, reading in zip(some, predictor.read([(photo, one.input_ids) for one in some]), strict=True):
            sums[one.word] = sums.get(one.word, 0.0) - float(reading.log_probs[0, one.token])
    return sums


@torch.no_grad()
def _text_alone(backend: Any, passes: list[_Pass]) -> dict[Word, float]:
    sums: dict[Word, float] = {}
    if (head := getattr(backend.model.text_tower, "lm_head", None)) is None:
        return sums
    for first in range(0, len(passes), _PASSES):
        some = passes[first : first + _PASSES]
        ids = torch.tensor([one.input_ids for one in some], device=backend.model.device)
        states = backend.encode_text(ids, torch.ones_like(ids))[range(len(some)), [one.position for one in some]]
        for one, log_probs in zip(some, head(states).float().log_softmax(dim=-1).cpu(), strict=True):
            sums[one.word] = sums.get(one.word, 0.0) - float(log_probs[one.token])
    return sums
