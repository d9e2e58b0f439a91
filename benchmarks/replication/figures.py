"""Reads the runs' figures, each with what its interval needs: its seeds, and its resamples of the photos."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from grounded_perplexity.scores import case_values, score_boxes
from modeling_octobert.evaluation.intervals import Estimate, resampled
from modeling_octobert.evaluation.results import SCORES, read_results

from .runs import SEEDS


class NotRun(Exception):
    pass


@dataclass(frozen=True)
class Figure:
    samples: np.ndarray  # (seeds, 1 + resamples); the first column is of the cases themselves

    def __sub__(self, other: "Figure") -> "Figure":
        """Paired by seed and, on the same photos, by resample."""
        return Figure(self.samples - other.samples)

    @property
    def value(self) -> float:
        return float(self.samples[:, 0].mean())

    def estimate(self) -> Estimate:
        """95%: the photos' bootstrap interval and the seeds' t interval, added in squares."""
        seeds, resamples = self.samples[:, 0], self.samples[:, 1:].mean(axis=0)
        photos = np.quantile(resamples, [0.025, 0.975]) - self.value if len(resamples) else np.zeros(2)
        runs = stats.t.ppf(0.975, len(seeds) - 1) * stats.sem(seeds) if len(seeds) > 1 else 0
        below, above = np.hypot(photos, runs)
        return Estimate(self.value, self.value - float(below), self.value + float(above))


def _values(case: Mapping[str, Any]) -> dict[str, float]:
    """With the IoU of the best box alone, which no threshold moves."""
    return case_values(case) | {"iou_first": score_boxes(case["boxes"][:1], case["gold_boxes"])["iou_all"]}


@cache
def _scores(folder: Path, test: str) -> dict[str, np.ndarray]:
    if not (folder / SCORES).exists():
        raise NotRun
    return resampled(read_results(folder).sets[test], _values)


def scored(folders: Sequence[Path], test: str, score: str) -> Figure:
    """From a results folder for each seed."""
    return Figure(np.stack([_scores(folder, test)[score] for folder in folders]))


def taught(folder: Path, kind: str, method: str, words: str, score: str = "log_gppl_all") -> Figure:
    """From few-shot runs, which keep no single case. `words` is "new" or "seen"."""
    runs = [json.loads(file.read_bytes()) for file in folder.glob("runs/*.json")]
    found = [[r for r in runs if (r["model"]["name"], r["method"]) == (f"{kind}-{seed}", method)] for seed in SEEDS]
    if not all(found):
        raise NotRun
    if any(len(same) > 1 for same in found):
        raise ValueError(f"{folder}: holds runs of other settings or software too; delete it")
    return Figure(np.array([[run[words][score]] for (run,) in found]))


def verdict(difference: Estimate, sign: int, margin: float = 0) -> str:
    """`sign` is that of the claimed difference. 0 claims that it lies within the margin."""
    if sign == 0:
        if -margin < difference.low and difference.high < margin:
            return "replicates"
        return "fails" if difference.low > margin or difference.high < -margin else "undecided"
    if difference.low <= 0 <= difference.high:
        return "undecided"
    return "replicates" if difference.value * sign > 0 else "fails"
