"""Runs a model's towers for inference, and remembers the recent photos."""

import hashlib
from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from .fast_layers import UNPADDED_ATTENTION
from .photos import load_photo
from .precision import choose_precision, lowered
from .processing import OctoBertProcessor
from .records import PhotoFeatures


def photo_key(photo: bytes | Image.Image) -> bytes:
    """Of a file's content, or of an RGB image's."""
    return hashlib.sha256(photo if isinstance(photo, bytes) else str(photo.size).encode() + photo.tobytes()).digest()


class Towers:
    """Unless "float32" is asked for, the towers are copied at first use, and later changes are not seen."""

    def __init__(self, model: Any, processor: OctoBertProcessor, precision: str = "float32", recent: int = 0) -> None:
        self.model = model
        self.processor = processor
        self.precision = choose_precision(precision, model.device, int8=model.config.recipe == "compact")
        if model.dtype != torch.float32:  # the user has chosen already
            self.precision = str(model.dtype).removeprefix("torch.")
        self._plain = precision == "float32"
        self._capacity = recent
        self._recent: OrderedDict[bytes, PhotoFeatures] = OrderedDict()

    @cached_property
    def vision_tower(self) -> Any:
        return lowered(self.model.vision_tower, self.precision, plain=self._plain)

    @cached_property
    def text_tower(self) -> Any:
        own = self.model.text_tower.base_model
        tower = lowered(own, self.precision, plain=self._plain)
        if tower is not own and self.model.device.type == "cpu":
            tower.set_attn_implementation(UNPADDED_ATTENTION)
        return tower

    @cached_property
    def twins(self) -> dict[nn.Module, nn.Module]:
        """For the model's `forward`: its other costly parts. Those near the logits and the boxes keep float32."""
        model = self.model
        if self._plain or model.dtype != torch.float32:
            return {}
        last = model.heads.vocabulary_layer(model.text_tower)
        twins: dict[nn.Module, nn.Module] = {last: lowered(nn.Sequential(last), "float32", plain=False)}
        if model.config.recipe == "paper":  # these read some 900 cells for each caption
            twins[model.encoder] = lowered(model.encoder, self.precision, plain=False)
            for part in (model.embeddings, model.object_decoder, model.text_decoder):
                twins[part] = lowered(part, "float32", plain=False)
        return twins

    def answering(self) -> dict[str, Any]:
        """Arguments for `answer`. A CPU gains little from a batch of `paper`, whose padding would move its answers."""
        singly = self.model.device.type == "cpu" and self.model.config.recipe == "paper"
        return {"encode_text": self.text, "twins": self.twins} | ({"batch_size": 1} if singly else {})

    def free_vision_weights(self) -> None:
        """Give the model the twin for its own vision tower. It is then fit for answers only, not for saving."""
        self.model.vision_tower = self.vision_tower
        if self.precision != "float32":
            for parameter in self.vision_tower.parameters():  # one that stayed would keep the whole file mapped
                parameter.data = parameter.data.clone()

    def pixels(self, photo: bytes | Image.Image) -> Tensor:
        return self.processor.normalize(self.processor.resize(load_photo(photo))).to(self.model.device)

    def photo(self, photo: bytes | Image.Image) -> PhotoFeatures:
        return self.photos([photo])[0]

    @torch.no_grad()
    def photos(self, photos: Sequence[bytes | Image.Image]) -> list[PhotoFeatures]:
        """The new ones go through the tower together, as far as they have one size."""
        keys = [photo_key(photo) for photo in photos]
        by_size: dict[torch.Size, dict[bytes, Tensor]] = defaultdict(dict)
        for key, photo in zip(keys, photos, strict=True):
            if key not in self._recent:
                pixels = self.pixels(photo)
                by_size[pixels.shape][key] = pixels
        for new in by_size.values():
            batch = self.vision_tower(torch.stack(list(new.values())))
            batch = batch._replace(states=batch.states.to(self.model.dtype))
            for row, key in enumerate(new):
                self._recent[key] = PhotoFeatures(*(part[row : row + 1] for part in batch))
        found = [self._recent[key] for key in keys]
        for key in keys:
            self._recent.move_to_end(key)
        while len(self._recent) > self._capacity:
            self._recent.popitem(last=False)
        return found

    @torch.no_grad()
    def text(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.text_tower(input_ids, attention_mask=attention_mask).last_hidden_state.to(self.model.dtype)
