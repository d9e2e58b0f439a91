"""Puts the tables and the picture of two `octobert analyze` folders into docs/analysis.md.

python benchmarks/analysis_page.py GLASGOW_ANALYSIS MRC_ANALYSIS
"""

import argparse
import shutil
from pathlib import Path

DOCS = Path(__file__).parent.parent / "docs"
START, END = "<!-- figures -->", "<!-- end of figures -->"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("glasgow", type=Path)
    parser.add_argument("mrc", type=Path)
    args = parser.parse_args()
    tables = [
        f"With {name}:\n\n{(folder / 'findings.md').read_text(encoding='utf-8')}"
        for name, folder in (("the Glasgow Norms", args.glasgow), ("the MRC extract", args.mrc))
    ]
    before, rest = (DOCS / "analysis.md").read_text(encoding="utf-8").split(START)
    page = "\n".join([before + START, *tables, END + rest.split(END)[1]])
    (DOCS / "analysis.md").write_text(page, encoding="utf-8")
    shutil.copyfile(args.glasgow / "wide_predictors.png", DOCS / "predictors.png")


if __name__ == "__main__":
    main()
