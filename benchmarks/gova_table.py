"""Evaluates the systems of docs/results.md on each benchmark whose data is given, and rebuilds its tables.

The same command goes on where it was stopped. A system that has no results in --results keeps its rows of the present
tables, marked, wherever the cases are still the same.
"""

import argparse
import json
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hub_scripts.cli import main as octobert
from modeling_octobert import DEFAULT_CHECKPOINT, NAIVE_CHECKPOINT
from modeling_octobert.checkpoints.loading import folder_digest
from modeling_octobert.evaluation.results import SCORES, read_results
from modeling_octobert.evaluation.systems.sources import ROBERTA, SIGLIP
from modeling_octobert.runtime.cached_backend import DEFAULT_CACHE

OURS = "octobert"
OWL_VIT = "google/owlvit-base-patch32"
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
CLOZE = ["seen_test", "unseen_test"]
SLOW = ["seen_shuffled", "unseen_shuffled", "wide_test"]
VARIANTS = ("(no vision words)", "(768 pixels)")  # Their rows would be of earlier weights, so they are never kept.

Flags = list[str | Path]


class Benchmark(NamedTuple):
    data: Flags
    stem: str  # Of its tables' files.
    systems: dict[str, Flags]
    rivals: list[str]  # Each one that has results gets paired differences from ours.
    suffixes: tuple[str, ...] = (".md", ".csv", ".tex")


def flickr(options: argparse.Namespace) -> Benchmark:
    shipped = options.model
    runs = options.runs
    with_phrases: Flags = ["--splits", *CLOZE, "phrases"]
    slow_tests = [] if options.quick else SLOW
    systems: dict[str, Flags] = {
        OURS: ["--model", shipped, *with_phrases, "colours", *slow_tests],
        "no-vision-words": ["--model", shipped, "--no_vision_words"],
        "without-grounding": ["--model", runs / "without-grounding-ft", *with_phrases],
        "visualbert": ["--model", runs / "visualbert", *with_phrases],
        "roberta-owlvit": ["--model", runs / "roberta", "--localizer", OWL_VIT, *with_phrases],
        "roberta-ft": ["--model", runs / "roberta"],
        "roberta": ["--model", ROBERTA],
        "top-region": ["--system", "top-region", "--model", shipped, *with_phrases],
        "whole-photo": ["--system", "whole-photo", *with_phrases],
    }
    return Benchmark(["--data", options.data], "results", systems, ["roberta-owlvit", "roberta"])


def flickr_chain(options: argparse.Namespace) -> Benchmark:
    """The chain is slow, so it is compared on a sample."""
    sample = ["--photos", "100"]
    systems: dict[str, Flags] = {
        OURS: ["--model", options.model, *sample],
        "chain": ["--system", "chain", "--localizer", OWL_VIT, *sample],
    }
    return Benchmark(["--data", options.data], "chain", systems, ["chain"])


def coco(options: argparse.Namespace) -> Benchmark:
    shipped = options.model
    systems: dict[str, Flags] = {
        OURS: ["--model", shipped],
        "no-vision-words": ["--model", shipped, "--no_vision_words"],
        "larger": ["--model", shipped, "--image-size", "768", "--splits", "coco_classes", "coco_sides"],
        "chain": ["--system", "chain", "--splits", "coco_names"],
        "roberta": ["--model", ROBERTA, "--splits", "coco_names"],
        "owlvit": ["--model", OWL_VIT],
        "siglip": ["--model", SIGLIP, "--splits", "coco_names", "coco_absence"],
        "smolvlm": ["--model", SMOLVLM, "--photos", "20", "--splits", "coco_names"],
        "top-region": ["--system", "top-region", "--model", shipped],
        "whole-photo": ["--system", "whole-photo"],
    }
    return Benchmark(["--data", options.coco], "coco", systems, ["chain", "owlvit"])


def naming(options: argparse.Namespace) -> Benchmark:
    systems: dict[str, Flags] = {OURS: ["--model", options.model], "chain": ["--system", "chain"]}
    return Benchmark(["--data", options.objects], "naming", systems, ["chain"])


def referring(options: argparse.Namespace) -> Benchmark:
    systems: dict[str, Flags] = {OURS: ["--model", options.model], "owlvit": ["--model", OWL_VIT]}
    return Benchmark(["--data", options.refcoco], "referring", systems, ["owlvit"])


def caption_pairs(options: argparse.Namespace) -> Benchmark:
    systems: dict[str, Flags] = {OURS: ["--model", options.model], "siglip": ["--model", SIGLIP]}
    photos = options.coco and options.coco / "val2017"
    return Benchmark(["--data", options.sugarcrepe, "--images", photos], "caption-pairs", systems, ["siglip"])


def devbench(options: argparse.Namespace) -> Benchmark:
    systems: dict[str, Flags] = {
        OURS: ["--model", options.model],
        "siglip": ["--model", SIGLIP, "--name", "Stock SigLIP"],
        "naive": ["--model", NAIVE_CHECKPOINT, "--precision", "int8"],
    }
    return Benchmark(["--data", options.devbench], "devbench", systems, ["siglip"], (".md", ".csv", ".tex", ".png"))


BENCHMARKS = {
    "naming": naming,
    "referring": referring,
    "coco": coco,
    "flickr": flickr,
    "flickr-chain": flickr_chain,
    "caption-pairs": caption_pairs,
    "devbench": devbench,
}


def run(*arguments: str | Path) -> None:
    status = octobert([str(argument) for argument in arguments])
    if status:
        sys.exit(status)


def evaluate(benchmark: Benchmark, results: Path, options: argparse.Namespace) -> dict[str, Path]:
    """Evaluates the chosen systems that have no results yet. Returns the folders of all that have results."""
    folders = {}
    for name, flags in benchmark.systems.items():
        folder = results / name
        is_chosen = options.only is None or name in options.only
        if is_chosen and not (folder / SCORES).exists():
            # With a cache, "auto" may mean bfloat16, where users of the shipped model get int8.
            precision = ["--precision", "int8"] if options.model in flags else []
            run("evaluate", *benchmark.data, "--output", folder, "--cache_dir", options.cache_dir, *precision, *flags)
        if (folder / SCORES).exists():
            check_weights(folder, flags)
            folders[name] = folder
    return folders


def check_weights(results: Path, flags: Flags) -> None:
    """Results that were kept must be of the model folders that the flags name today."""
    recorded = json.dumps(read_results(results).system)
    for flag in flags:
        if Path(flag, "config.json").exists() and folder_digest(flag) not in recorded:
            sys.exit(f"{results}: comes from other weights; delete it")


def write_table(folders: dict[str, Path], stem: Path, suffixes: Sequence[str], flags: Flags) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        present_csv = stem.with_suffix(".csv")
        if present_csv.exists():
            earlier = Path(scratch, "earlier.csv")
            earlier.write_text(without_variants(present_csv), encoding="utf-8")
            flags = [*flags, "--keep", earlier]
        output = Path(scratch, "table")
        run("table", *folders.values(), *flags, "--output", output)
        for suffix in suffixes:
            shutil.copy(output / f"results{suffix}", stem.with_suffix(suffix))


def without_variants(table: Path) -> str:
    lines = table.read_text(encoding="utf-8-sig").splitlines(keepends=True)
    return "".join(line for line in lines if not any(variant in line for variant in VARIANTS))


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="Flickr30K, from `octobert prepare`")
    parser.add_argument("--coco", type=Path, help="the COCO sample")
    parser.add_argument("--objects", type=Path, help="the object sample's `test` folder")
    parser.add_argument("--refcoco", type=Path, help="the RefCOCO sample")
    parser.add_argument("--sugarcrepe", type=Path, help="SugarCrepe's files; their photos are those of --coco")
    parser.add_argument("--devbench", type=Path, help="DevBench's folder, with `assets` and `evals`")
    parser.add_argument("--benchmarks", nargs="+", choices=BENCHMARKS, help="these alone, in this order")
    parser.add_argument("--results", type=Path, required=True, help="kept here, as BENCHMARK/SYSTEM")
    parser.add_argument("--only", nargs="*", metavar="SYSTEM", help=f"evaluate these alone, such as {OURS}")
    parser.add_argument("--quick", action="store_true", help="without Flickr30K's wide and shuffled tests")
    parser.add_argument("--model", type=Path, default=DEFAULT_CHECKPOINT, help="in the shipped model's place")
    parser.add_argument("--runs", type=Path, default="runs", help="the folder of the trained baselines")
    parser.add_argument("--cache_dir", type=Path, default=DEFAULT_CACHE)
    parser.add_argument("--tables", type=Path, default=Path(__file__).parent.parent / "docs/tables")
    return parser


def main(argv: list[str] | None = None) -> None:
    parser = make_parser()
    options = parser.parse_args(argv)
    benchmarks = {name: make(options) for name, make in BENCHMARKS.items()}
    given = [name for name, benchmark in benchmarks.items() if all(benchmark.data)]
    if options.sugarcrepe and not options.coco:
        parser.error("--sugarcrepe needs --coco, for its photos")
    if not given or not set(options.benchmarks or ()) <= set(given):
        parser.error(
            "give the data of each benchmark: --data, --coco, --objects, --refcoco, --sugarcrepe or --devbench"
        )
    systems = {name for benchmark in benchmarks.values() for name in benchmark.systems}
    if not set(options.only or ()) <= systems:
        parser.error(f"--only takes {', '.join(sorted(systems))}")

    for name in options.benchmarks or given:
        benchmark = benchmarks[name]
        folders = evaluate(benchmark, options.results / name, options)
        if OURS not in folders:
            print(f"The tables of {name} stay as they are, since {OURS} has no results", file=sys.stderr)
            continue
        against: Flags = [f"--against={folders[rival]}" for rival in benchmark.rivals if rival in folders]
        write_table(folders, options.tables / benchmark.stem, benchmark.suffixes, against)
        if name == "flickr":
            write_table(folders, options.tables / "authors-rules", [".md", ".csv"], ["--authors-rules"])


if __name__ == "__main__":
    main()
