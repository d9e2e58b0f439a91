"""The last step of training `compact`: fits `Naming` and `Presence` on the tuning photos, which the steps never saw."""

import logging
import random
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..model.predictor import EncodedPhoto, Predictor
from .fitting_tools import minimum, watch
from .naming_fit import fit_naming, naming_cases, shortlists

logger = logging.getLogger(__name__)

PRESENT_SHARE = 0.7  # of what users ask for

_MIN_CASES = 500
_PENALTY = 2e-4
_ALIKE = 0.45  # the cosine of centred embeddings from which a noun may be another name for what a photo has


def calibrate(predictor: Predictor, rows: Sequence[dict[str, Any]]) -> None:
    model = predictor.backend.model.eval()
    photos = [predictor.encode_photo(row["image"]["bytes"], (row["width"], row["height"])) for row in rows]
    cases = list(naming_cases(predictor, rows, photos))
    if len(cases) < _MIN_CASES:
        logger.warning("The tuning split has too few words to calibrate on, so `present` will be null")
        return
    wanted = model.config.vision_words
    for vision_words in dict.fromkeys([False, wanted]):
        model.config.vision_words = vision_words
        lists = shortlists(predictor, cases)
        fit_naming(model.open_vocabulary, lists, torch.tensor([case.weight for case in cases]), vision_words)
    if wanted:
        fit_presence(predictor, rows, photos)


def fit_presence(predictor: Predictor, rows: Sequence[dict[str, Any]], photos: Sequence[EncodedPhoto]) -> None:
    """Each boxed phrase is asked alone, of its own photo and of another, whose captions have nothing like its noun."""
    vocabulary, rng = predictor.backend.model.open_vocabulary, random.Random(0)
    words, presence = vocabulary.word_list, vocabulary.presence
    best = torch.stack([vocabulary.best_logits(photo.features.states.to(words.things.device)) for photo in photos])
    presence.usual.copy_(torch.stack([best.kthvalue(1 + int(q * len(best)), dim=0).values for q in (0.1, 0.5)], dim=1))
    centre = words.embeddings.of(slice(None)).mean(dim=0)

    def nouns(text: str) -> Tensor:
        found = words.find(torch.tensor([predictor.processor.encode(text).input_ids], device=centre.device))[0]
        return functional.normalize(words.embeddings.of(found[found > 0]) - centre, dim=1)

    said = [torch.cat([nouns(caption["text"]) for caption in row["captions"]]) for row in rows]
    asks = []
    for photo, row in zip(photos, rows, strict=True):
        phrases = {
            c["text"][p["start"] : p["end"]].lower() for c in row["captions"] for p in c["phrases"] if p["boxes"]
        }
        for phrase in sorted(phrases):
            caption, noun = predictor.processor.encode(phrase), nouns(phrase)[-1:]
            others = (place for place in rng.sample(range(len(rows)), min(20, len(rows))))
            other = next((place for place in others if not (said[place] @ noun.T > _ALIKE).any()), None)
            if len(noun) and other is not None:
                ids, last = tuple(caption.input_ids), caption.positions(0, len(phrase))[-1]
                asks += [(photo, ids, last, True), (photos[other], ids, last, False)]
    asks.sort(key=lambda ask: len(ask[1]))
    found = []

    def take(first: int, arguments: Any) -> None:
        for ask, rows, inputs in zip(asks[first:], arguments[0].rows, presence.inputs(*arguments), strict=False):
            if rows[ask[2]]:
                found.append((inputs[ask[2]], ask[3]))

    watch(predictor, asks, presence, take)
    if len(found) < _MIN_CASES:
        return
    inputs, labels = torch.stack([pair[0] for pair in found]), presence.weights.new_tensor([pair[1] for pair in found])
    weights = labels * PRESENT_SHARE + (1 - labels) * (1 - PRESENT_SHARE)

    def loss(change: Tensor) -> Tensor:
        return (
            functional.binary_cross_entropy_with_logits(inputs @ change, labels, weights)
            + _PENALTY * change[1:].square().sum()
        )

    presence.weights.copy_(minimum(loss, presence.weights, 100))
