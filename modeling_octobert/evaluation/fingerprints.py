"""Tells whether two runs asked the same, and draws the photos of a shorter run."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

_OFF_THE_TIES = 5e-7  # so that a rescaled box rounds as the original does


def fingerprint(photos: Iterable[tuple[str, tuple[int, int], Any]]) -> str:
    """Of each photo's id, size and questions. Boxes count as shares of the photo, and its pixels not at all."""
    lines = (json.dumps([photo_id, _in_shares(asked, size)], sort_keys=True) for photo_id, size, asked in photos)
    return hashlib.sha256("\n".join(sorted(lines)).encode()).hexdigest()[:16]


def _in_shares(value: Any, size: tuple[int, int]) -> Any:
    if isinstance(value, Mapping):
        return {
            key: [_shares(box, size) for box in item] if key.endswith("boxes") else _in_shares(item, size)
            for key, item in value.items()
        }
    return [_in_shares(item, size) for item in value] if isinstance(value, list) else value


def _shares(box: list[float], size: tuple[int, int]) -> list[float]:
    return [round(edge / side + _OFF_THE_TIES, 3) for edge, side in zip(box, size * 2, strict=True)]


def sample(photo_ids: Iterable[str], count: int | None) -> set[str]:
    """A fixed random choice, in which a smaller sample is part of a larger one."""
    if count is not None and count < 1:
        raise ValueError(f"the number of photos must be 1 or more, got {count}")
    return set(sorted(photo_ids, key=lambda photo_id: hashlib.sha256(photo_id.encode()).digest())[:count])
