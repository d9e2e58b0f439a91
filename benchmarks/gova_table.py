"""Evaluates every system of docs/results.md from its checkpoint, and rebuilds the tables in docs/tables."""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from dataset_builder.prepared import read_manifest
from hub_scripts.cli import main as octobert
from modeling_octobert import DEFAULT_CHECKPOINT
from modeling_octobert.checkpoints.budget import read_budget
from modeling_octobert.checkpoints.loading import folder_digest
from modeling_octobert.evaluation.results import read_results
from modeling_octobert.features.cached_backend import DEFAULT_CACHE

CLOZE = ["seen_test", "unseen_test"]
EXTRA = ["seen_shuffled", "unseen_shuffled", "wide_test"]
OWL_VIT = "google/owlvit-base-patch32"


def systems(runs: Path) -> dict[str, list[str | Path]]:
    return {
        "octobert": ["--model", DEFAULT_CHECKPOINT, "--splits", *CLOZE, "phrases", *EXTRA],
        "without-grounding": ["--model", runs / "without-grounding-ft", "--splits", *CLOZE, "phrases"],
        "visualbert": ["--model", runs / "visualbert", "--splits", *CLOZE, "phrases"],
        "roberta-owlvit": ["--model", runs / "roberta", "--localizer", OWL_VIT, "--splits", *CLOZE, "phrases"],
        "roberta-ft": ["--model", runs / "roberta"],
        "roberta": ["--model", "FacebookAI/roberta-base"],
        "top-region": ["--system", "top-region", "--model", DEFAULT_CHECKPOINT, "--splits", *CLOZE, "phrases"],
        "whole-photo": ["--system", "whole-photo", "--splits", *CLOZE, "phrases"],
    }


def run(*arguments: str | Path) -> None:
    if status := octobert(list(map(str, arguments))):
        sys.exit(status)


def minutes(budget: dict[str, Any] | None) -> float:
    return budget["device_minutes"] + minutes(budget.get("after")) if budget else 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder from `octobert prepare`")
    parser.add_argument("--runs", type=Path, required=True, help="the folder of the trained checkpoints")
    parser.add_argument("--results", type=Path, required=True, help="each system's results are kept here")
    parser.add_argument("--cache_dir", type=Path, default=DEFAULT_CACHE)
    parser.add_argument("--only", nargs="+", choices=systems(Path()), help="evaluate these, and make no tables")
    options = parser.parse_args()

    for name, flags in systems(options.runs).items():
        if options.only and name not in options.only:
            continue
        folder = options.results / name
        if not (folder / "scores.json").exists():
            run("evaluate", "--data", options.data, "--output", folder, "--cache_dir", options.cache_dir, *flags)
        report = read_results(folder).report
        digests = [folder_digest(flag) for flag in flags if Path(flag, "config.json").exists()]
        if report["data"]["fingerprint"] != read_manifest(options.data)["fingerprint"] or any(
            digest not in json.dumps(report["system"]) for digest in digests
        ):
            sys.exit(f"{folder}: comes from another model or other data; delete it")
    if options.only:
        return

    for name in ("visualbert", "roberta", "without-grounding-ft"):
        if minutes(read_budget(options.runs / name)) < minutes(read_budget(DEFAULT_CHECKPOINT)):
            print(f"{options.runs / name} trained for fewer minutes than the shipped model", file=sys.stderr)
    folders = [options.results / name for name in systems(options.runs)]
    docs = Path(__file__).parent.parent / "docs/tables"
    with tempfile.TemporaryDirectory() as scratch:
        run("table", *folders, "--against", options.results / "roberta-owlvit", "--output", Path(scratch, "paper"))
        run("table", *folders, "--authors-rules", "--output", Path(scratch, "authors"))
        shutil.copytree(Path(scratch, "paper"), docs, dirs_exist_ok=True)
        shutil.copy(Path(scratch, "authors/results.md"), docs / "authors-rules.md")


if __name__ == "__main__":
    main()
