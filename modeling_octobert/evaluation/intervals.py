"""95% bootstrap intervals. Photos are resampled, not cases, since the cases of one photo stand or fall together."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from grounded_perplexity.scores import mean_scores

RESAMPLES = 2000

Records = Sequence[Mapping[str, Any]]
Values = Callable[[Mapping[str, Any]], dict[str, float]]


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def photo_weights(records: Records, unit: str = "photo_id") -> tuple[np.ndarray, np.ndarray]:
    """How often each photo counts, in the records themselves and then in each resample; and each record's photo.

    The same photos give the same resamples. With another `unit`, that key of the records is resampled.
    """
    photos, place = np.unique([record[unit] for record in records], return_inverse=True)
    draws = np.random.default_rng(0).multinomial(len(photos), np.full(len(photos), 1 / len(photos)), RESAMPLES)
    return np.vstack([np.ones(len(photos)), draws]), place


def resampled(records: Records, values: Values, unit: str = "photo_id") -> dict[str, np.ndarray]:
    rows = [values(record) for record in records]
    weights, photos = photo_weights(records, unit)

    def mean(key: str, places: list[int]) -> np.ndarray:
        sums = np.bincount(photos[places], [rows[place][key] for place in places], weights.shape[1])
        with np.errstate(invalid="ignore"):  # a resample may hold no case with boxes
            return weights @ sums / (weights @ np.bincount(photos[places], minlength=weights.shape[1]))

    return mean_scores(rows, mean)


def auroc(records: Records, true_form: str, false_form: str) -> np.ndarray:
    """The chance that a record of the true form, of any photo, has a higher "present" than one of the false form.

    A tie counts half. The first value is of the records themselves, and the others are of the resamples.
    """
    weights, photos = photo_weights(records)
    levels, level = np.unique([record["present"] for record in records], return_inverse=True)
    forms = np.array([record["form"] for record in records])
    is_true = forms == true_form
    is_false = forms == false_form
    areas = []
    for weight in weights:
        true = np.bincount(level, weight[photos] * is_true, len(levels))
        false = np.bincount(level, weight[photos] * is_false, len(levels))
        areas.append(true @ (false.cumsum() - false / 2) / (true.sum() * false.sum()))
    return np.array(areas)


def estimates(samples: Mapping[str, np.ndarray]) -> dict[str, Estimate]:
    def estimate(value: float, resamples: np.ndarray) -> Estimate:
        defined = resamples[~np.isnan(resamples)] if not np.isnan(value) else resamples
        low, high = np.quantile(defined, [0.025, 0.975], method="inverted_cdf")  # interpolating infinities gives NaN
        return Estimate(float(value), float(low), float(high))

    return {key: estimate(found[0], found[1:]) for key, found in samples.items()}


def differences(first: Mapping[str, np.ndarray], second: Mapping[str, np.ndarray]) -> dict[str, Estimate]:
    with np.errstate(invalid="ignore"):
        return estimates({key: first[key] - second[key] for key in first if key in second})


def intervals(records: Records, values: Values) -> dict[str, Estimate]:
    return estimates(resampled(records, values))


def paired_differences(first: Records, second: Records, values: Values) -> dict[str, Estimate]:
    """First minus second, on the same cases, for the scores that both have."""
    return differences(resampled(first, values), resampled(second, values))
