"""Holds each claim of Ma, Pan and Chai (2023) against our figures, and writes the tables."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from dataset_builder.folders import new_file
from modeling_octobert.evaluation.paper_figures import paper_rows
from modeling_octobert.evaluation.table_formats import Cell, Table, TableRow, cell_text, markdown
from modeling_octobert.experiments.analysis.findings import findings
from modeling_octobert.experiments.analysis.studies import Study

from .figures import Figure, NotRun, scored, taught, verdict
from .runs import CONTROLS, CURVE_STEPS, FINE_TUNED, GROUNDED, SEEDS, SHOTS, WITHOUT

_HEADING = (
    "# The experiments of Ma, Pan and Chai (2023), repeated\n\n[Replication](../replication.md) says what was run."
)
_SEEN = "seen_test"
_UNSEEN = "unseen_test"
_GPPL = "log_gppl_all"
_PPL = "log_ppl"
_IOU = "iou_all"
_SCORES = {_GPPL: "log G-PPL", _PPL: "log PPL", "hr_at_1": "HR@1", _IOU: "IoU", "iou_first": "IoU, best box"}
_COMPARED = {GROUNDED: "naive", WITHOUT: "naive w/o G", FINE_TUNED: "naive w/o G (FT)"}
_METHODS = {"paper": "the paper's method", "binding": "binding"}

# A claim says that its first figure is lower than its second, or higher, or nearly the same.
_LOWER = -1
_HIGHER = 1
_NEARLY_THE_SAME = 0
_NEARLY = 0.05  # of IoU

# These are the paper's figures. Its few-shot log G-PPL is multi-class, at 8 shots, with and without grounding.
_PAPER_GROUNDED = "W2W"
_PAPER_FINE_TUNED = "W2W w/o G (FT)"
_PAPER_CURVE = {
    100_000: {_GPPL: 1.79, _PPL: 1.26, _IOU: 0.587},
    50_000: {_GPPL: 1.80, _PPL: 1.26, _IOU: 0.581},
    10_000: {_GPPL: 2.22, _PPL: 1.46, _IOU: 0.467},
}
_PAPER_TAUGHT = {"new": (3.09, 3.32), "seen": (3.15, 3.63)}


class Claim(NamedTuple):
    """Our two figures are read only when they are needed, since their runs may be missing."""

    text: str
    score: str
    sign: int
    paper: tuple[float, float] | None
    first: Callable[[], Figure]
    second: Callable[[], Figure]


class _FewShotClaim(NamedTuple):
    words: str  # "new" or "seen"
    test: str  # that has such words
    sign: int  # of the change that teaching makes
    change: str
    gain_from_grounding: str


_FEW_SHOT_CLAIMS = (
    _FewShotClaim("new", _UNSEEN, _LOWER, f"{SHOTS} examples teach a word", "grounding helps to learn it"),
    _FewShotClaim("seen", _SEEN, _HIGHER, "seen words then suffer", "they stay better with grounding"),
)


class Figures:
    """Finds a figure in the output folder of the runs."""

    def __init__(self, output: Path) -> None:
        self.output = output

    def of(self, system: str, test: str, score: str) -> Figure:
        names = [f"{system}-{seed}" for seed in SEEDS] if system in _COMPARED else [system]
        return scored([self.output / "results" / name for name in names], test, score)

    def best_control(self) -> Figure:
        controls = [self.of(name, _UNSEEN, _IOU) for name in CONTROLS]
        return max(controls, key=lambda figure: figure.value)

    def taught(self, kind: str, method: str, words: str) -> Figure:
        return taught(self.output / "fewshot", kind, method, words, _GPPL)


def _paper_figure(test: str, score: str, system: str = _PAPER_GROUNDED) -> float:
    return paper_rows(test)[system][score]


def _grounding_claim(figures: Figures, text: str, test: str, score: str, sign: int) -> Claim:
    return Claim(
        f"{text}, against w/o G (FT)",
        score,
        sign,
        paper=(_paper_figure(test, score), _paper_figure(test, score, _PAPER_FINE_TUNED)),
        first=partial(figures.of, GROUNDED, test, score),
        second=partial(figures.of, FINE_TUNED, test, score),
    )


def _unseen_claim(figures: Figures, text: str, score: str, sign: int) -> Claim:
    return Claim(
        text,
        score,
        sign,
        paper=(_paper_figure(_UNSEEN, score), _paper_figure(_SEEN, score)),
        first=partial(figures.of, GROUNDED, _UNSEEN, score),
        second=partial(figures.of, GROUNDED, _SEEN, score),
    )


def _few_shot_claims(figures: Figures, method: str, claim: _FewShotClaim) -> Iterator[Claim]:
    paper_by_grounding = None
    paper_by_teaching = None
    if method == "paper":  # Binding is ours, so the paper has no figures for it.
        paper_by_grounding = _PAPER_TAUGHT[claim.words]
        paper_taught, _ = paper_by_grounding
        paper_by_teaching = paper_taught, _paper_figure(claim.test, _GPPL)

    after = partial(figures.taught, GROUNDED, method, claim.words)
    before = partial(figures.taught, GROUNDED, "none", claim.words)
    text = f"By {_METHODS[method]}: {claim.change}, against none"
    yield Claim(text, _GPPL, claim.sign, paper_by_teaching, after, before)

    without_grounding = partial(figures.taught, FINE_TUNED, method, claim.words)
    text = f"By {_METHODS[method]}: {claim.gain_from_grounding}, against w/o G (FT)"
    yield Claim(text, _GPPL, _LOWER, paper_by_grounding, after, without_grounding)


def _claims(figures: Figures) -> Iterator[Claim]:
    yield _grounding_claim(figures, "Grounding helps to learn seen words", _SEEN, _GPPL, _LOWER)
    yield _grounding_claim(figures, "It helps to locate them", _SEEN, _IOU, _HIGHER)
    yield _grounding_claim(figures, "It helps to name them", _SEEN, _PPL, _LOWER)
    yield Claim(
        "The same, against w/o G before its fine-tuning",
        _PPL,
        _LOWER,
        paper=None,
        first=partial(figures.of, GROUNDED, _SEEN, _PPL),
        second=partial(figures.of, WITHOUT, _SEEN, _PPL),
    )
    yield _grounding_claim(figures, "It helps to locate unseen words", _UNSEEN, _IOU, _HIGHER)
    yield Claim(
        "Unseen words are located, against the best control",
        _IOU,
        _HIGHER,
        paper=None,
        first=partial(figures.of, GROUNDED, _UNSEEN, _IOU),
        second=figures.best_control,
    )
    yield _unseen_claim(figures, "They are located nearly as well as seen words", _IOU, _NEARLY_THE_SAME)
    yield _unseen_claim(figures, "They are named far less often than seen words", "hr_at_1", _LOWER)
    for method in _METHODS:
        for claim in _FEW_SHOT_CLAIMS:
            yield from _few_shot_claims(figures, method, claim)


def _claim_cells(claim: Claim) -> dict[str, Cell]:
    def against(values: tuple[float, ...]) -> str:
        return " against ".join(cell_text(claim.score, value) for value in values)

    cells: dict[str, Cell] = {"score": _SCORES[claim.score], "paper": against(claim.paper or ())}
    try:
        first = claim.first()
        second = claim.second()
    except NotRun:
        return cells | {"verdict": "not run"}
    difference = (first - second).estimate()
    cells["ours"] = against((first.value, second.value))
    cells["difference"] = cell_text(claim.score, difference)
    cells["verdict"] = verdict(difference, claim.sign, _NEARLY)
    return cells


def _claim_table(figures: Figures) -> Table:
    columns = {"score": "Score", "paper": "The paper", "ours": "Ours", "difference": "Difference", "verdict": "Verdict"}
    return Table("The claims", "", columns, [(claim.text, _claim_cells(claim)) for claim in _claims(figures)])


def _score_row(name: str, figure_of: Callable[[str], Figure]) -> TableRow:
    cells: dict[str, Cell] = {}
    for score in _SCORES:
        with suppress(KeyError, NotRun):  # A control names no word, so it lacks some scores.
            cells[score] = figure_of(score).estimate()
    return name, cells or {_GPPL: "not run"}


def _comparison_rows(figures: Figures, test: str) -> Iterator[TableRow]:
    """Ours with and without grounding, and then the paper's."""
    for kind, label in _COMPARED.items():
        yield _score_row(label, partial(figures.of, kind, test))
    for name in (_PAPER_GROUNDED, _PAPER_FINE_TUNED):
        yield f"{name} (paper)", paper_rows(test)[name]


def _seen_table(figures: Figures) -> Table:
    rows = list(_comparison_rows(figures, _SEEN))
    for step in reversed(CURVE_STEPS):
        rows.append(_score_row(f"naive at step {step:,}", partial(figures.of, f"step-{step}", _SEEN)))
    for step, cells in _PAPER_CURVE.items():
        rows.append((f"W2W at step {step:,} (paper)", cells))
    return Table("Seen words", "", _SCORES, rows)


def _unseen_table(figures: Figures) -> Table:
    rows = list(_comparison_rows(figures, _UNSEEN))
    for control in CONTROLS:
        name = control.replace("-", " ").capitalize()
        rows.append(_score_row(name, partial(figures.of, control, _UNSEEN)))
    return Table("Unseen words", "", _SCORES, rows)


def _predictor_table(folder: Path) -> Table:
    title = "What makes a word easy"
    columns = {"beta": "Standardised beta", "verdict": "Verdict"}
    if not folder.exists():
        return Table(title, "", columns, [("The four findings", {"verdict": "not run"})])
    words = pd.read_csv(folder / "all_words.csv").query("fitted")
    study = Study(_SEEN, words, pd.read_csv(folder / "regression.csv"), notes=[])
    rows: list[TableRow] = []
    for finding in findings([study]):
        (found,) = finding.verdicts
        if found:
            cells = {"beta": found.beta, "verdict": found.verdict.replace("contradicted", "fails")}
            rows.append((f"{finding.statement} ({finding.measured_as})", cells))
    return Table(title, f"The paper's four findings, on {len(words)} seen words.", columns, rows)


def write_page(page: Path, output: Path) -> None:
    figures = Figures(output)
    tables = [
        _claim_table(figures),
        _seen_table(figures),
        _unseen_table(figures),
        _predictor_table(output / "predictors"),
    ]
    with new_file(page) as file:
        file.write_text(markdown(tables, _HEADING), encoding="utf-8")
