"""The paper's test: regress an outcome on all predictors, and compare that fit with each one that lacks one."""

import math
from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import null_space
from scipy.stats import zscore
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.multitest import multipletests

from .columns import LABELS, lower_is_better

ALPHA = 0.05
CLEAR = (
    f"An effect is clear if its p value stays below {ALPHA} both after Holm's correction for many tests and with "
    "robust errors."
)

_COMFORTABLE_WORDS = 10  # for each predictor
_HIGH_VIF = 5


class CannotFit(ValueError):
    pass


class Regression(NamedTuple):
    table: pd.DataFrame  # a row for each outcome and predictor
    notes: list[str]  # what a reader must know about them
    fitted: set[str]  # the words that are in some outcome's fit


def check_size(words: int, predictors: int) -> None:
    needed = 2 * (predictors + 1)
    if words < needed:
        raise CannotFit(f"too few words: {words}, and a fit of {predictors} predictors needs at least {needed}")


def regress(words: pd.DataFrame, predictors: Sequence[str], outcomes: Sequence[str]) -> Regression:
    check_size(len(words), len(predictors))
    varying = [name for name in predictors if _varies(words[name])]
    notes = [
        f"{LABELS[name]} is the same for every word, so it is left out." for name in predictors if name not in varying
    ]
    rows, failures, fitted = [], [], set()
    for outcome in outcomes:
        usable, known, losses = _usable(words, varying, outcome)
        notes += losses
        try:
            rows += _fit(usable, known, outcome)
            fitted |= set(usable.index)
        except CannotFit as error:
            failures.append(f"{LABELS[outcome]} was not fitted: {error}")
    if not rows:
        raise CannotFit(failures[-1] if failures else "its words have no scores")
    notes += [f"{failure}." for failure in failures]

    table = pd.DataFrame(rows)
    table.insert(list(table).index("p") + 1, "p_holm", multipletests(table["p"], method="holm")[1])
    count = table["predictor"].nunique()
    if len(fitted) < _COMFORTABLE_WORDS * count:
        notes.append(f"{len(fitted)} words are few for {count} predictors: p runs too small, so see p_robust.")
    tangled = table["predictor"][table["vif"] > _HIGH_VIF].unique().tolist()
    if tangled:
        names = ", ".join(LABELS[name] for name in tangled)
        notes.append(f"The other predictors nearly determine these (VIF above {_HIGH_VIF}): {names}.")
    return Regression(table, notes, fitted)


def _usable(words: pd.DataFrame, predictors: list[str], outcome: str) -> tuple[pd.DataFrame, list[str], list[str]]:
    """The words and predictors of one fit, and notes on the rest. Only a word with no gold box has gaps."""
    label, notes = LABELS[outcome], []
    known = [name for name in predictors if words[name][words[outcome].notna()].isna().mean() <= 0.5]
    rare = [LABELS[name] for name in predictors if name not in known]
    if rare and words[outcome].notna().any():
        notes.append(f"Most words have no gold box, so the fit of {label} goes without: {', '.join(rare)}.")
    complete = words.dropna(subset=[outcome, *known])
    lost = words.index.difference(complete.index).tolist()
    if lost:
        notes.append(f"These words have no gold box, so the fit of {label} lacks them: {', '.join(lost)}.")
    finite = complete[np.isfinite(complete[outcome])]
    lost = complete.index.difference(finite.index).tolist()
    if lost:
        notes.append(f"{label} is infinite for these words, so its fit lacks them: {', '.join(lost)}.")
    return finite, known, notes


def _varies(values: pd.Series) -> bool:
    known = values.dropna().to_numpy()
    return not np.allclose(known, known[:1], rtol=1e-9, atol=1e-12)


def _fit(words: pd.DataFrame, predictors: list[str], outcome: str) -> list[dict[str, Any]]:
    check_size(len(words), len(predictors))
    if not predictors:
        raise CannotFit("no predictor differs between the words")
    names = [outcome, *predictors]
    constant = [name for name in names if not _varies(words[name])]
    if constant:
        raise CannotFit(f"{LABELS[constant[0]]} is the same for every word")
    z = zscore(words[names].to_numpy(float), ddof=1)
    tied = np.abs(null_space(z, rcond=1e-7)).sum(axis=1) > 1e-4
    if tied.any():
        raise CannotFit(f"{' and '.join(LABELS[name] for name in compress(names, tied))} determine each other exactly")

    y = z[:, 0]
    design = np.column_stack([z[:, 1:], np.ones(len(z))])
    full = OLS(y, design).fit()
    robust = OLS(y, design).fit(cov_type="HC3", use_t=True)
    correlations = np.corrcoef(z.T)
    intervals = full.conf_int(ALPHA)
    inflation = np.linalg.inv(correlations[1:, 1:]).diagonal()
    rows = []
    for i, name in enumerate(predictors):
        chi2, p, _ = full.compare_lr_test(OLS(y, np.delete(design, i, axis=1)).fit())
        low, high = intervals[i]
        rows.append(
            {"outcome": outcome, "predictor": name, "beta": full.params[i], "beta_low": low, "beta_high": high}
            | {"chi2": chi2, "p": p, "p_robust": robust.pvalues[i], "vif": inflation[i], "r": correlations[0, i + 1]}
            | {"r_squared": full.rsquared, "words": len(words)}
        )
    return rows


def is_clear(row: Any) -> bool:
    """Whether an effect survives both the correction for many tests and the robust errors."""
    return bool(row.p_holm < ALPHA and row.p_robust < ALPHA)


def hardness(row: Any) -> float:
    """An effect's -log10 p: positive if more of the predictor makes the outcome worse, and negative if better."""
    return math.copysign(math.log10(row.p or 1e-300), row.beta if lower_is_better(row.outcome) else -row.beta)
