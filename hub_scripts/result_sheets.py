"""Writes results as tidy CSV, after the user's own columns."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from dataset_builder.sheets import write_rows

Record = dict[str, Any]  # one line's cells


def referent_cells(referent: dict[str, Any]) -> Record:
    """Of a mask, phrase or word: its best box, and how many it has."""
    best = referent["boxes"][0] if referent["boxes"] else {"box": dict.fromkeys(["xmin", "ymin", "xmax", "ymax"])}
    counted = {"box_score": best.get("score"), "box_count": len(referent["boxes"])}
    return {"present": referent.get("present"), **best["box"], **counted}


def write_results(file: Path, rows: Sequence[tuple[Record, list[Record]]]) -> None:
    """From each row's own cells and its records. Where the user has a column's name already, ours gets a prefix."""
    theirs = list(dict.fromkeys(key for cells, _ in rows for key in cells))
    ours = [
        *dict.fromkeys(key for _, records in rows for record in records for key in record if key != "error"),
        "error",
    ]
    taken = {heading.casefold() for heading in theirs}

    def free(name: str) -> str:
        return free(f"octobert_{name}") if name in taken else name

    lines = ([*map(cells.get, theirs), *map(record.get, ours)] for cells, records in rows for record in records)
    with file.open("w", encoding="utf-8", errors="replace", newline="") as stream:
        write_rows(stream, chain([[*theirs, *map(free, ours)]], lines))
