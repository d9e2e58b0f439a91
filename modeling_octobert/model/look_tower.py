"""DINOv2, which tells look-alikes apart. Only taught words read it, and it is loaded when one first does."""

from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import Dinov2Model

from .dino_tower import PIXELS
from .precision import lowered
from .recipe import Pixels
from .tower_weights import weights_file

SIDE = PIXELS.size


@lru_cache(2)
@torch.inference_mode(False)
def look_tower(
    source: str, revision: str | None, cache_dir: str | None, device: torch.device, precision: str
) -> nn.Module:
    """All models of a process share it."""
    folder = Path(weights_file(source, revision, cache_dir=cache_dir)).parent
    tower = Dinov2Model.from_pretrained(folder).requires_grad_(False)
    embeddings, patches = tower.embeddings, (SIDE // tower.config.patch_size) ** 2
    places = embeddings.interpolate_pos_encoding(torch.empty(1, 1 + patches, tower.config.hidden_size), SIDE, SIDE)
    embeddings.position_embeddings = nn.Parameter(places, requires_grad=False)  # once, and not for each photo
    return lowered(tower.to(device).eval(), precision)


@torch.no_grad()
def look_at(tower: nn.Module, pixel_values: Tensor, pixels: Pixels) -> Tensor:
    """From one photo as the processor gives it, (1 + patches, width): the photo's state, then its patches' by rows."""
    values = functional.interpolate(pixel_values[None].float(), (SIDE, SIDE), mode="bicubic", antialias=True)
    scales = [pixels.mean, pixels.std, PIXELS.mean, PIXELS.std]
    old_mean, old_std, mean, std = values.new_tensor(scales)[..., None, None]
    return tower((values * old_std + old_mean - mean) / std).last_hidden_state[0].half()
