"""Runs a model's towers for inference, and remembers the recent photos."""

import hashlib
from collections import OrderedDict
from functools import cached_property
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from .photos import load_photo
from .precision import choose_precision, lowered
from .processing import OctoBertProcessor
from .records import PhotoFeatures


def photo_key(photo: bytes | Image.Image) -> bytes:
    """Of a file's content, or of an RGB image's."""
    return hashlib.sha256(photo if isinstance(photo, bytes) else str(photo.size).encode() + photo.tobytes()).digest()


class Towers:
    """Below float32 the towers are copied at their first use, so later changes to their weights are not seen."""

    def __init__(self, model: Any, processor: OctoBertProcessor, precision: str = "float32", recent: int = 0) -> None:
        self.model = model
        self.processor = processor
        self.precision = choose_precision(precision, model.device)
        if model.dtype != torch.float32:  # the user has chosen already
            self.precision = str(model.dtype).removeprefix("torch.")
        self._capacity = recent
        self._recent: OrderedDict[bytes, PhotoFeatures] = OrderedDict()

    @cached_property
    def vision_tower(self) -> Any:
        return lowered(self.model.vision_tower, self.precision)

    @cached_property
    def text_tower(self) -> Any:
        return lowered(self.model.text_tower.base_model, self.precision)

    def pixels(self, photo: bytes | Image.Image) -> Tensor:
        return self.processor.normalize(self.processor.resize(load_photo(photo))).to(self.model.device)

    @torch.no_grad()
    def photo(self, photo: bytes | Image.Image) -> PhotoFeatures:
        key = photo_key(photo)
        if (features := self._recent.pop(key, None)) is None:
            features = self.vision_tower(self.pixels(photo)[None])
            features = features._replace(states=features.states.to(self.model.dtype))
        self._recent[key] = features
        if len(self._recent) > self._capacity:
            self._recent.popitem(last=False)
        return features

    @torch.no_grad()
    def text(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.text_tower(input_ids, attention_mask=attention_mask).last_hidden_state.to(self.model.dtype)
