"""Score a system on a benchmark, and save every answer. Repeat the command to resume it."""

import argparse
from pathlib import Path
from typing import Any

from hub_scripts.cli import add_device_flags, hide_weight_bars

_TESTS = "seen_test unseen_test wide_test seen_shuffled unseen_shuffled phrases colours".split()
_TESTS += "tune tune_phrases tune_colours".split()
_COCO_TESTS = "coco_names coco_classes coco_absence coco_masks coco_sides coco_denied_sides".split()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=Path,
        required=True,
        help="a folder from `octobert prepare`, a COCO folder, a folder of photos for each kind, or a file or folder "
        "of referring expressions or of SugarCrepe's caption pairs",
    )
    parser.add_argument("--images", type=Path, metavar="FOLDER", help="the photos of expressions or caption pairs")
    parser.add_argument("--output", type=Path, required=True, metavar="RESULTS", help="a new folder")
    parser.add_argument(
        "--model",
        help="folder or Hub id of an OctoBERT, a baseline, a masked language model, ViLT or a zero-shot detector "
        "(default: the shipped model)",
    )
    parser.add_argument(
        "--system",
        metavar="FILE.py:CLASS",
        help="your own system; chain, which is RoBERTa re-ranked by SigLIP; or a control: whole-photo, top-region",
    )
    parser.add_argument("--localizer", metavar="MODEL", help="a detector or an OctoBERT, to locate the predicted word")
    parser.add_argument("--name", help="the system's name in tables")
    parser.add_argument(
        "--splits",
        nargs="+",
        choices=_TESTS + _COCO_TESTS,
        metavar="TEST",
        help=f"of {', '.join(_TESTS)} (default: the first two); for a COCO folder, of {', '.join(_COCO_TESTS)} "
        "(default: all that the system can take)",
    )
    parser.add_argument("--coco_split", metavar="NAME", help="of a COCO folder (default: val2017)")
    parser.add_argument("--photos", type=int, metavar="N", help="a fixed sample of N photos of each test")
    parser.add_argument(
        "--no_vision_words", action="store_true", help="turn off what an OctoBERT's vision tower knows of words"
    )
    parser.add_argument("--image-size", type=int, metavar="N", help="of an OctoBERT, in the place of its own")
    parser.add_argument(
        "--cache_dir",
        type=Path,
        help="keep the compact towers' outputs, or the chain's word vectors, here, for other runs to share",
    )
    add_device_flags(parser)


def run(args: argparse.Namespace) -> int:
    from modeling_octobert.evaluation.benchmarks import SCORINGS, make_plan
    from modeling_octobert.evaluation.evaluating import check_output, run_plan
    from modeling_octobert.evaluation.plan import Request
    from modeling_octobert.evaluation.tables import OWL_NOTE

    hide_weight_bars()
    check_output(args.output)  # both fail before the weights are loaded
    request = Request(args.data, args.splits, args.photos, args.coco_split, args.images)
    plan = make_plan(request)
    system = _system(args, plan.tests)
    report = run_plan(system, plan, request, args.output)
    scores = report["scores"]
    _print_scores({name: values for name, values in scores.items() if name.partition("/")[0] not in SCORINGS})
    _print_tables(args.output)
    print(
        "Fingerprints of the cases:",
        ", ".join(f"{test} {cases}" for test, cases in plan.cases.items() if test in scores),
    )
    if note := system.about.get("note"):
        print(note)
    if system.about.get("recipe") == "compact" and "unseen_test" in scores:
        print(OWL_NOTE)
    return 0


def _system(args: argparse.Namespace, tests: list[str]) -> Any:
    from modeling_octobert import DEFAULT_CHECKPOINT
    from modeling_octobert.evaluation.systems.produce_localize import ProduceAndLocalize
    from modeling_octobert.evaluation.systems.sources import (
        CHAIN,
        CONTROLS,
        load_chain,
        load_control,
        load_model,
        load_own,
    )

    source = args.model or DEFAULT_CHECKPOINT
    options = (args.precision, args.cache_dir)
    system: Any
    if args.system and args.model and args.system != "top-region":
        raise ValueError("give --model or --system, not both")
    if args.system and (args.no_vision_words or args.image_size):
        raise ValueError("--no_vision_words and --image-size go with --model, not with --system")
    if args.system == CHAIN:
        system = load_chain(tests, *options)
    elif args.system in CONTROLS:
        system = load_control(args.system, source, *options)
    elif args.system:
        system = load_own(args.system)
    else:
        system = load_model(source, *options, vision_words=not args.no_vision_words, image_size=args.image_size)
    if args.localizer:
        system = ProduceAndLocalize(system, load_model(args.localizer, *options))
    system.name = args.name or system.name
    return system


def _print_tables(folder: Path) -> None:
    from modeling_octobert.evaluation.results import read_results
    from modeling_octobert.evaluation.scoring_tables import scoring_tables
    from modeling_octobert.evaluation.table_formats import cell_text

    for table in scoring_tables([read_results(folder)]):
        name, cells = table.rows[0]
        if cells:
            print(f"{table.title}: {name}")
        for key, cell in cells.items():
            print(f"  {table.columns[key]:<43} {cell_text(key, cell)}")


def _print_scores(scores: dict[str, Any]) -> None:
    def cell(values: dict[str, Any], *keys: str) -> str:
        digits, scale = (2, 1) if keys[0].startswith("log") else (1, 100)
        return "/".join(f"{scale * values[key]:.{digits}f}" for key in keys if key in values) or "-"

    def both(key: str) -> tuple[str, str]:
        return f"{key}_all", f"{key}_any"

    cloze = {"log G-PPL": both("log_gppl"), "G-HR@1": both("ghr_at_1"), "log PPL": ("log_ppl",), "HR@1": ("hr_at_1",)}
    cloze |= {"IoU": both("iou"), "Acc": both("acc")}
    recall = {f"Recall@{k}": (f"recall_at_{k}_any_box", f"recall_at_{k}_merged_box") for k in (1, 5, 10)}
    absent: dict[str, Any] = {"Said absent": ("called_absent",)}
    for title, unit, columns in (("All/Any", "cases", cloze), ("any/merged box", "phrases", recall | absent)):
        if rows := {name: values for name, values in scores.items() if unit in values}:
            print(f"{title:<25}{unit:>7}" + "".join(f"{column:>12}" for column in columns))
            for name, values in rows.items():
                print(
                    f"{name:<25}{values[unit]:>7}" + "".join(f"{cell(values, *keys):>12}" for keys in columns.values())
                )
    if any(values.get("by_box_score") for values in scores.values()):
        print("Where the system gives no probability of presence, its best box's score stands in.")
