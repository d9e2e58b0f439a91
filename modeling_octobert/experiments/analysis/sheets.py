"""Writes a data frame as a CSV file whose text stays text in a spreadsheet."""

import math
from pathlib import Path

import pandas as pd

from ...evaluation.table_formats import csv_text


def write_sheet(file: Path, table: pd.DataFrame) -> None:
    """Missing and infinite numbers are blank, which every statistics package reads as missing."""
    rows = (
        ["" if isinstance(cell, float) and not math.isfinite(cell) else cell for cell in row]
        for row in table.itertuples(index=False)
    )
    file.write_text(csv_text([table.columns, *rows]), encoding="utf-8")
