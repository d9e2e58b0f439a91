"""95% bootstrap intervals. Photos are resampled, not cases, since the cases of one photo stand or fall together."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from grounded_perplexity.scores import with_grounded_perplexity

RESAMPLES = 2000

Records = Sequence[Mapping[str, Any]]
Values = Callable[[Mapping[str, Any]], dict[str, float]]


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def _resampled(records: Records, values: Values) -> dict[str, np.ndarray]:
    """Each score of the records themselves, then of each resample. The same photos give the same resamples."""
    rows = [values(record) for record in records]
    photos, place = np.unique([record["photo_id"] for record in records], return_inverse=True)
    sums = np.zeros((len(photos), len(rows[0])))
    np.add.at(sums, place, [[row[key] for key in rows[0]] for row in rows])
    draws = np.random.default_rng(0).multinomial(len(photos), np.full(len(photos), 1 / len(photos)), RESAMPLES)
    weights = np.vstack([np.ones(len(photos)), draws])
    means = weights @ sums / (weights @ np.bincount(place))[:, None]
    return with_grounded_perplexity(dict(zip(rows[0], means.T, strict=True)))


def _estimate(samples: np.ndarray) -> Estimate:
    low, high = np.quantile(samples[1:], [0.025, 0.975], method="inverted_cdf")  # interpolating infinities gives NaN
    return Estimate(float(samples[0]), float(low), float(high))


def intervals(records: Records, values: Values) -> dict[str, Estimate]:
    return {key: _estimate(samples) for key, samples in _resampled(records, values).items()}


def paired_differences(first: Records, second: Records, values: Values) -> dict[str, Estimate]:
    """First minus second, on the same cases, for the scores that both have."""
    a, b = _resampled(first, values), _resampled(second, values)
    with np.errstate(invalid="ignore"):
        return {key: _estimate(a[key] - b[key]) for key in a if key in b}
