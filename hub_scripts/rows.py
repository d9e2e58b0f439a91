"""Reads the user's JSON Lines files of {"image", "text"} rows."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def numbered_lines(file: Path) -> Iterator[tuple[int, str]]:
    """A byte that is not UTF-8 is kept, so that it spoils its own row alone."""
    with file.open(encoding="utf-8-sig", errors="surrogateescape") as lines:
        yield from ((number, line) for number, line in enumerate(lines, 1) if line.strip())


def read_row(line: str, folder: Path) -> dict[str, Any]:
    try:
        line.encode()
        row = json.loads(line)
    except UnicodeEncodeError:
        raise ValueError("not UTF-8 text; save the file as UTF-8") from None
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(
            f"not JSON ({getattr(error, 'msg', 'nested too deeply')}); each row is one object on one line"
        ) from error
    if not isinstance(row, dict):
        raise ValueError(f'a row must be {{"image": ..., "text": ...}}, got {type(row).__name__}')
    if isinstance(row.get("image"), str) and (beside := folder / row["image"]).exists():
        row["image"] = beside
    return row
