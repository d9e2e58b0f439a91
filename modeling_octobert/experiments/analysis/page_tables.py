"""The report's tables, as text that is ready to show."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from grounded_perplexity.scores import case_values

from ...evaluation.intervals import Estimate, intervals
from ...evaluation.results import Record, Results
from .columns import LABELS, OUTCOMES, is_share, lower_is_better
from .findings import findings
from .glossary import TERMS, TESTS
from .plots import shade
from .regression import ALPHA, hardness, is_clear
from .studies import Study

_SCORES = "log_gppl_any log_gppl_all ghr_at_1_all log_ppl hr_at_1 iou_any iou_all acc_all".split()


class Cell(NamedTuple):
    text: str
    note: str = ""  # in small print, below
    value: float | None = None  # to sort by
    colour: str = ""
    muted: bool = False
    link: str = ""  # the id of what it leads to, on this page


class Table(NamedTuple):
    headings: list[Cell]
    rows: list[list[Cell]]  # each begins with its label
    terms: Sequence[str] = ()  # the keys of the glossary that it needs


def number(column: str, value: float) -> str:
    """Every number of the page is written here, so that a score has one scale."""
    if not math.isfinite(value):
        return "" if math.isnan(value) else "∞"
    if isinstance(value, int):
        return f"{value:,}"
    if is_share(column):
        return f"{100 * value:z.1f}"
    return f"{value:.2g}" if column.split("_")[0] == "p" else f"{value:z.2f}"


def scores_table(results: Results) -> Table:
    scores = {test: intervals(results.sets[test], case_values) for test in TESTS if test in results.sets}
    keys = [key for key in _SCORES if any(key in found for found in scores.values())]
    rows = [
        [
            Cell(TESTS[test].label),
            _count(results.sets[test]),
            *(_estimate(key, found.get(key)) for key in keys),
        ]
        for test, found in scores.items()
    ]
    terms = [*scores, "cases", *keys]
    if "log_ppl" in keys:
        terms.append("token")
    return Table([Cell("Test"), *map(_heading, ["cases", *keys])], rows, terms)


def findings_table(studies: Sequence[Study]) -> Table:
    headings = [Cell(study.title, f"{len(study.fitted)} words") for study in studies]
    rows = []
    for finding in findings(studies):
        verdicts = [Cell(found.verdict, found.beta) if found else Cell("") for found in finding.verdicts]
        rows.append([Cell(finding.statement, finding.measured_as), *verdicts])
    return Table([Cell("The paper's finding"), *headings], rows)


def effects_table(study: Study) -> Table:
    """The heat map. As a table, it keeps the page's size of text at any width."""
    effects = {(row.predictor, row.outcome): _effect(row) for row in study.regression.itertuples()}
    rows = [
        [Cell(LABELS[predictor]), *(effects.get((predictor, o), Cell("", "not fitted")) for o in study.outcomes)]
        for predictor in study.predictors
    ]
    return Table([Cell("Predictor"), *(_heading(outcome, unit=False) for outcome in study.outcomes)], rows)


def regression_table(study: Study) -> Table:
    table = study.regression.set_index(["predictor", "outcome"])
    rows = [
        [Cell(LABELS[predictor], f"on {LABELS[outcome]}"), *map(_cell, table.columns, values)]
        for (predictor, outcome), *values in table.itertuples()
    ]
    return Table([Cell("Effect"), *map(_heading, table.columns)], rows, list(table.columns))


def words_table(study: Study, anchors: Mapping[tuple[str, str], str]) -> Table:
    """The scores come first, to be in view on a phone. `anchors` lead from a test's word to a case of it."""
    first = ["fitted", *(name for name in OUTCOMES if name in study.words)]
    words = study.words[[*first, *study.words.columns.drop(first)]]
    rows = []
    for word, fitted, *values in words.itertuples():
        note = "several tokens" if word in study.split_words else ""
        label = Cell(word, note, link=anchors.get((study.test, word), ""))
        cells = [label, *map(_cell, words.columns, [fitted, *values])]
        rows.append([cell._replace(muted=not fitted) for cell in cells])
    terms = [name for name in words if name not in (*LABELS, "cases")]
    return Table([Cell("Word"), *map(_heading, words.columns)], rows, terms)


def _heading(column: str, unit: bool = True) -> Cell:
    better = f"{'lower' if lower_is_better(column) else 'higher'} is better" if column in _SCORES else ""
    return Cell(TERMS[column].label + ", %" * (unit and is_share(column)), better)


def _cell(column: str, value: Any) -> Cell:
    if isinstance(value, bool):
        return Cell("yes" if value else "no")
    return Cell(value) if isinstance(value, str) else Cell(number(column, value), value=value)


def _count(cases: Sequence[Record]) -> Cell:
    boxed = sum(bool(case["gold_boxes"]) for case in cases)
    return Cell(f"{len(cases):,}", f"{boxed:,} with gold boxes" if boxed < len(cases) else "")


def _estimate(column: str, estimate: Estimate | None) -> Cell:
    if estimate is None:
        return Cell("")
    value, low, high = (number(column, value) for value in estimate)
    return Cell(value, f"[{low}, {high}]" if low and high and math.isfinite(estimate.value) else "")


def _effect(row: Any) -> Cell:
    text = f"{row.beta:+z.2f}{'*' * is_clear(row)}"
    if row.p > ALPHA:
        return Cell(text, muted=True)
    return Cell(text, "harder" if hardness(row) > 0 else "easier", colour=shade(row))
