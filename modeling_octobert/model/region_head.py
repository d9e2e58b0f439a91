"""Proposes boxes from a grid of patches. It reads no word, and learns from the training photos' boxes alone."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from .boxes import BOX_FEATURES, box_features, moved

WIDTH = 96
FIRST_REACH = (0.05, 0.14, 0.4)  # a patch proposes a box of each: it may lie on a shirt, a man and a crowd

_BLOCKS = 2
_ATTENTION_SIZE = 32  # of queries, keys and values, with the places that they carry
_SHARPNESS = 10.0  # of attention, for a cosine


class Proposals(NamedTuple):
    """N is reaches x patches."""

    boxes: Tensor  # (B, N, 4) as cx, cy, w, h in 0..1
    scores: Tensor  # (B, N) logits that a caption speaks of the box
    states: Tensor  # (B, N, WIDTH)
    queries: Tensor  # (B, N, size); times `keys`, the logits of each proposal's attention to the patches
    keys: Tensor  # (B, reaches, patches, size)


def patch_centres(count: int, device: torch.device) -> Tensor:
    """(count, 2) as x, y in 0..1, of a square grid by rows."""
    side = math.isqrt(count)
    steps = (torch.arange(side, device=device) + 0.5) / side
    return torch.stack(torch.meshgrid(steps, steps, indexing="xy"), dim=-1).flatten(0, 1)


class _Block(nn.Module):
    """Mixes each patch with its neighbours."""

    def __init__(self) -> None:
        super().__init__()
        self.around = nn.Conv2d(WIDTH, WIDTH, 3, padding=1, groups=WIDTH)
        self.mix = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH))

    def forward(self, grid: Tensor) -> Tensor:
        return grid + self.mix(grid + self.around(grid.permute(0, 3, 1, 2)).permute(0, 2, 3, 1))


class RegionHead(nn.Module):
    """Each patch attends to those that are like it and near it. The mean and spread of that attention start a box."""

    def __init__(self, patch_size: int) -> None:
        super().__init__()
        reaches = len(FIRST_REACH)
        self.read = nn.Linear(patch_size, WIDTH)
        self.place = nn.Linear(4, WIDTH)
        self.blocks = nn.Sequential(*(_Block() for _ in range(_BLOCKS)), nn.LayerNorm(WIDTH))
        self.sizes = [_ATTENTION_SIZE - 3, _ATTENTION_SIZE - 4, 1]  # likeness, value, nearness
        self.attend = nn.Linear(WIDTH, reaches * sum(self.sizes))
        self.own = nn.Linear(WIDTH, WIDTH)
        self.gathered = nn.Linear(self.sizes[1] + BOX_FEATURES + 2 + reaches, WIDTH)
        self.out = nn.Linear(WIDTH, 5)

    def forward(self, patches: Tensor) -> Proposals:
        """From (B, patches, width)."""
        count, side, reaches = patches.shape[1], math.isqrt(patches.shape[1]), len(FIRST_REACH)
        places = (patch_centres(count, patches.device) - 0.5).to(patches.dtype)
        moments = torch.cat([places, places.square()], dim=-1)
        grid = (self.read(patches) + self.place(2 * moments)).unflatten(1, (side, side))
        states = self.blocks(grid).flatten(1, 2)

        like, values, near = self.attend(states).unflatten(-1, (reaches, -1)).transpose(1, 2).split(self.sizes, dim=-1)
        like = functional.normalize(like, dim=-1)
        near = near.clamp(-4, 2).exp() / (2 * near.new_tensor(FIRST_REACH)[:, None, None] ** 2)
        moments = moments.expand(*like.shape[:3], 4)
        # Up to a constant for each query, the last three add -near x the squared distance.
        queries = torch.cat([_SHARPNESS * like, 2 * near * places, -near], dim=-1)
        keys = torch.cat([like, moments[..., :2], moments[..., 2:].sum(dim=-1, keepdim=True)], dim=-1)
        mixed = functional.scaled_dot_product_attention(queries, keys, torch.cat([values, moments], dim=-1), scale=1.0)
        values, mean, squares = mixed.split([self.sizes[1], 2, 2], dim=-1)
        size = (12 * (squares - mean.square()).clamp(min=0) + 1 / count).sqrt()  # of an even spread

        kinds = torch.eye(reaches, device=patches.device, dtype=patches.dtype)[:, None].expand(*like.shape[:3], -1)
        cues = [values, box_features(torch.cat([mean + 0.5, size], dim=-1)), (places - mean) / size, kinds]
        states = functional.relu(self.own(states)[:, None] + self.gathered(torch.cat(cues, dim=-1)))
        move, grow, scores = self.out(states).float().split([2, 2, 1], dim=-1)
        boxes = moved(mean + 0.5, size, 0.2 * move, 0.4 * grow)
        scores = 2 * scores[..., 0] - 2
        return Proposals(boxes.flatten(1, 2), scores.flatten(1), states.flatten(1, 2), queries.flatten(1, 2), keys)
