"""Holds the four findings of Ma, Pan and Chai (2023) against our fits."""

from collections.abc import Sequence
from typing import Any

from .columns import LABELS
from .regression import ALPHA, is_clear
from .studies import Study

_SMALL = 0.2  # a standardised beta that still counts as "hardly"
_DIRECTIONS = {1: "raises", -1: "lowers", 0: "hardly moves"}

# The finding's number, its predictor and outcome, and the sign of their beta.
_CLAIMS = [
    (1, "unigram_log_ppl", "log_gppl_any", 1),
    (1, "unigram_log_ppl", "log_ppl", 1),
    (1, "roberta_log_ppl", "log_gppl_any", 1),
    (1, "roberta_log_ppl", "log_ppl", 1),
    (2, "box_size", "iou_any", 1),
    (2, "cooccurring_objects", "iou_any", -1),
    (2, "box_size", "log_ppl", 0),
    (2, "cooccurring_objects", "log_ppl", 0),
    (3, "familiarity", "log_gppl_any", 1),
    (3, "familiarity", "log_ppl", 1),
    (4, "imageability", "iou_any", 1),
    (4, "imageability", "log_ppl", -1),
    (4, "concreteness", "iou_any", -1),
    (4, "concreteness", "log_ppl", 1),
]

RULE = (
    "Cells give the standardised beta and its 95% interval. An effect is clear if p_holm and p_robust are both below "
    f"{ALPHA}. A clear effect replicates the finding or contradicts it, by its sign. A finding of hardly any effect "
    f"replicates if the interval lies within ±{_SMALL}, and is otherwise contradicted by a clear effect."
)


def verdict(row: Any, sign: int) -> str:
    if sign == 0 and row.beta_low > -_SMALL and row.beta_high < _SMALL:
        return "replicates"
    if not is_clear(row):
        return "undecided"
    return "replicates" if row.beta * sign > 0 else "contradicted"


def findings(studies: Sequence[Study]) -> list[list[str]]:
    """A header, and a row for each claim that some study could test."""
    fits = [{(row.predictor, row.outcome): row for row in study.regression.itertuples()} for study in studies]
    grid = [["The paper's finding", *(f"{study.title} ({len(study.fitted)} words)" for study in studies)]]
    for number, predictor, outcome, sign in _CLAIMS:
        rows = [fit.get((predictor, outcome)) for fit in fits]
        cells = [f"{r.beta:z.2f} [{r.beta_low:z.2f}, {r.beta_high:z.2f}] {verdict(r, sign)}" if r else "" for r in rows]
        if any(cells):
            grid.append([f"{number}. {LABELS[predictor]} {_DIRECTIONS[sign]} {LABELS[outcome]}", *cells])
    return grid


def findings_markdown(studies: Sequence[Study]) -> str:
    header, *rows = findings(studies)
    return "".join(f"| {' | '.join(line)} |\n" for line in (header, ["---"] * len(header), *rows))
