"""Guesses which old words a new one is like, from what the model would have said in its place."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .sightings import Sighting

_MOST = 16
_LEAST_WEIGHT = 0.005
_UNLISTED = -14.0  # the log-probability of a token that an example did not keep
_RARE_COUNT = 2


def guess_stand_ins(sightings: Sequence[Sighting], old_tokens: Tensor) -> dict[int, float]:
    """Tokens and their weights. A token that is common among the background's `old_tokens` needs more evidence."""
    tokens, places = torch.cat([one.likely_tokens for one in sightings]).long().unique(return_inverse=True)
    gains = (torch.cat([one.likely_log_probs for one in sightings]).float() - _UNLISTED).clamp(min=0)
    evidence = torch.zeros(len(tokens)).index_add(0, places, gains) / len(sightings) ** 0.5  # examples are alike
    counts = (tokens[:, None] == old_tokens.cpu()).sum(dim=1).clamp(min=_RARE_COUNT)
    scores, best = (evidence - counts.log()).topk(min(_MOST, len(tokens)))
    found = zip(tokens[best].tolist(), scores.softmax(dim=0).tolist(), strict=True)
    return {token: round(weight, 4) for token, weight in found if weight >= _LEAST_WEIGHT}
