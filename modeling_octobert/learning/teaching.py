"""`learn_word`."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ..answers import Asked, answer, box_pixels
from ..boxes import ANSWER_MAX_IOU, iou
from ..captions import Span
from ..lexicon import Cases, own_tokens
from ..processing import OctoBertProcessor
from ..questions import ask
from ..records import OctoBertOutput, PhotoFeatures
from ..towers import Towers
from .background import as_cases, joined
from .examples import Example, check_count, clean_word, read_example
from .fitting import Contrast, as_shots, fit_word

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
    return teach(Towers(model, processor, precision), word, read, method)


def teach(towers: Towers, word: str, examples: Sequence[Example], method: str) -> list[dict[str, Any]]:
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, got {method!r}")
    training = towers.model.training
    try:
        towers.model.eval()
        with torch.inference_mode(False):
            return bind(towers, word, examples) if method == "binding" else _fine_tune(towers, word, examples)
    finally:
        towers.model.train(training)


@torch.no_grad()
def bind(
    towers: Towers, word: str, examples: Sequence[Example], contrast: Contrast | None = None
) -> list[dict[str, Any]]:
    """`contrast` may be kept from word to word."""
    model, processor = towers.model, towers.processor
    spellings = _spellings(processor, word)
    in_vocabulary = any(len(processor.tokenizer.tokenize(f" {form}")) == 1 for form in (word, word.lower()))
    tokens = own_tokens(spellings) if in_vocabulary else []
    frames = _reading(towers, _FRAMES) if any(example.text is None for example in examples) else {}
    photos = [towers.photo(example.photo) for example in examples]
    outputs = [
        _run(model, photo, frames if e.text is None else _reading(towers, [_masked(e.text, e.spans)]))
        for e, photo in zip(examples, photos, strict=True)
    ]
    if contrast is None:
        background = model.lexicon.background
        cases = background.cases() if background else _other_words(towers, examples, photos)
        contrast = Contrast(cases, model.heads.vocabulary_layer(model.text_tower))
    shots = [as_shots(output, index, examples[index].text is not None) for index, output in enumerate(outputs)]
    row, beliefs = fit_word(shots, contrast, tokens)
    model.lexicon.add(word, spellings, row, processor.tokenizer)
    return [
        {"text": example.text, **_referent(output["pred_boxes"][0].cpu(), belief.cpu(), example.size)}
        for example, output, belief in zip(examples, outputs, beliefs, strict=True)
    ]


def _referent(boxes_cxcywh: Tensor, belief: Tensor, size: tuple[int, int]) -> dict[str, Any]:
    """The likeliest object. Those that nearly share its box add to its score."""
    best = boxes_cxcywh[belief.argmax()]
    score = belief[iou(boxes_cxcywh, best) >= ANSWER_MAX_IOU].sum().clamp(max=1)
    return {"box": box_pixels(best, size), "score": float(score)}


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


def _reading(towers: Towers, texts: Sequence[str]) -> dict[str, Tensor]:
    processor = towers.processor
    inputs = processor.batch_tokens([processor.encode(text).input_ids for text in texts])
    inputs = {name: value.to(towers.model.device) for name, value in inputs.items()}
    masks = inputs["input_ids"] == processor.tokenizer.mask_token_id
    return inputs | {"text_states": towers.text(**inputs), "word_positions": masks}


def _run(model: Any, photo: PhotoFeatures, reading: dict[str, Tensor]) -> OctoBertOutput:
    """Without the learned words' logits, so that a word does not depend on those before it."""
    count = len(reading["input_ids"])
    photo = PhotoFeatures(*(part.to(model.device).expand(count, *part.shape[1:]) for part in photo))
    output = model(**reading, photo_features=photo, output_evidence=True)
    output.logits = output.logits[:, : model.config.text_config.vocab_size]
    return output


def _other_words(towers: Towers, examples: Sequence[Example], photos: Sequence[PhotoFeatures]) -> Cases:
    """For a checkpoint with no background: each other token of the examples, masked in its turn."""
    logger.warning("The model has no background of old words, so it will say the new one too often; see the docs")
    generator, mask = torch.Generator().manual_seed(0), towers.processor.tokenizer.mask_token_id

    def cases() -> Iterator[Cases]:
        for index, (example, photo) in enumerate(zip(examples, photos, strict=True)):
            text = _masked(example.text, example.spans) if example.text else _FRAMES[index % len(_FRAMES)]
            ids = torch.tensor(towers.processor.encode(text).input_ids, device=towers.model.device)
            turns = torch.eye(len(ids), dtype=torch.bool, device=ids.device)[1:-1][ids[1:-1] != mask]
            inputs = {"input_ids": ids.where(~turns, mask), "attention_mask": torch.ones_like(turns)}
            reading = inputs | {"text_states": towers.text(**inputs), "word_positions": turns}
            yield as_cases(_run(towers.model, photo, reading), ids.expand_as(turns)[turns], generator)

    return joined(cases())


def _fine_tune(towers: Towers, word: str, examples: Sequence[Example]) -> list[dict[str, Any]]:
    from .fine_tuning import STEPS_PER_WORD, RawPair, fine_tune  # brings the training libraries with it

    questions = [
        ask(towers.processor, e.text or _FRAMES[index % len(_FRAMES)].replace("<mask>", word), e.spans or [word])
        for index, e in enumerate(examples)
    ]
    pairs = [
        RawPair(e.photo, q.caption, [{"start": s, "end": end, "boxes": True} for s, end in q.phrases], q.phrases[0])
        for e, q in zip(examples, questions, strict=True)
    ]
    fine_tune(towers, pairs, STEPS_PER_WORD)
    referents = []
    for example, question in zip(examples, questions, strict=True):
        asked = Asked(question, towers.photo(example.photo), example.size)
        (result,) = answer(towers.model, towers.processor, [asked], choose=towers.model.heads.rank)
        referents.append({"text": example.text, **result["phrases"][0]["boxes"][0]})
    return referents
