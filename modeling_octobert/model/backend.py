"""What a `Predictor` asks of whatever runs the network."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from PIL import Image

from .box_rules import BoxRule
from .vocabulary import Vocabulary


class Reading(NamedTuple):
    """What the network makes of one caption with one photo."""

    log_probs: np.ndarray  # (masks, the vocabulary's columns)
    boxes: np.ndarray = np.empty((0, 4))  # (objects, 4) as cx, cy, w, h in 0..1
    alignment: np.ndarray = np.empty((0, 0))  # (objects, token positions) logits
    long_log_probs: np.ndarray | None = None  # (masks, long words), which divide the unknown token's probability
    in_phrase: np.ndarray | None = None  # (token positions,): the probability of lying in a noun phrase
    present: np.ndarray | None = None  # (token positions,): and that the photo shows the word; NaN if it cannot tell
    matches: np.ndarray | None = None  # like `alignment`: the vision tower's own logits
    evidence: Any = None  # if asked for: what word learning reads


MASK_FIELDS = ("log_probs", "long_log_probs")  # with a row for each mask


def checked(reading: Reading, precision: object) -> Reading:
    if not all(np.isfinite(part).all() for part in (reading.log_probs, reading.boxes, reading.alignment)):
        raise ValueError(f"the model gave values that are not finite, in {precision}")
    return reading


class Backend(Protocol):
    """One that needs a photo again after encoding it also has `keep_photo(features, photo)`, which gives features."""

    processor: Any  # has `tokenizer`, `encode(text)` and `resize(photo)`
    precision: str
    batch_size: int  # captions at a time
    photo_batch_size: int

    @property
    def vocabulary(self) -> Vocabulary: ...

    @property
    def box_rule(self) -> BoxRule | None: ...

    def encode_photos(self, photos: Sequence[bytes | Image.Image]) -> list[Any]:
        """From files' contents or RGB images, whatever `read` needs of each. It does not depend on the caption."""

    def read(self, photos: Sequence[Any], input_ids: Sequence[Sequence[int]], evidence: bool = False) -> list[Reading]:
        """One batch."""
