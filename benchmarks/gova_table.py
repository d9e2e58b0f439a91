"""Evaluates every system of docs/results.md from its checkpoint, and rebuilds the tables in docs/tables."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from hub_scripts.cli import main as octobert
from modeling_octobert import DEFAULT_CHECKPOINT
from modeling_octobert.training.cached_towers import DEFAULT_CACHE

CLOZE = ["seen_test", "unseen_test"]
OWL_VIT = "google/owlvit-base-patch32"


def systems(runs: Path) -> dict[str, list[str | Path]]:
    return {
        "octobert": ["--model", DEFAULT_CHECKPOINT, "--splits", *CLOZE, "phrases", "seen_shuffled", "unseen_shuffled"],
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
        scores = options.results / name / "scores.json"
        weights = [file for flag in flags if (file := Path(flag, "model.safetensors")).exists()]
        if not scores.exists():
            run("evaluate", "--data", options.data, "--output", scores.parent, "--cache_dir", options.cache_dir, *flags)
        elif any(file.stat().st_mtime > scores.stat().st_mtime for file in weights):
            sys.exit(f"{scores.parent}: is older than its model; delete it")
    if options.only:
        return

    folders = [options.results / name for name in systems(options.runs)]
    docs = Path(__file__).parent.parent / "docs/tables"
    with tempfile.TemporaryDirectory() as scratch:
        run("table", *folders, "--against", options.results / "roberta-owlvit", "--output", Path(scratch, "paper"))
        run("table", *folders, "--authors-rules", "--output", Path(scratch, "authors"))
        shutil.copytree(Path(scratch, "paper"), docs, dirs_exist_ok=True)
        shutil.copy(Path(scratch, "authors/results.md"), docs / "authors-rules.md")


if __name__ == "__main__":
    main()
