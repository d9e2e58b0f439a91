"""Keeps DINOv2's states on disk beside the other towers', since an experiment meets each photo many times."""

from typing import Any

from torch import Tensor

from ..features.cached_backend import CachedBackend
from ..model.look_tower import SIDE


class _OwnPatches:
    """Where DINOv2 is the vision tower too, the cache holds what it sees already."""

    def __init__(self, backend: CachedBackend) -> None:
        self.patches, self.width = backend.patches, backend.model.config.vision_config.hidden_size
        self.others: dict[bytes, dict[str, Tensor]] = {}
        self.update = self.others.update

    def __contains__(self, key: bytes) -> bool:
        return key in self.others or key in self.patches

    def __getitem__(self, key: bytes) -> dict[str, Tensor]:
        return self.others.get(key) or {"states": self.patches[key]["states"][:, : self.width]}


def cache_looks(backend: Any) -> None:
    if isinstance(backend, CachedBackend):
        config = backend.model.config
        looks = config.look_tower, config.look_tower_revision, SIDE
        own = looks == (config.vision_tower, config.vision_tower_revision, backend.processor.image_size)
        backend.look_store = _OwnPatches(backend) if own else backend.table_store("looks", *looks)
