"""Holds each claim of Ma, Pan and Chai (2023) against our figures, and writes the tables into the page."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from dataset_builder.folders import new_file
from modeling_octobert.evaluation.paper_figures import paper_rows
from modeling_octobert.evaluation.table_formats import Table, cell_text, markdown
from modeling_octobert.experiments.analysis.findings import findings
from modeling_octobert.experiments.analysis.studies import Study

from .figures import Figure, NotRun, scored, taught, verdict
from .runs import CONTROLS, CURVE_STEPS, FINE_TUNED, GROUNDED, SEEDS, SHOTS, STEPS, WITHOUT

START, END = "<!-- Written by benchmarks/replication, from here -->", "<!-- to here -->"

_SEEN, _UNSEEN = "seen_test", "unseen_test"
_GPPL, _IOU = "log_gppl_all", "iou_all"
_SCORES = {_GPPL: "log G-PPL", "log_ppl": "log PPL", "hr_at_1": "HR@1", _IOU: "IoU", "iou_first": "IoU, best box"}
_SHORT = {GROUNDED: "Short, grounded", WITHOUT: "Short, w/o G", FINE_TUNED: "Short, w/o G (FT)"}
_METHODS = {"paper": "the paper's method", "binding": "binding"}
_NEARLY = 0.05  # of IoU
# The paper's figures. Few-shot log G-PPL is multi-class, at 8 shots.
_PAPER_CURVE = {"10,000": (2.22, 1.46, 0.467), "50,000": (1.80, 1.26, 0.581), "100,000": (1.79, 1.26, 0.587)}
_PAPER_TAUGHT = {"new": (3.09, 3.32), "seen": (3.15, 3.63)}


class Claim(NamedTuple):
    text: str
    score: str
    sign: int  # of the first figure less the second
    paper: tuple[float, float] | None
    first: Callable[[], Figure]
    second: Callable[[], Figure]


class Figures:
    def __init__(self, output: Path) -> None:
        self.output = output

    def of(self, system: str, test: str, score: str) -> Figure:
        names = [f"{system}-{seed}" for seed in SEEDS] if system in _SHORT else [system]
        if (system, test) == ("naive", _SEEN):
            return self.at(STEPS, score)
        return scored([self.output / "results" / name for name in names], test, score)

    def at(self, step: int, score: str) -> Figure:
        return scored([self.output / f"curves/step-{step}"], _SEEN, score)

    def best_control(self) -> Figure:
        return max((self.of(name, _UNSEEN, _IOU) for name in CONTROLS), key=lambda figure: figure.value)

    def taught(self, kind: str, method: str, words: str, score: str = _GPPL) -> Figure:
        return taught(self.output / "fewshot", kind, method, words, score)


def _claims(found: Figures) -> Iterator[Claim]:
    def paper(test: str, score: str, system: str = "W2W") -> float:
        return paper_rows(test)[system][score]

    def grounding(text: str, test: str, score: str, sign: int) -> Claim:
        theirs = paper(test, score), paper(test, score, "W2W w/o G (FT)")
        ours = (partial(found.of, kind, test, score) for kind in (GROUNDED, FINE_TUNED))
        return Claim(f"{text}, against w/o G (FT)", score, sign, theirs, *ours)

    def unseen(text: str, score: str, sign: int) -> Claim:
        ours = (partial(found.of, "naive", test, score) for test in (_UNSEEN, _SEEN))
        return Claim(text, score, sign, (paper(_UNSEEN, score), paper(_SEEN, score)), *ours)

    yield grounding("Grounding helps to learn seen words", _SEEN, _GPPL, -1)
    yield grounding("It helps to locate them", _SEEN, _IOU, 1)
    yield grounding("It helps to name them", _SEEN, "log_ppl", -1)
    named = (partial(found.of, kind, _SEEN, "log_ppl") for kind in (GROUNDED, WITHOUT))
    yield Claim("The same, against w/o G before its fine-tuning", "log_ppl", -1, None, *named)
    yield grounding("It helps to locate unseen words", _UNSEEN, _IOU, 1)
    located = partial(found.of, "naive", _UNSEEN, _IOU)
    yield Claim("Unseen words are located, against the best control", _IOU, 1, None, located, found.best_control)
    yield unseen("They are located nearly as well as seen words", _IOU, 0)
    yield unseen("They are named far less often than seen words", "hr_at_1", -1)
    for method, label in _METHODS.items():
        for words, test, sign, change, help_ in (
            ("new", _UNSEEN, -1, f"{SHOTS} examples teach a word", "Grounding helps to learn it"),
            ("seen", _SEEN, 1, "Seen words then suffer", "They stay better with grounding"),
        ):
            after, before, other = (
                partial(found.taught, kind, how, words)
                for kind, how in ((GROUNDED, method), (GROUNDED, "none"), (FINE_TUNED, method))
            )
            theirs = _PAPER_TAUGHT[words] if method == "paper" else None
            untaught = theirs and (theirs[0], paper(test, _GPPL))
            yield Claim(f"By {label}: {change.lower()}, against none", _GPPL, sign, untaught, after, before)
            yield Claim(f"By {label}: {help_.lower()}, against w/o G (FT)", _GPPL, -1, theirs, after, other)


def _claim_table(found: Figures) -> Table:
    rows = []
    for claim in _claims(found):
        text = partial(cell_text, claim.score)
        cells = {"score": _SCORES[claim.score], "paper": " against ".join(map(text, claim.paper or ()))}
        try:
            first, second = claim.first(), claim.second()
            difference = (first - second).estimate()
            cells |= {"ours": f"{text(first.value)} against {text(second.value)}", "difference": text(difference)}
            cells["verdict"] = verdict(difference, claim.sign, _NEARLY)
        except NotRun:
            cells["verdict"] = "not run"
        rows.append((claim.text, cells))
    columns = {"score": "Score", "paper": "The paper", "ours": "Ours", "difference": "Difference", "verdict": "Verdict"}
    return Table("The claims", "", columns, list(rows))


def _row(figure: Callable[[str], Figure]) -> dict[str, Any]:
    cells = {}
    for score in _SCORES:
        with suppress(KeyError, NotRun):  # a control names no word
            cells[score] = figure(score).estimate()
    return cells or {_GPPL: "not run"}


def _score_tables(found: Figures) -> Iterator[Table]:
    for test, title in ((_SEEN, "Seen words"), (_UNSEEN, "Unseen words")):
        rows = [("naive", _row(partial(found.of, "naive", test)))]
        if test == _SEEN:
            rows += [(f"naive at step {step:,}", _row(partial(found.at, step))) for step in CURVE_STEPS[-2::-1]]
        else:
            rows += [(name.replace("-", " ").capitalize(), _row(partial(found.of, name, test))) for name in CONTROLS]
        rows += [(label, _row(partial(found.of, kind, test))) for kind, label in _SHORT.items()]
        rows += [(f"{name} (paper)", paper_rows(test)[name]) for name in ("W2W", "W2W w/o G (FT)")]
        for step, figures in reversed(_PAPER_CURVE.items()) if test == _SEEN else ():
            rows.append((f"W2W at step {step} (paper)", dict(zip((_GPPL, "log_ppl", _IOU), figures, strict=True))))
        yield Table(title, "", _SCORES, list(rows))


def _predictor_table(folder: Path) -> Table:
    title, columns = "What makes a word easy", {"beta": "Standardised beta", "verdict": "Verdict"}
    if not folder.exists():
        return Table(title, "", columns, [("The four findings", {"verdict": "not run"})])
    words = pd.read_csv(folder / "all_words.csv").query("fitted")
    study = Study(_SEEN, words, pd.read_csv(folder / "regression.csv"), [])
    rows = [
        (
            f"{statement} ({measured_as})",
            {"beta": found.beta, "verdict": found.verdict.replace("contradicted", "fails")},
        )
        for statement, measured_as, (found,) in findings([study])
        if found
    ]
    return Table(title, f"The paper's four findings, on {len(words)} seen words.", columns, list(rows))


def rewrite_page(page: Path, output: Path) -> None:
    before, started, rest = page.read_text(encoding="utf-8").partition(START)
    _, ended, after = rest.partition(END)
    if not (started and ended):
        raise ValueError(f"{page}: needs the lines {START} and {END}, between which the tables go")
    found = Figures(output)
    tables = markdown([_claim_table(found), *_score_tables(found), _predictor_table(output / "predictors")], START)
    tables = tables.replace("\n\n\n\n", "\n\n").replace("\\[", "[").replace("\\]", "]")
    with new_file(page) as file:
        file.write_text(f"{before}{tables}\n{END}{after}", encoding="utf-8")
