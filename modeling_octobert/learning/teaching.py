"""`learn_word`."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from ..model.box_rules import ANSWER_MAX_IOU, box_pixels, overlaps
from ..model.captions import Span
from ..model.lexicon import Cases, own_tokens
from ..model.predictor import EncodedPhoto, Predictor
from ..model.processing import OctoBertProcessor
from ..model.rows import ask
from ..model.torch_backend import TorchBackend
from .background import as_cases, joined
from .fine_tuning import STEPS_PER_WORD, RawPair, fine_tune
from .fitting import Contrast, as_shots, fit_word
from .word_examples import WordExample, check_count, clean_word, read_example

logger = logging.getLogger(__name__)

METHODS = ("binding", "paper")

# These stand in for the caption of a photo that has none. They differ, so that no wording is mistaken for the word.
_FRAMES = (
    "A <mask> in the picture.",
    "There is a small <mask> on the ground.",
    "Someone is next to the <mask>.",
    "A large <mask> in front of a wall.",
    "A person with a <mask>.",
    "The <mask> is outside.",
)


def learn_word(
    model: Any,
    processor: OctoBertProcessor,
    word: str,
    examples: Iterable[Any],
    *,
    method: str = "binding",
    precision: str = "auto",
) -> list[dict[str, Any]]:
    """Teach the model a word, in place. Bad input leaves it as it was.

    Args:
        examples: rows of {"image", "text"}, where the text holds the word or is left out.
        method: "binding" adds the word and changes nothing else. "paper" fine-tunes the model.
        precision: of the towers, as for the pipeline.

    Returns:
        For each example its "text", and the "box" and "score" of what was taken as the word's referent.
    """
    word, read = clean_word(word), []
    rows = list(examples)
    check_count(len(rows))
    for index, row in enumerate(rows):
        try:
            read.append(read_example(processor, word, row))
        except (ValueError, FileNotFoundError) as error:
            raise type(error)(f"example {index}: {error}") from error
    return teach(Predictor(TorchBackend(model, processor, precision)), word, read, method)


def teach(predictor: Predictor, word: str, examples: Sequence[WordExample], method: str) -> list[dict[str, Any]]:
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, got {method!r}")
    model = predictor.backend.model
    training = model.training
    try:
        model.eval()
        with torch.inference_mode(False):
            return (bind if method == "binding" else _fine_tune)(predictor, word, examples)
    finally:
        model.train(training)


@torch.no_grad()
def bind(
    predictor: Predictor, word: str, examples: Sequence[WordExample], contrast: Contrast | None = None
) -> list[dict[str, Any]]:
    """`contrast` may be kept from word to word."""
    model, processor = predictor.backend.model, predictor.processor
    spellings = _spellings(processor, word)
    in_vocabulary = any(len(processor.tokenizer.tokenize(f" {form}")) == 1 for form in (word, word.lower()))
    photos = [predictor.encode_photo(example.photo, example.size) for example in examples]
    passes = [
        (index, tuple(processor.encode(text).input_ids))
        for index, example in enumerate(examples)
        for text in (_FRAMES if example.text is None else [_masked(example.text, example.spans)])
    ]
    readings = predictor.read([(photos[index], ids) for index, ids in passes], evidence=True)
    by_example = [(index, reading) for (index, _), reading in zip(passes, readings, strict=True)]
    if contrast is None:
        background = model.lexicon.background
        cases = background.cases() if background else _other_words(predictor, examples, photos)
        contrast = Contrast(cases, model.get_submodule(model.heads.vocabulary_layer))
    shots = [as_shots(reading.evidence, index, examples[index].text is not None) for index, reading in by_example]
    row, beliefs = fit_word(shots, contrast, own_tokens(spellings) if in_vocabulary else [])
    model.lexicon.add(word, spellings, row, processor.tokenizer)
    boxes = {index: reading.boxes for index, reading in reversed(by_example)}
    return [
        {"text": example.text, **_referent(boxes[index], beliefs[index].cpu().numpy(), example.size)}
        for index, example in enumerate(examples)
    ]


def _referent(boxes: np.ndarray, belief: np.ndarray, size: tuple[int, int]) -> dict[str, Any]:
    """The likeliest object. Those that nearly share its box add to its score."""
    best = boxes[belief.argmax()]
    return {
        "box": box_pixels(best, size),
        "score": min(1.0, float(belief[overlaps(boxes, best) >= ANSWER_MAX_IOU].sum())),
    }


def _spellings(processor: OctoBertProcessor, word: str) -> list[list[int]]:
    """Its tokens in the usual letter cases, with and without a space before it."""
    cases = word, word.lower(), word[:1].upper() + word[1:], word.title(), word.upper()
    forms = [space + case.replace("\u2019", mark) for space in (" ", "") for case in cases for mark in "'\u2019"]
    spelled = processor.tokenizer(forms, add_special_tokens=False, split_special_tokens=True).input_ids
    return [list(ids) for ids in dict.fromkeys(map(tuple, spelled))]


def _masked(text: str, spans: Sequence[Span]) -> str:
    for start, end in reversed(spans):
        text = f"{text[:start]}<mask>{text[end:]}"
    return text


def _other_words(predictor: Predictor, examples: Sequence[WordExample], photos: Sequence[EncodedPhoto]) -> Cases:
    """For a checkpoint with no background: each other token of the examples, masked in its turn."""
    logger.warning("The model has no background of old words, so it will say the new one too often; see the docs")
    generator, mask = torch.Generator().manual_seed(0), predictor.processor.tokenizer.mask_token_id

    def cases() -> Iterator[Cases]:
        for index, (example, photo) in enumerate(zip(examples, photos, strict=True)):
            text = _masked(example.text, example.spans) if example.text else _FRAMES[index % len(_FRAMES)]
            ids = predictor.processor.encode(text).input_ids
            turns = [place for place in range(1, len(ids) - 1) if ids[place] != mask]
            readings = predictor.read([(photo, (*ids[:place], mask, *ids[place + 1 :])) for place in turns], True)
            for place, reading in zip(turns, readings, strict=True):
                found = as_cases(reading.evidence, reading.evidence.log_norms.long().fill_(ids[place]), generator)
                yield Cases(*(part[ids[:place].count(mask), None] for part in found))

    return joined(cases())


def _fine_tune(predictor: Predictor, word: str, examples: Sequence[WordExample]) -> list[dict[str, Any]]:
    questions = [
        ask(predictor.processor, e.text or _FRAMES[index % len(_FRAMES)].replace("<mask>", word), e.spans or [word])
        for index, e in enumerate(examples)
    ]
    photos = [predictor.encode_photo(example.photo, example.size) for example in examples]
    pairs = [
        RawPair(photo, q.caption, [{"start": s, "end": end, "boxes": True} for s, end in q.phrases], q.phrases[0])
        for photo, q in zip(photos, questions, strict=True)
    ]
    fine_tune(predictor.backend, pairs, STEPS_PER_WORD)
    results = zip(examples, predictor.answer(questions, photos, ranked=True), strict=True)
    return [{"text": example.text, **result["phrases"][0]["boxes"][0]} for example, result in results]
