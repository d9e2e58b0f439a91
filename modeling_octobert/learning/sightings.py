"""What the model makes of an example. A word keeps this in place of the photo."""

import hashlib
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..model.backend import Reading
from ..model.box_rules import ANSWER_MAX_IOU, overlaps
from ..model.captions import Span
from ..model.looks import object_looks
from ..model.photos import photo_key
from ..model.plurals import plural_share
from ..model.predictor import Predictor
from ..model.word_list import WordList
from .word_examples import WordExample

CANDIDATES = 10  # objects that are kept of an example
_LIKELY = 128  # and tokens

# These stand in for the caption of a photo that has none. They differ, so that no wording is mistaken for the word.
_NOUN = (
    "A <mask> in the picture.",
    "There is a small <mask> on the ground.",
    "Someone is next to the <mask>.",
    "This is a <mask>.",
    "A person with a <mask>.",
    "Two <mask> in front of a wall.",
)
_NAME = ("This is <mask>.", "<mask> is outside.", "Someone is next to <mask>.", "A photo of <mask>'s side.")
_ADJECTIVE = ("A <mask> thing in the picture.", "It is very <mask>.", "The <mask> one is here.", "A <mask> object.")
FRAMES = {None: _NOUN + _NAME[:2], "noun": _NOUN, "name": _NAME, "adjective": _ADJECTIVE}

_FRAME_TRUST = 0.5  # a made-up caption says little about which object is meant
_NOUN_SHARPNESS = 50.0
_SHORT_CAPTION = 5  # words
_ADJECTIVES = """red blue green white black brown yellow orange pink purple gray large small big little young old long
    tall dark colorful striped wooden blond furry fluffy tan light bright""".split()
_DETERMINER = re.compile(r"\b(?:an?|the|some|two|my|his|her|their|our|your)\s+$", re.IGNORECASE)


class Sighting(NamedTuple):
    """M masks, and K candidates for the referent."""

    states: Tensor  # (M, width) of the word head
    log_norms: Tensor  # (M,)
    likely_tokens: Tensor  # what the model would have said at them,
    likely_log_probs: Tensor  # and how surely
    prior: Tensor  # (K,) the log-probability that each is meant, from this example alone
    boxes: Tensor  # (K, 4) as cx, cy, w, h in 0..1
    appearances: Tensor  # (K, width)
    looks: Tensor  # (K, width)
    usage: Tensor  # (3,) whether the caption uses the word as a name, an adjective and a plural; NaN with no caption
    pointed_out: Tensor  # () bool: by a box, a point, or a caption that says little else, or none
    counter: Tensor  # () bool
    photo: Tensor  # (16,) bytes of its digest

    def digest(self) -> bytes:
        return hashlib.sha256(b"".join(part.numpy().tobytes() for part in self)).digest()


def masked(text: str, spans: Sequence[Span]) -> str:
    for start, end in reversed(spans):
        text = f"{text[:start]}<mask>{text[end:]}"
    return text


def sight(predictor: Predictor, word: str, example: WordExample, kind: str | None = None) -> Sighting:
    photo, captioned = predictor.encode_photo(example.photo, example.size), bool(example.text and example.spans)
    texts = [masked(example.text, example.spans)] if example.text and captioned else FRAMES[kind]
    passes = [(photo, tuple(predictor.processor.encode(text).input_ids)) for text in texts]
    readings = predictor.read(passes, evidence=True)
    states, appearances, attention, log_norms, log_probs = zip(*(one.evidence for one in readings), strict=True)
    trust = 1 if captioned and not example.counter else _FRAME_TRUST
    # Each caption has its own objects.
    weights = torch.cat([(trust * part).softmax(dim=1).mean(dim=0) for part in attention]).cpu().numpy()
    boxes = np.concatenate([reading.boxes for reading in readings])
    places, shares = _candidates(boxes, weights, example)
    chosen = torch.tensor(np.array([example.box]) if example.box else boxes[places]).float()
    prior = torch.tensor(shares).float().clamp(min=1e-12).log().log_softmax(dim=0)
    candidates = torch.cat(appearances)[places]
    # The frames for a name call for "Someone" in any photo, so they do not tell what a word is like.
    said = torch.cat(log_probs[: len(_NOUN)]).cpu().logsumexp(dim=0)
    open_vocabulary = predictor.backend.model.open_vocabulary
    if open_vocabulary and not captioned and kind != "adjective" and (example.box or example.point):
        said = _FRAME_TRUST * said + _nouns_for(open_vocabulary.word_list, candidates, prior)[: len(said)]
    said = said.log_softmax(dim=0)
    said[predictor.processor.tokenizer.all_special_ids] = -torch.inf
    likely = said.topk(min(_LIKELY, int(said.isfinite().sum())))
    patches = predictor.backend.look_patches(photo.features)
    return Sighting(
        torch.cat(states).cpu().half(),
        torch.cat(log_norms).cpu(),
        likely.indices.int(),
        likely.values.half(),
        prior,
        chosen,
        candidates.cpu().half(),
        object_looks(patches[None], chosen[None].to(patches.device))[0].cpu().half(),
        torch.tensor(_usage(predictor, word, example, readings[0]) if captioned else [math.nan] * 3),
        torch.tensor(not captioned or len(texts[0].split()) <= _SHORT_CAPTION or bool(example.box or example.point)),
        torch.tensor(example.counter),
        torch.tensor(list(photo_key(example.photo)[:16]), dtype=torch.uint8),
    )


def _nouns_for(word_list: WordList, appearances: Tensor, prior: Tensor) -> Tensor:
    """OWL-ViT's log-probability of each column as the referent's name. The frames' masks may point elsewhere."""
    rows = word_list.column_rows.long()
    likeness = word_list.owl(functional.normalize(appearances.float(), dim=1)).float()[:, rows]
    log_probs = (_NOUN_SHARPNESS * likeness).masked_fill(~word_list.things[rows], -1e4).log_softmax(dim=1)
    return (log_probs.cpu() + prior[:, None]).logsumexp(dim=0)


def _candidates(boxes: np.ndarray, weights: np.ndarray, example: WordExample) -> tuple[list[int], list[float]]:
    """The likeliest objects. Each takes the weight of those that nearly share its box."""
    if example.box:
        return [int(overlaps(boxes, np.array(example.box)).argmax())], [1.0]
    if example.point:
        # One points at the middle of a thing, and a large box holds the point by chance. The area counts less than
        # fully, since one means a whole object sooner than its part. The power was chosen on COCO's train2017.
        reach = np.abs(boxes[:, :2] - example.point) / (boxes[:, 2:] / 2).clip(min=1e-4)
        holds = reach.max(axis=1) <= max(1, reach.max(axis=1).min())
        chance = boxes[:, 2:].prod(axis=1).clip(min=0.02) ** 0.75
        nearness = np.exp(-2 * np.square(reach.clip(max=2)).sum(axis=1)) / chance
        weights = holds * nearness * (weights + 1e-12) ** _FRAME_TRUST
    waiting, found = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)], {}
    while len(waiting):
        alike = overlaps(boxes[waiting], boxes[waiting[0]]) >= ANSWER_MAX_IOU
        alike[0] = True
        found[int(waiting[0])], waiting = float(weights[waiting[alike]].sum()), waiting[~alike]
    places = sorted(found, key=lambda place: -found[place])[:CANDIDATES]
    return places, [found[place] for place in places]


def _usage(predictor: Predictor, word: str, example: WordExample, reading: Reading) -> list[float]:
    """The old words that would fill its first place tell a word's part of speech and its number."""
    text, (start, end), vocabulary = example.text or "", example.spans[0], predictor.backend.vocabulary
    tokenizer, log_probs = vocabulary.tokenizer, reading.log_probs[0, : vocabulary.num_tokens]
    spelled = tokenizer([f" {adjective}" for adjective in _ADJECTIVES], add_special_tokens=False).input_ids
    probabilities = torch.from_numpy(log_probs).softmax(dim=0)
    bare = text[start:end].casefold().split() == word.casefold().split()
    return [
        float(word[0].isupper() and text[start].isupper() and not _DETERMINER.search(text[:start])),
        round(float(probabilities[[ids[0] for ids in spelled if len(ids) == 1]].sum()), 2),
        round(plural_share(tokenizer, log_probs), 2) if bare else 0.0,
    ]


def pack(sightings: Sequence[Sighting]) -> dict[str, Tensor]:
    return {f"{index}.{name}": part for index, one in enumerate(sightings) for name, part in one._asdict().items()}


def unpack(record: Mapping[str, Any]) -> list[Sighting]:
    count = sum(name.endswith(".photo") for name in record)
    return [Sighting(*(record[f"{index}.{name}"] for name in Sighting._fields)) for index in range(count)]
