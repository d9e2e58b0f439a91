"""The one fit behind naming, pointing and `present`: the coefficients of a softmax over weighted sums of terms."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

_PENALTY = 1e-4  # on the squared distance from the first coefficients
_STEPS = 25
_ENOUGH_GAIN = 1e-5


class Choices(NamedTuple):
    """N cases, each a choice among K options. All lie on the CPU."""

    terms: Tensor  # (N, K, terms)
    offsets: Tensor  # (N, K): added to the options' logits. Very low for an option that only fills up
    is_right: Tensor  # (N, K), true for one option or more
    weights: Tensor  # (N,)

    def losses(self, coefficients: Tensor) -> Tensor:
        """(N,): for each case, the negative logarithm of the probability of its right options together."""
        logits = self.terms @ coefficients + self.offsets
        return logits.logsumexp(dim=1) - logits.where(self.is_right, -torch.inf).logsumexp(dim=1)

    def loss(self, coefficients: Tensor) -> float:
        return float(self.weights @ self.losses(coefficients) / self.weights.sum())


def fit_choices(choices: Choices, names: Sequence[str], first: Mapping[str, float]) -> dict[str, float]:
    """By Newton's method, since the terms are few. A name that `first` lacks starts at 0."""
    start = torch.tensor([first.get(name, 0.0) for name in names])
    weights = choices.weights / choices.weights.sum()

    def loss(coefficients: Tensor) -> float:
        return choices.loss(coefficients) + _PENALTY * float((coefficients - start).square().sum())

    coefficients = start
    for _ in range(_STEPS):
        logits = choices.terms @ coefficients + choices.offsets
        probabilities = logits.softmax(dim=1)
        among_right = logits.where(choices.is_right, -torch.inf).softmax(dim=1)
        wanted_terms = (among_right[:, None] @ choices.terms)[:, 0]
        expected_terms = (probabilities[:, None] @ choices.terms)[:, 0]
        gradient = weights @ (expected_terms - wanted_terms) + 2 * _PENALTY * (coefficients - start)
        spread = choices.terms - expected_terms[:, None]
        spread = spread.mul_((probabilities * weights[:, None]).sqrt()[..., None]).flatten(0, 1)
        hessian = spread.T @ spread + 2 * _PENALTY * torch.eye(len(names))
        step = torch.linalg.solve(hessian, gradient)

        before = loss(coefficients)
        while loss(coefficients - step) > before and step.abs().max() > 1e-6:
            step = step / 2
        coefficients = coefficients - step
        if before - loss(coefficients) < _ENOUGH_GAIN:
            break
    return {name: round(value, 4) for name, value in zip(names, coefficients.tolist(), strict=True)}


def gains_of_terms(choices: Choices, fitted: Mapping[str, float]) -> dict[str, float]:
    """`fitted` is from `fit_choices`. For each term, how much the loss grows when the others are fitted alone."""
    names = list(fitted)
    full_loss = choices.loss(torch.tensor(list(fitted.values())))
    gains = {}
    for name in names:
        others = [other for other in names if other != name]
        fewer = choices._replace(terms=choices.terms[..., [names.index(other) for other in others]])
        refitted = fit_choices(fewer, others, fitted)
        gains[name] = fewer.loss(torch.tensor(list(refitted.values()))) - full_loss
    return gains


def group_weights(
    groups: Sequence[tuple[str, str]], sources: Mapping[str, float], kinds: Mapping[str, float]
) -> Tensor:
    """For cases that each have a source and a kind. Each source has its share, and divides it among its kinds."""
    weights = torch.zeros(len(groups))
    for source, source_share in sources.items():
        own_kinds = {kind for own_source, kind in groups if own_source == source}
        for kind in own_kinds:
            members = torch.tensor([group == (source, kind) for group in groups])
            kind_share = kinds[kind] / sum(kinds[other] for other in own_kinds)
            weights[members] = source_share * kind_share / members.sum()
    return weights
