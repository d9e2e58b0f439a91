"""Trains `naive`, runs the paper's experiments on it, and writes docs/tables/replication.md.

Repeat the command to resume it. A claim whose runs are missing is marked as not run.
"""

import argparse
from pathlib import Path

from modeling_octobert.runtime.cached_backend import DEFAULT_CACHE

from .page import write_page
from .runs import STAGES, Runs

_PAGE = Path(__file__).parents[2] / "docs/tables/replication.md"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder from `octobert prepare`")
    parser.add_argument("--output", type=Path, required=True, help="every run and its results are kept here")
    parser.add_argument("--norms", type=Path, help="ratings of words, as for `octobert analyze`")
    parser.add_argument("--only", nargs="*", choices=STAGES, default=STAGES, help="run these stages alone")
    parser.add_argument("--cache_dir", type=Path, default=DEFAULT_CACHE)
    parser.add_argument("--precision", default="int8", help="of the towers (default: int8)")
    parser.add_argument("--page", type=Path, default=_PAGE, help="where the tables are written")
    options = parser.parse_args(argv)

    runs = Runs(options.data, options.output, options.cache_dir, options.precision, options.norms)
    for stage in STAGES:
        if stage in options.only:
            getattr(runs, stage)()
    write_page(options.page, options.output)


if __name__ == "__main__":
    main()
