"""Holds the four findings of Ma, Pan and Chai (2023) against our fits."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .columns import LABELS, lower_is_better, statement
from .regression import CLEAR, is_clear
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
    "Cells give the verdict, the standardised beta and its 95% interval. A clear effect replicates the finding or "
    "contradicts it, by its sign; any other leaves it undecided. A finding of hardly any effect replicates if the "
    f"interval lies within ±{_SMALL}, and is otherwise contradicted by a clear effect."
)


class Verdict(NamedTuple):
    verdict: str
    beta: str


class Finding(NamedTuple):
    statement: str
    measured_as: str
    verdicts: list[Verdict | None]  # for each study; None if it could not test the finding


def verdict(row: Any, sign: int) -> str:
    if sign == 0 and row.beta_low > -_SMALL and row.beta_high < _SMALL:
        return "replicates"
    if not is_clear(row):
        return "undecided"
    return "replicates" if row.beta * sign > 0 else "contradicted"


def findings(studies: Sequence[Study]) -> Iterator[Finding]:
    """Each claim that some study could test, and what each study says of it."""
    fits = [{(row.predictor, row.outcome): row for row in study.regression.itertuples()} for study in studies]
    for number, predictor, outcome, sign in _CLAIMS:
        verdicts = [_judge(fit.get((predictor, outcome)), sign) for fit in fits]
        if any(verdicts):
            is_harder = None if sign == 0 else (sign > 0) == lower_is_better(outcome)
            yield Finding(
                statement=f"{number}. {statement(predictor, outcome, is_harder)}",
                measured_as=f"{LABELS[predictor]} {_DIRECTIONS[sign]} {LABELS[outcome]}",
                verdicts=verdicts,
            )


def _judge(row: Any, sign: int) -> Verdict | None:
    if row is None:
        return None
    return Verdict(verdict(row, sign), f"{row.beta:z.2f} [{row.beta_low:z.2f}, {row.beta_high:z.2f}]")


def findings_markdown(studies: Sequence[Study], notes: Sequence[str]) -> str:
    """A page by itself. `notes` say what was analysed."""
    header = ["The paper's finding", *(f"{study.title} ({len(study.fitted)} words)" for study in studies)]
    rows = [header, ["---"] * len(header)]
    for finding in findings(studies):
        cells = [f"{found.beta} {found.verdict}" if found else "" for found in finding.verdicts]
        rows.append([f"{finding.statement} ({finding.measured_as})", *cells])
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    sources = "".join("- " + re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", " ".join(note.split())) + "\n" for note in notes)
    return f"# The findings of Ma, Pan and Chai (2023), tested again\n\n{sources}\n{CLEAR} {RULE}\n\n{table}"
