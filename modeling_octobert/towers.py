"""Runs a model's towers for inference, and remembers the recent photos."""

import hashlib
from collections import OrderedDict
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from .photos import load_photo
from .precision import choose_precision, lowered
from .processing import OctoBertProcessor
from .records import PhotoFeatures


def photo_key(photo_file: bytes) -> bytes:
    return hashlib.sha256(photo_file).digest()


class Towers:
    """Below float32 the towers are copied at their first use, so later changes to their weights are not seen."""

    def __init__(self, model: Any, processor: OctoBertProcessor, precision: str = "float32", recent: int = 0) -> None:
        self.model = model
        self.processor = processor
        self.precision = choose_precision(precision, model.device)
        self._capacity = recent
        self._recent: OrderedDict[bytes, PhotoFeatures] = OrderedDict()

    @cached_property
    def vision_tower(self) -> Any:
        return lowered(self.model.vision_tower, self.precision)

    @cached_property
    def text_tower(self) -> Any:
        return lowered(self.model.text_tower.base_model, self.precision)

    def pixels(self, photo_file: bytes) -> Tensor:
        return self.processor.normalize(self.processor.resize(load_photo(photo_file))).to(self.model.device)

    @torch.no_grad()
    def photo(self, photo_file: bytes) -> PhotoFeatures:
        key = photo_key(photo_file)
        if (features := self._recent.pop(key, None)) is None:
            features = self.vision_tower(self.pixels(photo_file)[None])
            features = features._replace(states=features.states.to(self.model.dtype))
        self._recent[key] = features
        if len(self._recent) > self._capacity:
            self._recent.popitem(last=False)
        return features

    @torch.no_grad()
    def text(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.text_tower(input_ids, attention_mask=attention_mask).last_hidden_state.to(self.model.dtype)
