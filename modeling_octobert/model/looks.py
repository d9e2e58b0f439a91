"""What objects look like to DINOv2, and how well a look fits each taught word. Looks are unit vectors."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .usual_look import USUAL_LOOK

LOOK_SIZE = len(USUAL_LOOK)
KINDS = ("noun", "name", "adjective")

_CENTRE_WEIGHT = 0.5  # a box's corners often show something else
_PHOTO_WEIGHT, _PHOTO_POWER = 1.5, 4
_SLOPE, _TOP = 10.0, 0.75  # a narrow word's log-odds grow with likeness, from its floor to the top
_BROAD_SLOPE, _BROAD_TOP = 5.0, 0.3  # a broad word's only fall, for what is quite unlike its examples
_STEEPNESS = 40.0  # of the fall under a word's floor
_DENIAL, _LEAST_GAP = 20.0, 0.02  # what a counter-example takes from its own look, however near that is to the word's
_SHARPNESS = 80.0  # of the choice among look-alikes
_SCATTER_PRIOR, _SCATTER_EXAMPLES = 1.0, 200
_PRESENT_SLOPE, _PRESENT_FROM = 10.0, 0.35


def object_looks(patches: Tensor, boxes_cxcywh: Tensor) -> Tensor:
    """From (B, 1 + patches, width) and (B, Q, 4): the patches in each box, then the photo's own state.

    That counts as far as the whole photo looks like the box: fully for an apple in a heap, little for a hat in a crowd.
    """
    patches, boxes = patches.float(), boxes_cxcywh.float()
    usual_photo, usual_patch = patches.new_tensor(USUAL_LOOK).chunk(2)
    photo, grid = patches[:, :1] - usual_photo, patches[:, 1:] - usual_patch
    edges = torch.linspace(0, 1, math.isqrt(grid.shape[1]) + 1, device=grid.device)
    across = ((edges - boxes[..., :2, None]) / boxes[..., 2:, None].clamp(min=1e-4) + 0.5).clamp(0, 1)
    x, y = (across - _CENTRE_WEIGHT * torch.sin(math.tau * across) / math.tau).diff().unbind(dim=2)
    inside = functional.normalize((y[..., None] * x[..., None, :]).flatten(2) @ grid, dim=-1)
    share = (inside @ functional.normalize(grid.mean(dim=1), dim=-1)[..., None]).clamp(min=0)
    photo = _PHOTO_WEIGHT * share**_PHOTO_POWER * functional.normalize(photo, dim=-1)
    return functional.normalize(torch.cat([inside, photo], dim=-1), dim=-1)


class LookScores(NamedTuple):
    """Each is (B, Q, words), and 0 for a word that has no look."""

    fit: Tensor  # adds to the word's log-odds
    limit: Tensor  # the log-odds that its floor and its counter-examples allow it at most; high with no look
    claim: Tensor  # the log of its share among its rivals, less what its counter-examples take
    presence: Tensor  # the logit that the object is one of the word's


class Looks:
    """All taught words against each other. It depends on what they were shown, and not on their order.

    A record has a word's "referents" and "counters", as looks, and its "floor": the likeness under which an object is
    none of the word's, or -1 for a broad word, of many looks. Narrow words are rivals, unless one is a name and the
    other a noun. A linear discriminant tells them apart, and passes over what varies among one word's referents.
    """

    def __init__(self, records: Sequence[Mapping[str, Tensor]], kinds: Sequence[str | None], device: torch.device):
        none = {"referents": torch.zeros(1, LOOK_SIZE), "counters": torch.zeros(0, LOOK_SIZE), "floor": -torch.ones(1)}
        referents, counters, floors = ([r.get(key, none[key]).float().to(device) for r in records] for key in none)
        self.prototypes = functional.normalize(torch.stack([looks.mean(dim=0) for looks in referents]), dim=1)
        self.has_look, self.floors, self.counters = self.prototypes.any(dim=1), torch.cat(floors), torch.cat(counters)
        self.owners = torch.tensor([word for word, looks in enumerate(counters) for _ in looks], device=device).long()
        self.gaps = (1 - (self.counters * self.prototypes[self.owners]).sum(dim=1)).clamp(min=_LEAST_GAP)
        narrow = self.floors > -1
        name, noun, adjective = (narrow.new_tensor([k == kind for k in kinds]) for kind in ("name", "noun", KINDS[2]))
        self.tells_presence, apart = self.has_look & ~adjective, name[:, None] & noun
        self.rivals = (narrow[:, None] & narrow & ~apart & ~apart.T).float().fill_diagonal_(1)

        parts = [looks - looks.mean(dim=0) for looks, counts in zip(referents, narrow, strict=True) if counts]
        spread = torch.cat([self.prototypes[:0], *parts])
        scatter = spread.T @ spread / (_SCATTER_PRIOR * max(1, len(spread) / _SCATTER_EXAMPLES))
        self.weights = torch.linalg.solve(scatter + torch.eye(LOOK_SIZE, device=device), self.prototypes.T)
        self.biases = -0.5 * (self.prototypes.T * self.weights).sum(dim=0)

    def __call__(self, looks: Tensor) -> LookScores:
        likeness, scores = looks @ self.prototypes.T, _SHARPNESS * (looks @ self.weights + self.biases)
        scores = scores.maximum(scores.amax(dim=-1, keepdim=True) - 80)
        nearer = (looks @ self.counters.T - likeness[..., self.owners]) / self.gaps  # -1 at the word, and 1 at it
        nearest = torch.full_like(likeness, -9).scatter_reduce(2, self.owners.expand_as(nearer), nearer, "amax")
        limit = torch.minimum(_STEEPNESS * (likeness - self.floors), -_DENIAL * nearest).where(self.has_look, 1e4)
        claim = scores - self.pooled(scores) + functional.logsigmoid(-_DENIAL * nearest)
        presence = claim + _PRESENT_SLOPE * (likeness - self.floors.clamp(min=_PRESENT_FROM))
        narrow, broad = likeness.clamp(max=_TOP) - self.floors, (likeness - _BROAD_TOP).clamp(max=0)
        fit = torch.where(self.floors > -1, _SLOPE * narrow, _BROAD_SLOPE * broad * self.tells_presence)
        return LookScores(fit * self.has_look, limit, claim * self.has_look, presence * self.has_look)

    def pooled(self, log_odds: Tensor) -> Tensor:
        """For each word, the log of the sum over itself and its rivals."""
        top = log_odds.amax(dim=-1, keepdim=True)
        return ((log_odds - top).clamp(min=-80).exp() @ self.rivals).log() + top
