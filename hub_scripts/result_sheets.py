"""Writes results as tidy CSV, after the user's own columns."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dataset_builder.sheets import write_sheet

Record = dict[str, Any]  # one line's cells


class AnsweredRow(NamedTuple):
    cells: Record  # the user's own
    records: list[Record]  # ours; a faulty row has one, with its "error"


def referent_cells(referent: dict[str, Any]) -> Record:
    """Of a mask, phrase or word: whether it is there, its best box, and how many it has."""
    boxes = referent["boxes"]
    best: Record = boxes[0] if boxes else {"box": dict.fromkeys(["xmin", "ymin", "xmax", "ymax"]), "score": None}
    return {
        "present": referent.get("present"),
        "presence": referent.get("presence"),
        **best["box"],
        "box_score": best["score"],
        "box_count": len(boxes),
    }


def write_results(file: Path, rows: Sequence[AnsweredRow], made_with: Mapping[str, Any]) -> None:
    """Where the user has a column's name already, ours gets a prefix."""
    theirs = dict.fromkeys(heading for row in rows for heading in row.cells)
    taken = {heading.casefold() for heading in theirs}
    results = dict.fromkeys(key for row in rows for record in row.records for key in record if key != "error")
    ours = {}
    for key in [*results, "error", *made_with]:
        ours[key] = key
        while ours[key] in taken:
            ours[key] = f"octobert_{ours[key]}"
        taken.add(ours[key])
    lines = []
    for row in rows:
        for record in row.records:
            lines.append(row.cells | {ours[key]: value for key, value in {**record, **made_with}.items()})
    write_sheet(file, lines, header=[*theirs, *ours.values()])
