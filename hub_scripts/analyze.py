"""Find what makes a word easy for an evaluated system, and write a report that opens in a browser."""

import argparse
from pathlib import Path

from hub_scripts.cli import add_device_flags, hide_weight_bars


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", type=Path, metavar="RESULTS", help="a folder from `octobert evaluate`")
    parser.add_argument("--data", type=Path, required=True, help="the prepared folder that it was evaluated on")
    parser.add_argument("--output", type=Path, required=True, metavar="DIR", help="a new folder")
    parser.add_argument(
        "--norms", type=Path, metavar="NORMS.csv", help="ratings of familiarity, concreteness and imageability"
    )
    parser.add_argument(
        "--roberta", metavar="MODEL", help="the masked language model of that predictor (default: roberta-base)"
    )
    parser.add_argument("--cache_dir", type=Path, help="keep that model's scores here, for other analyses to share")
    add_device_flags(parser)


def run(args: argparse.Namespace) -> int:
    from modeling_octobert.utils.extras import require_extra

    require_extra("analysis", "matplotlib", "statsmodels")
    from modeling_octobert.experiments.analysis.columns import LABELS
    from modeling_octobert.experiments.analysis.regression import ALPHA, hardness, is_clear
    from modeling_octobert.experiments.analysis.report import analyze

    hide_weight_bars()
    studies, notes = analyze(
        args.results, args.data, args.output, args.norms, args.roberta, args.precision, args.cache_dir
    )
    print(*notes, sep="\n")
    for study in studies:
        print(f"\n{study.title}: {len(study.fitted)} of {len(study.words)} fitted", *study.notes, sep="\n")
        print(f"Effects with p <= {ALPHA}; * survives Holm's correction and robust errors")
        for row in study.regression[study.regression["p"] <= ALPHA].itertuples():
            names = f"{LABELS[row.outcome]:<15}{LABELS[row.predictor]:<22}"
            direction = "harder" if hardness(row) > 0 else "easier"
            print(f"  {names}beta {row.beta:+.2f}  {direction}  p {row.p:.2g}{' *' * is_clear(row)}")
    print(f"\nWrote {args.output / 'report.html'}, with its tables beside it")
    return 0
