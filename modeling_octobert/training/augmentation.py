"""The paper's random resizing and cropping. There are no flips, since captions say "left" and "right"."""

import random

import torch
from PIL import Image
from torch import Tensor

from ..model.boxes import to_cxcywh, to_xyxy

# In pixels at an image size of 800. Another image size scales them all.
_SHORT_SIDES = range(480, 801, 32)
_SHORT_SIDES_BEFORE_CROP = (400, 500, 600)
_MAX_SIDE = 1333
_MIN_CROP = 384
_CROP_TRIES = 100


def augment(
    photo: Image.Image, boxes_cxcywh: Tensor, image_size: int, rng: random.Random
) -> tuple[Image.Image, Tensor]:
    scale = image_size / 800
    if rng.random() < 0.5:
        photo = _resized(photo, scale * rng.choice(_SHORT_SIDES_BEFORE_CROP) / min(photo.size))
        photo, boxes_cxcywh = _cropped(photo, boxes_cxcywh, scale, rng)
    factor = scale * min(rng.choice(_SHORT_SIDES) / min(photo.size), _MAX_SIDE / max(photo.size))
    return _resized(photo, factor), boxes_cxcywh


def _resized(photo: Image.Image, factor: float) -> Image.Image:
    width, height = (max(1, round(side * factor)) for side in photo.size)
    return photo.resize((width, height), Image.Resampling.BILINEAR)


def _cropped(photo: Image.Image, boxes_cxcywh: Tensor, scale: float, rng: random.Random) -> tuple[Image.Image, Tensor]:
    """A crop in which no box vanishes, or the whole photo if none is found."""
    pixels = to_xyxy(boxes_cxcywh) * torch.tensor(photo.size * 2)
    for _ in range(_CROP_TRIES):
        width, height = (rng.randint(int(scale * _MIN_CROP), min(side, int(scale * _MAX_SIDE))) for side in photo.size)
        left, top = rng.randint(0, photo.width - width), rng.randint(0, photo.height - height)
        inside = ((pixels - torch.tensor([left, top] * 2)) / torch.tensor([width, height] * 2)).clamp(0, 1)
        if (inside[:, 2:] > inside[:, :2]).all():
            return photo.crop((left, top, left + width, top + height)), to_cxcywh(inside)
    return photo, boxes_cxcywh
