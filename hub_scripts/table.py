"""Make the results table, in Markdown, CSV and LaTeX, from the folders of `octobert evaluate`."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", nargs="+", type=Path, metavar="RESULTS", help="one for each row, yours first")
    parser.add_argument("--output", type=Path, required=True, metavar="DIR", help="a new folder")
    parser.add_argument(
        "--against",
        type=Path,
        action="append",
        default=[],
        metavar="RESULTS",
        help="compare the first system with this one, paired; may be repeated",
    )
    parser.add_argument(
        "--keep", type=Path, metavar="CSV", help="an earlier results.csv, whose other systems keep their rows"
    )
    parser.add_argument(
        "--authors-rules", action="store_true", help="score as the authors' code does, not as the paper says"
    )


def run(args: argparse.Namespace) -> int:
    from dataset_builder.folders import new_folder
    from modeling_octobert.evaluation.kept_rows import with_kept_rows
    from modeling_octobert.evaluation.results import read_results
    from modeling_octobert.evaluation.table_formats import latex, long_csv, markdown
    from modeling_octobert.evaluation.tables import build_tables, preface

    results = [read_results(folder) for folder in args.results]
    with new_folder(args.output) as folder:
        tables = build_tables(results, [read_results(rival) for rival in args.against], args.authors_rules)
        rules = "authors" if args.authors_rules else "paper"
        if args.keep:
            systems = {result.name for result in results}
            systems |= {result.answerer(test) for result in results for test in result.sets}
            tables = with_kept_rows(tables, args.keep, rules, systems)
        note = preface(results, args.authors_rules)
        (folder / "results.md").write_text(markdown(tables, note), encoding="utf-8")
        (folder / "results.tex").write_text(latex(tables, note), encoding="utf-8")
        (folder / "results.csv").write_bytes(long_csv(tables, rules))
    print(f"Wrote results.md, results.csv and results.tex in {args.output}")
    return 0
