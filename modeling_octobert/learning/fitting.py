"""Fits one row of the lexicon: a logistic regression of the examples against the background.

Which candidate is the referent is a hidden variable of that regression.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..model.lexicon import Cases
from .sightings import CANDIDATES, Sighting

SHARE = 0.0024  # of the probability at old words' masks, which is what a row may take

_BASE_RATE = 0.007  # of the word, while its weights are fitted
_STATE_PENALTY, _KNOWN_STATE_PENALTY, _APPEARANCE_PENALTY = 0.004, 0.01, 0.004  # for one example; they fall with more
_OPEN_APPEARANCE_PENALTY = 0.016  # with an open vocabulary; chosen with benchmarks/learning_settings.py
_OWN_TOKEN_WEIGHT = 0.8
_KNOWN_FROM_QUANTILE = 0.75
_EMBEDDING_SAMPLE = 3000
_FOLDS = 8
_ITERATIONS = 25
_BIAS_STEP = 16  # it has much further to go than any coordinate


class Shots(NamedTuple):
    """The examples' masks. An example may have several."""

    states: Tensor  # (N, width)
    appearances: Tensor  # (N, Q, width)
    attention: Tensor  # (N, Q)
    log_norms: Tensor  # (N,)
    example: Tensor  # (N,)


def as_shots(sighting: Sighting, belief: Tensor, example: int) -> Shots:
    """`belief` is how likely each candidate is the referent."""
    count, padding = len(sighting.states), CANDIDATES - len(belief)
    appearances = functional.pad(sighting.appearances.float(), (0, 0, 0, padding)).expand(count, -1, -1)
    attention = functional.pad(belief, (0, padding)).clamp(min=1e-30).log().expand(count, -1)
    return Shots(sighting.states.float(), appearances, attention, sighting.log_norms, torch.full((count,), example))


class Contrast:
    """The background, in coordinates where a plain penalty favours likely weights."""

    def __init__(self, cases: Cases, vocabulary: nn.Linear, open_vocabulary: bool = False) -> None:
        self.cases, self.vocabulary = cases, vocabulary
        self.appearance_penalty = _OPEN_APPEARANCE_PENALTY if open_vocabulary else _APPEARANCE_PENALTY
        self.mean = cases.features.mean(dim=0)
        width = vocabulary.in_features
        states, appearances = (cases.features - self.mean).tensor_split([width], dim=1)
        # The state's weights should vary as those of the old words do.
        stride = max(1, vocabulary.out_features // _EMBEDDING_SAMPLE)
        state_basis = _root(vocabulary.weight.detach()[::stride].float(), 0.05)
        # The appearance's weights should pass over what varies among all objects.
        spread = appearances.std(dim=0, correction=0).clamp(min=1e-6)
        appearance_basis = torch.linalg.inv(_root(appearances / spread, 1.0)).T / spread[:, None]
        self.bases, inputs = [], []
        for values, basis in ((states, state_basis), (appearances, appearance_basis)):
            size = (turned := values @ basis).square().sum(dim=1).mean().sqrt().clamp(min=1e-6)
            self.bases.append(basis / size)
            inputs.append(turned / size)
        self.inputs = torch.cat(inputs, dim=1)

    def weights(self, coordinates: Tensor) -> list[Tensor]:
        parts = coordinates.split([len(basis) for basis in self.bases])
        return [basis @ part for basis, part in zip(self.bases, parts, strict=True)]

    def own_log_probs(self, states: Tensor, log_norms: Tensor, tokens: Sequence[int]) -> Tensor:
        layer, states = self.vocabulary, states[:, : self.vocabulary.in_features]
        logits = functional.linear(states, layer.weight[list(tokens)].float(), layer.bias[list(tokens)].float())
        return logits.detach().logsumexp(dim=1) - log_norms


def _root(samples: Tensor, shrinkage: float) -> Tensor:
    covariance = torch.cov(samples.T, correction=0)
    covariance.diagonal().add_(shrinkage * covariance.diagonal().mean() + 1e-8)
    return torch.linalg.cholesky(covariance)


def fit_word(parts: Sequence[Shots], contrast: Contrast, tokens: Sequence[int]) -> Tensor:
    """`tokens` spell the word alone."""
    cases = contrast.cases
    shots = Shots(*(torch.cat(field).to(cases.features.device) for field in zip(*parts, strict=True)))
    shares = functional.normalize(functional.one_hot(shots.example).T.float(), p=1, dim=1)  # (examples, N)
    others = ~torch.isin(cases.tokens, cases.tokens.new_tensor(tokens))
    own, prior, old_prior = 0.0, torch.zeros_like(shots.log_norms), torch.zeros_like(cases.log_norms)
    if tokens:  # what the model expects of the token counts only if the examples use it in that sense
        here = contrast.own_log_probs(shots.states, shots.log_norms, tokens)
        elsewhere = contrast.own_log_probs(cases.features, cases.log_norms, tokens)
        if here.median() > elsewhere.quantile(_KNOWN_FROM_QUANTILE):
            own, prior, old_prior = _OWN_TOKEN_WEIGHT, _OWN_TOKEN_WEIGHT * here, _OWN_TOKEN_WEIGHT * elsewhere
    strengths = (_KNOWN_STATE_PENALTY if own else _STATE_PENALTY, contrast.appearance_penalty)
    penalty = torch.cat([b.new_full((len(b), 1), s) for b, s in zip(contrast.bases, strengths, strict=True)])
    scale = (math.sqrt(len(shares)) / penalty).sqrt()

    # Several fits at once, each without a fold of the background. The folds left out show what the word will take.
    fold = torch.arange(len(others), device=others.device)[:, None] % _FOLDS
    left_out = fold == torch.arange(_FOLDS, device=others.device)
    counted = functional.normalize((~left_out & others[:, None]).float(), p=1, dim=0)
    coordinates = scale.new_zeros(len(scale), _FOLDS, requires_grad=True)
    start = math.log(_BASE_RATE) - float(old_prior.exp().mean().log())
    bias = scale.new_full((_FOLDS,), start / _BIAS_STEP, requires_grad=True)
    optimizer = torch.optim.LBFGS([coordinates, bias], max_iter=_ITERATIONS, line_search_fn="strong_wolfe")

    def old_odds() -> Tensor:
        return contrast.inputs @ (scale * coordinates) + old_prior[:, None] + _BIAS_STEP * bias

    def loss() -> Tensor:
        optimizer.zero_grad()
        state, appearance = contrast.weights(scale * coordinates)
        odds = (shots.attention[..., None] + shots.appearances @ appearance).logsumexp(dim=1) + shots.states @ state
        odds = odds - contrast.mean @ torch.cat([state, appearance]) + prior[:, None] + _BIAS_STEP * bias
        value = shares.mean(dim=0) @ functional.softplus(-odds).sum(dim=1) + coordinates.square().sum()
        (value := value + (counted * functional.softplus(old_odds())).sum() / _BASE_RATE).backward()
        return value

    optimizer.step(loss)
    with torch.no_grad():
        state, appearance = contrast.weights((scale * coordinates).mean(dim=1))
        offset = _BIAS_STEP * bias.mean() - contrast.mean @ torch.cat([state, appearance])
        offset += _shift_to_share(old_odds()[left_out][others])
        return torch.cat([state, appearance, state.new_tensor([own]), offset[None]])


def _shift_to_share(log_odds: Tensor) -> float:
    """By bisection: what to add, so that the old words' log perplexity rises by `SHARE` on average."""
    low, high = -50.0, 50.0
    for _ in range(24):
        middle = (low + high) / 2
        low, high = (low, middle) if functional.softplus(log_odds + middle).mean() > SHARE else (middle, high)
    return low
