"""Reads the user's JSON Lines files of {"image", "text"} rows."""

from pathlib import Path
from typing import Any

from dataset_builder.text_files import json_row, numbered_lines

__all__ = ["numbered_lines", "read_row"]


def read_row(line: str, folder: Path) -> dict[str, Any]:
    from dataset_builder.photo_files import as_typed

    row = json_row(line)
    if isinstance(row.get("image"), str):
        row["image"] = as_typed(row["image"], folder, Path()) or row["image"]
    return row
