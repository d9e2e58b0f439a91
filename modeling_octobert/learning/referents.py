"""Which object each example means, and how narrow the word's look is."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from ..model.looks import LOOK_SIZE
from .sightings import Sighting

_AGREEMENT = 12.0  # how far likeness to the other examples' referents outweighs an example's own caption
_ROUNDS = 8
_STARTING_EXAMPLES = 4

_MARGIN = 0.25  # of the floor under the least typical example
_HIGHEST_FLOOR = 0.4
_NARROW_FROM, _POINTED_NARROW_FROM = 0.6, 0.35  # the likeness of that example to the others
_ONE_EXAMPLE = 0.5  # stands in for it
_COUNTER_MARGIN = 0.15


def _inside(looks: Tensor) -> Tensor:
    """Without the photo's own state: the examples may share a setting."""
    return functional.normalize(looks[..., : LOOK_SIZE // 2].float(), dim=-1)


def shared_referent(sightings: Sequence[Sighting]) -> list[Tensor]:
    """For each example, how likely each candidate is the referent: the one that looks like the others' referents.

    By mean field, from several first guesses. No example votes for itself, and guesses that end equally well share the
    belief, so two things that are both always there leave it open.
    """
    if len(sightings) == 1:
        return [sightings[0].prior.exp()]
    looks = pad_sequence([_inside(one.looks) for one in sightings], batch_first=True)  # (N, K, width)
    prior = pad_sequence([one.prior for one in sightings], batch_first=True, padding_value=-1e4)
    guesses = torch.cat([_inside(one.looks) for one in sightings[:_STARTING_EXAMPLES]])  # (G, width)
    others = guesses[:, None].expand(-1, len(looks), -1)
    for _ in range(_ROUNDS):
        pull = _AGREEMENT * torch.einsum("gnw,nkw->gnk", others, looks)
        beliefs = (prior + pull).softmax(dim=2)
        chosen = torch.einsum("gnk,nkw->gnw", beliefs, looks)
        others = (chosen.sum(dim=1, keepdim=True) - chosen) / (len(looks) - 1)
    merit = (beliefs * prior - beliefs.xlogy(beliefs)).sum(dim=(1, 2)) + _AGREEMENT / 2 * (chosen * others).sum((1, 2))
    beliefs = torch.einsum("g,gnk->nk", merit.softmax(dim=0), beliefs)
    return [belief[: len(one.prior)] for belief, one in zip(beliefs, sightings, strict=True)]


def mistaken_referent(counter: Sighting, referents: Tensor) -> Tensor:
    """A counter-example is about the object that would be taken for the word's."""
    return (counter.prior + _AGREEMENT * _inside(counter.looks) @ _inside(referents).mean(dim=0)).softmax(dim=0)


def expected_looks(sightings: Sequence[Sighting], beliefs: Sequence[Tensor]) -> Tensor:
    looks = [belief @ one.looks.float() for one, belief in zip(sightings, beliefs, strict=True)]
    return functional.normalize(torch.stack(looks), dim=1) if looks else torch.zeros(0, LOOK_SIZE)


def floor(referents: Tensor, counters: Tensor, pointed_out: bool) -> float:
    """The likeness under which an object is none of the word's, or -1. Examples that look alike make a narrow word.

    Less likeness will do if the thing was `pointed_out`, and not just mentioned in the description of a scene.
    """
    total, likeness = referents.sum(dim=0), torch.tensor([_ONE_EXAMPLE])
    if len(referents) > 1:
        likeness = (referents * functional.normalize(total - referents, dim=1)).sum(dim=1)
    if (least := float(likeness.quantile(0.1))) < (_POINTED_NARROW_FROM if pointed_out else _NARROW_FROM):
        return -1
    level = min(_HIGHEST_FLOOR, least - _MARGIN)
    if len(counters):
        usual, nearest = float(likeness.mean()), float((counters @ functional.normalize(total, dim=0)).max())
        level = max(level, min((usual + nearest) / 2, usual - _COUNTER_MARGIN))
    return level
