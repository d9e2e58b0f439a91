"""Reads the user's JSON Lines files of {"image", "text"} rows."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from dataset_builder.text_files import json_row, numbered_lines

__all__ = ["in_batches", "numbered_lines", "read_row"]


def read_row(line: str, folder: Path) -> dict[str, Any]:
    from dataset_builder.photo_files import as_typed

    row = json_row(line)
    if isinstance(row.get("image"), str):
        row["image"] = as_typed(row["image"], folder, Path()) or row["image"]
    return row


def in_batches(lines: Iterable[tuple[int, str]], size: int) -> Iterator[list[tuple[int, str]]]:
    """If reading fails, the lines before the fault still come."""
    batch = []
    try:
        for line in lines:
            batch.append(line)
            if len(batch) == size:
                yield batch
                batch = []
    except (ValueError, OSError):
        yield from filter(None, [batch])
        raise
    yield from filter(None, [batch])
