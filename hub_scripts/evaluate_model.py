"""Score a model on the seen and unseen tests, and save every case's result."""

import argparse
from pathlib import Path

from hub_scripts.cli import hide_weight_bars

_TESTS = ["seen_test", "unseen_test"]
_COMPACT_NOTE = (
    "The compact recipe's frozen OWL-ViT was trained on named boxes, held-out words among them. So its unseen scores "
    "show that our training needs no example of a word, not that no part of the model has met it."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, required=True, help="a folder from `octobert prepare`")
    parser.add_argument("--output", type=Path, required=True, metavar="RESULTS", help="a new folder")
    parser.add_argument("--model", help="a checkpoint's folder or Hub id (default: the shipped model)")
    parser.add_argument("--splits", nargs="+", choices=[*_TESTS, "tune"], default=_TESTS, help="default: both tests")


def run(args: argparse.Namespace) -> int:
    from modeling_octobert import DEFAULT_CHECKPOINT
    from modeling_octobert.evaluation.results import evaluate_checkpoint

    hide_weight_bars()
    report = evaluate_checkpoint(args.model or DEFAULT_CHECKPOINT, args.data, args.output, args.splits)
    print(f"{'All/Any':<26}{'cases':>6}{'log G-PPL':>13}{'G-HR@1':>11}{'log PPL':>9}{'HR@1':>6}{'IoU':>11}{'Acc':>11}")
    for name, s in report["scores"].items():
        gppl = f"{s['log_gppl_all']:.2f}/{s['log_gppl_any']:.2f}"
        ghr, iou, acc = (
            f"{100 * s[f'{key}_all']:.1f}/{100 * s[f'{key}_any']:.1f}" for key in ("ghr_at_1", "iou", "acc")
        )
        words = f"{s['log_ppl']:>9.2f}{100 * s['hr_at_1']:>6.1f}"
        print(f"{name:<26}{s['cases']:>6}{gppl:>13}{ghr:>11}{words}{iou:>11}{acc:>11}")
    if report["model"]["recipe"] == "compact" and "unseen_test" in report["scores"]:
        print(_COMPACT_NOTE)
    return 0
