"""Learning curves: each word's scores at every saved checkpoint of a run."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from dataset_builder.file_errors import reading
from dataset_builder.folders import new_file, new_folder
from dataset_builder.prepared import read_manifest
from dataset_builder.sheets import write_sheet
from grounded_perplexity.scores import summarize

from ...checkpoints.budget import read_budget
from ...checkpoints.loading import folder_digest
from ...evaluation.evaluating import evaluate_system
from ...evaluation.results import SCORES, Results, read_results
from ...evaluation.systems.sources import load_model
from .plots import learning_curves, png

FORMAT_VERSION = 1

_ABOUT = "curves.json"
_MILESTONES = {"learned_at": "ghr_at_1_any", "named_at": "hr_at_1", "located_at": "acc_any"}
_ACQUIRED = 0.5  # the share of a word's cases
_WORDS_A_PICTURE = 64


def trace_run(
    run: Path, data: Path, output: Path, test: str, steps: Sequence[int] | None, precision: str, cache: Path | None
) -> pd.DataFrame:
    """Evaluates the checkpoints that `output` lacks, writes the curves, and returns the order of acquisition."""
    checkpoints = _checkpoints(run, steps)
    about = {"format_version": FORMAT_VERSION, "data": read_manifest(data)["fingerprint"], "test": test}
    _claim(output, about | {"precision": precision})
    folders = {step: output / f"step-{step}" for step in checkpoints}
    for step, folder in folders.items():  # before any work is spent
        if (folder / SCORES).exists() and _digest(read_results(folder)) != folder_digest(checkpoints[step]):
            raise FileExistsError(f"{folder}: holds the results of other weights; choose another output")
    rows = []
    settings: dict[str, str] = {}
    for step, folder in folders.items():
        if not (folder / SCORES).exists():
            system = load_model(str(checkpoints[step]), precision, cache)
            system.name = f"{system.name}, step {step}"
            evaluate_system(system, data, folder, [test])
        results = read_results(folder)
        for name, value in _settings(results).items():  # a change in these would look like learning
            if settings.setdefault(name, value) != value:
                raise FileExistsError(
                    f"{folder}: was scored with {name} {value}, and an earlier step with {settings[name]}; "
                    "choose another output"
                )
        scores = summarize(results.sets[test])["per_word"]
        rows += [{"word": word, "step": step, **values} for word, values in scores.items()]

    curves = pd.DataFrame(rows).sort_values(["word", "step"])
    order = acquisition_order(curves)
    write_sheet(output / "curves.csv", curves.to_dict("records"))
    write_sheet(output / "order.csv", order.to_dict("records"))
    for page, first in enumerate(range(0, len(order), _WORDS_A_PICTURE), 1):
        picture = png(learning_curves(curves, order["word"].tolist()[first : first + _WORDS_A_PICTURE]))
        with new_file(output / ("curves.png" if page == 1 else f"curves-{page}.png")) as file:
            file.write_bytes(picture)
    return order


def acquisition_order(curves: pd.DataFrame) -> pd.DataFrame:
    """For each word, the first step from which half of its cases stay right. The earliest words come first."""
    milestones = {name: score for name, score in _MILESTONES.items() if score in curves}
    rows = []
    for word, curve in curves.sort_values("step", ascending=False).groupby("word"):
        lasting = {
            name: curve["step"][curve[score].cummin() >= _ACQUIRED].tolist() for name, score in milestones.items()
        }
        reached = {name: min(steps, default=math.inf) for name, steps in lasting.items()}
        rows.append({"word": word, "cases": int(curve["cases"].iloc[0]), **reached})
    return pd.DataFrame(sorted(rows, key=lambda row: [row[name] for name in milestones]), dtype=object)


def _digest(results: Results) -> str | None:
    return results.report["system"].get("digest")


def _settings(results: Results) -> dict[str, str]:
    found = results.report | results.report["system"]
    return {name: found[name] for name in ("precision", "device") if name in found} | found["versions"]


def _checkpoints(run: Path, steps: Sequence[int] | None) -> dict[int, Path]:
    if not run.is_dir():
        raise FileNotFoundError(f"{run}: no such folder; give the --output_dir of a training run")
    saved = [file.parent for file in run.glob("checkpoint-*/whole.json")]  # one that is being written has none yet
    final = [run] if (run / "config.json").exists() else []
    budgets = {folder: read_budget(folder) for folder in final + saved}
    found = {budget["steps"]: folder for folder, budget in budgets.items() if budget}
    unknown = set(steps or ()) - found.keys()
    if unknown:
        raise ValueError(f"--steps: {run} has no checkpoint at step {min(unknown)}; it has {sorted(found)}")
    if len(found) < 2:
        raise ValueError(
            f"{run}: a curve needs two checkpoints, and it has {len(found)}; train with --save_total_limit 0"
        )
    return {step: found[step] for step in sorted(steps or found)}


def _claim(output: Path, about: dict[str, object]) -> None:
    """It must be new, empty, or hold curves that were made in the same way."""
    file = output / _ABOUT
    if file.exists():
        with reading(file, json.JSONDecodeError):
            found = json.loads(file.read_bytes())
        if found != about:
            raise FileExistsError(f"{output}: holds curves of another test, data or precision; choose another output")
    else:
        with new_folder(output) as folder:
            (folder / _ABOUT).write_text(json.dumps(about, indent=2) + "\n", encoding="utf-8")
