"""Box geometry. Every function broadcasts over all but the last dimension."""

import torch
from torch import Tensor

BOX_FEATURES = 10
_TINY = 1e-12


def to_xyxy(boxes_cxcywh: Tensor) -> Tensor:
    centre, size = boxes_cxcywh.chunk(2, dim=-1)
    return torch.cat([centre - size / 2, centre + size / 2], dim=-1)


def to_cxcywh(boxes_xyxy: Tensor) -> Tensor:
    low, high = boxes_xyxy.chunk(2, dim=-1)
    return torch.cat([(low + high) / 2, high - low], dim=-1)


def moved(centre: Tensor, size: Tensor, move: Tensor, grow: Tensor) -> Tensor:
    """As cx, cy, w, h. It is cut to the photo, but lets the gradient through, so an edge outside can be pulled in."""
    corners = to_xyxy(torch.cat([centre + move * size, size * grow.clamp(-2, 2).exp()], dim=-1))
    return to_cxcywh(corners.detach().clamp(0, 1) + (corners - corners.detach()))


def box_features(boxes_cxcywh: Tensor) -> Tensor:
    size = boxes_cxcywh[..., 2:].clamp(min=1e-3)
    return torch.cat([4 * torch.cat([boxes_cxcywh, to_xyxy(boxes_cxcywh)], dim=-1) - 2, size.log() + 1], dim=-1)


def _area(low: Tensor, high: Tensor) -> Tensor:
    sides = (high - low).clamp(min=0)
    return sides[..., 0] * sides[..., 1]


def overlap(a_cxcywh: Tensor, b_cxcywh: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The areas of the intersection, of a and of b."""
    (a0, a1), (b0, b1) = to_xyxy(a_cxcywh).chunk(2, dim=-1), to_xyxy(b_cxcywh).chunk(2, dim=-1)
    return _area(torch.maximum(a0, b0), torch.minimum(a1, b1)), _area(a0, a1), _area(b0, b1)


def iou(a_cxcywh: Tensor, b_cxcywh: Tensor) -> Tensor:
    both, a, b = overlap(a_cxcywh, b_cxcywh)
    return both / (a + b - both).clamp(min=_TINY)


def generalized_iou(a_cxcywh: Tensor, b_cxcywh: Tensor) -> Tensor:
    """IoU less the share of the enclosing box that neither covers (Rezatofighi et al., 2019)."""
    both, a, b = overlap(a_cxcywh, b_cxcywh)
    union = (a + b - both).clamp(min=_TINY)
    (a0, a1), (b0, b1) = to_xyxy(a_cxcywh).chunk(2, dim=-1), to_xyxy(b_cxcywh).chunk(2, dim=-1)
    hull = _area(torch.minimum(a0, b0), torch.maximum(a1, b1)).clamp(min=_TINY)
    return both / union - (hull - union) / hull


def suppression_order(boxes_cxcywh: Tensor, scores: Tensor, max_iou: float, count: int) -> tuple[Tensor, Tensor]:
    """Greedy non-maximum suppression that always yields `count` of (batch, n) boxes.

    Returns their indices and whether each survived. Survivors come first, best first; suppressed boxes fill up.
    """
    rank, last = scores.argsort(dim=1, descending=True, stable=True).argsort(dim=1), scores.shape[1]
    suppressed = rank + last  # behind all survivors
    low, high = to_xyxy(boxes_cxcywh).chunk(2, dim=-1)
    edges, areas = torch.cat([-low, high], dim=-1).mT.contiguous(), _area(low, high)  # what all steps share of `iou`
    picks, places = [], []
    for _ in range(count):
        place, pick = rank.min(dim=1, keepdim=True)
        picks.append(pick)
        places.append(place)
        inner = edges.minimum(edges.gather(2, pick[:, None].expand(-1, 4, 1)))
        both = (inner[:, :2] + inner[:, 2:]).clamp(min=0).prod(dim=1)
        overlapping = both / (areas + areas.gather(1, pick) - both).clamp(min=_TINY) > max_iou
        rank = rank.maximum(suppressed * overlapping).scatter(1, pick, 2 * last)
    return torch.cat(picks, dim=1), torch.cat(places, dim=1) < last
