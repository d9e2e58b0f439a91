"""Evaluates the systems of docs/results.md, on Flickr30K and the COCO sample, and rebuilds the tables in docs/tables.

A system that has no results in --results keeps its rows of the present tables, which are then marked.
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from hub_scripts.cli import main as octobert
from modeling_octobert import DEFAULT_CHECKPOINT
from modeling_octobert.checkpoints.budget import read_budget
from modeling_octobert.checkpoints.loading import folder_digest
from modeling_octobert.evaluation.results import SCORES, read_results
from modeling_octobert.features.cached_backend import DEFAULT_CACHE

CLOZE = ["seen_test", "unseen_test"]
EXTRA = ["seen_shuffled", "unseen_shuffled", "wide_test"]
OWL_VIT = "google/owlvit-base-patch32"
ROBERTA = "FacebookAI/roberta-base"

Systems = dict[str, list[str | Path]]  # the flags of each


def flickr_systems(shipped: Path, runs: Path) -> Systems:
    return {
        "octobert": ["--model", shipped, "--splits", *CLOZE, "phrases", *EXTRA],
        "no-vision-words": ["--model", shipped, "--no_vision_words"],
        "without-grounding": ["--model", runs / "without-grounding-ft", "--splits", *CLOZE, "phrases"],
        "visualbert": ["--model", runs / "visualbert", "--splits", *CLOZE, "phrases"],
        "roberta-owlvit": ["--model", runs / "roberta", "--localizer", OWL_VIT, "--splits", *CLOZE, "phrases"],
        "roberta-ft": ["--model", runs / "roberta"],
        "roberta": ["--model", ROBERTA],
        "top-region": ["--system", "top-region", "--model", shipped, "--splits", *CLOZE, "phrases"],
        "whole-photo": ["--system", "whole-photo", "--splits", *CLOZE, "phrases"],
    }


def coco_systems(shipped: Path) -> Systems:
    return {
        "octobert": ["--model", shipped],
        "no-vision-words": ["--model", shipped, "--no_vision_words"],
        "larger": ["--model", shipped, "--image-size", "768", "--splits", "coco_classes", "coco_sides"],
        "roberta": ["--model", ROBERTA],
        "owlvit": ["--model", OWL_VIT],
        "siglip": ["--model", "google/siglip-base-patch16-224", "--splits", "coco_names", "coco_absence"],
        "smolvlm": ["--model", "HuggingFaceTB/SmolVLM-256M-Instruct", "--photos", "20"],
        "top-region": ["--system", "top-region", "--model", shipped],
        "whole-photo": ["--system", "whole-photo"],
    }


def run(*arguments: str | Path) -> None:
    if status := octobert(list(map(str, arguments))):
        sys.exit(status)


def evaluate(systems: Systems, data: Path, results: Path, options: argparse.Namespace) -> dict[str, Path]:
    """The chosen systems that have no results yet. Returns the folders of all that have."""
    folders = {}
    for name, flags in systems.items():
        folder = results / name
        if name in options.only and not (folder / SCORES).exists():
            run("evaluate", "--data", data, "--output", folder, "--cache_dir", options.cache_dir, *flags)
        if (folder / SCORES).exists():
            digests = [folder_digest(flag) for flag in flags if Path(flag, "config.json").exists()]
            if any(digest not in json.dumps(read_results(folder).report["system"]) for digest in digests):
                sys.exit(f"{folder}: comes from other weights; delete it")
            folders[name] = folder
    return folders


def write_table(folders: dict[str, Path], stem: Path, suffixes: str, *flags: str | Path) -> None:
    keep: list[str | Path] = ["--keep", stem.with_suffix(".csv")] if stem.with_suffix(".csv").exists() else []
    with tempfile.TemporaryDirectory() as scratch:
        run("table", *folders.values(), *flags, *keep, "--output", scratch)
        for suffix in suffixes.split():
            shutil.copy(Path(scratch, f"results.{suffix}"), stem.with_suffix(f".{suffix}"))


def against(folders: dict[str, Path], *rivals: str) -> list[str | Path]:
    """The first rival that has results, since a paired difference needs both systems' answers."""
    found = [folders[name] for name in rivals if name in folders and "octobert" in folders]
    return ["--against", found[0]] if found else []


def minutes(budget: dict[str, Any] | None) -> float:
    return budget["device_minutes"] + minutes(budget.get("after")) if budget else 0


def main(argv: list[str] | None = None) -> None:
    names = list(flickr_systems(Path(), Path()) | coco_systems(Path()))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="Flickr30K, from `octobert prepare`")
    parser.add_argument("--coco", type=Path, help="the COCO sample")
    parser.add_argument("--results", type=Path, required=True, help="each system's results are kept here")
    parser.add_argument("--only", nargs="*", choices=names, default=names, help="evaluate these alone")
    parser.add_argument("--model", type=Path, default=DEFAULT_CHECKPOINT, help="in the shipped model's place")
    parser.add_argument("--runs", type=Path, default="runs", help="the folder of the trained baselines")
    parser.add_argument("--cache_dir", type=Path, default=DEFAULT_CACHE)
    parser.add_argument("--tables", type=Path, default=Path(__file__).parent.parent / "docs/tables")
    options = parser.parse_args(argv)
    if not (options.data or options.coco):
        parser.error("give --data, --coco or both")

    if options.coco:
        folders = evaluate(coco_systems(options.model), options.coco, options.results / "coco", options)
        write_table(folders, options.tables / "coco", "md csv tex", *against(folders, "owlvit"))
    if options.data:
        systems = flickr_systems(options.model, options.runs)
        folders = evaluate(systems, options.data, options.results / "flickr", options)
        if "octobert" not in folders:
            sys.exit("The tables of Flickr30K are about the shipped model; add octobert to --only")
        write_table(folders, options.tables / "results", "md csv tex", *against(folders, "roberta-owlvit", "roberta"))
        write_table(folders, options.tables / "authors-rules", "md csv", "--authors-rules")
        for name in ("visualbert", "roberta", "without-grounding-ft"):
            if 0 < minutes(read_budget(options.runs / name)) < minutes(read_budget(options.model)):
                print(f"{options.runs / name} trained for fewer minutes than the shipped model", file=sys.stderr)


if __name__ == "__main__":
    main()
