"""The table and the curves of an experiment's folder."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from dataset_builder.sheets import csv_bytes

from ...evaluation.intervals import Estimate
from ...evaluation.table_formats import markdown
from ...evaluation.tables import Table

_METHODS = {"binding": "ours", "photos": "ours, no captions", "paper": "paper's method"}
_COLUMNS = {
    "seeds": "Seeds",
    "log_gppl_all/new": "New: log G-PPL",
    "log_ppl/new": "log PPL",
    "hr_at_1/new": "HR@1",
    "iou_all/new": "IoU",
    "intrusions/new": "Wrong new word",
    "log_gppl_all/seen": "Seen: log G-PPL",
    "intrusions/seen": "New word said",
}
_PREFACE = (
    "{new:,} cases of {words} new words and {seen:,} of seen words, from the {splits} splits; All protocol. "
    "Figures are means over seeds, with the lowest and highest in brackets. The two shares of new words count the "
    "cases whose top answer is a taught word that is wrong there. Until it is bound, a word of several tokens is "
    "scored by the mean over its tokens, behind as many masks, and cannot be the top answer of a seen case."
)

Runs = Sequence[dict[str, Any]]


def _series(runs: Runs) -> dict[str, dict[str, dict[int, list[dict[str, Any]]]]]:
    """By names, then by model and method, then by shots. Each series starts from its untaught model."""
    series: dict[str, Any] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    untaught = {(run["model"]["name"], run["names"]): run for run in runs if not run["shots"]}
    for run in sorted(runs, key=lambda run: (run["model"]["name"], run["method"], run["classes"], run["shots"])):
        if len(untaught) == len(runs):
            series[run["names"]][run["model"]["name"]][0] = [run]
        elif run["shots"]:
            rate = f" at {run['learning_rate']:g}" if "learning_rate" in run else ""
            label = f"{run['model']['name']}, {_METHODS[run['method']]}{rate}, {run['classes']}-class"
            series[run["names"]][label][0] = [untaught[run["model"]["name"], run["names"]]]
            series[run["names"]][label][run["shots"]].append(run)
    return dict(sorted(series.items(), reverse=True))


def _over_seeds(runs: Runs, column: str) -> Estimate:
    score, words = column.split("/")
    values = [math.inf if run[words][score] is None else run[words][score] for run in runs]
    return Estimate(fmean(values), min(values), max(values))


def _cells(runs: Runs) -> dict[str, Any]:
    figures = {column: _over_seeds(runs, column) for column in list(_COLUMNS)[1:]}
    shown = {c: f if len(runs) > 1 and c.startswith("log_gppl") else f.value for c, f in figures.items()}
    return {"seeds": str(len(runs)), **shown}


def write_report(folder: Path, runs: Runs) -> str:
    """Returns the table, as Markdown."""
    series, first = _series(runs), runs[0]
    tables = []
    for names, lines in series.items():
        rows = {
            f"{label}, {shots} shot{'s' * (shots > 1)}" if shots else f"{same[0]['model']['name']}, untaught": same
            for label, by_shots in lines.items()
            for shots, same in by_shots.items()
        }
        tables.append(Table(f"{names.capitalize()} words", "", _COLUMNS, [(n, _cells(s)) for n, s in rows.items()]))
    text = markdown(
        tables,
        _PREFACE.format(
            new=first["new"]["cases"],
            words=len(first["words"]),
            seen=first["seen"]["cases"],
            splits="tuning" if first["setting"]["tuning"] else "test",
        ),
    )
    (folder / "table.md").write_text(text, encoding="utf-8")
    (folder / "runs.csv").write_bytes(_csv(runs))
    _draw(series, folder / "curves.png")
    return text


def _csv(runs: Runs) -> bytes:
    """A line for each run and set of cases."""
    keys, scores = ["method", "learning_rate", "classes", "names", "shots", "seed"], list(runs[0]["new"])
    lines = [
        [run["model"]["name"], *(run.get(key, "") for key in keys), name, *(found[score] for score in scores)]
        for run in runs
        for name, found in {"(new)": run["new"], "(seen)": run["seen"], **run["words"]}.items()
    ]
    return csv_bytes([["model", *keys, "word", *scores], *lines])


def _draw(series: dict[str, dict[str, dict[int, list[dict[str, Any]]]]], file: Path) -> None:
    from matplotlib.figure import Figure

    labels = sorted({label for lines in series.values() for label in lines})
    ticks = sorted({shots for lines in series.values() for by_shots in lines.values() for shots in by_shots})
    figure = Figure(figsize=(10, 3.2 * len(series) + 0.15 * len(labels) + 0.4), layout="constrained")
    handles = {}
    for row, (names, lines) in zip(figure.subplots(len(series), 2, squeeze=False), series.items(), strict=True):
        for axes, words in zip(row, ("new", "seen"), strict=True):
            for label, by_shots in lines.items():
                mean, low, high = zip(
                    *(_over_seeds(s, f"log_gppl_all/{words}") for s in by_shots.values()), strict=True
                )
                style = "-o" if by_shots[max(by_shots)][0]["classes"] == "multi" else "--s"
                colour = f"C{labels.index(label)}"
                (handles[label],) = axes.plot(list(by_shots), mean, style, color=colour, markersize=4)
                axes.fill_between(list(by_shots), low, high, color=colour, alpha=0.15, linewidth=0)
            axes.set_xscale("symlog", linthresh=1, base=2)
            axes.set_xticks(ticks, list(map(str, ticks)))
            title = f"New words ({names})" if words == "new" else f"Seen words, after {names} ones"
            axes.set(title=title, xlabel="Photos of each new word", ylabel="log G-PPL (lower is better)")
    texts = [label.replace("$", r"\$") for label in handles]
    figure.legend(list(handles.values()), texts, loc="outside lower center", ncols=2, fontsize="small", frameon=False)
    figure.savefig(file, dpi=90)
