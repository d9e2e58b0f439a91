"""Reads users' JSON, JSON Lines and lists, within bounds."""

import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .faults import brief
from .file_errors import NOT_UTF8, reading
from .limits import MAX_TEXT_BYTES

_MAX_SKIPPED = 100  # times the limit, of one line; then the file is given up

Line = tuple[int, str]  # after its number


def read_small(file: Path | zipfile.Path) -> bytes:
    with file.open("rb") as stream:
        content: bytes = stream.read(MAX_TEXT_BYTES + 1)
    if len(content) > MAX_TEXT_BYTES:
        raise ValueError(f"is larger than the limit of {MAX_TEXT_BYTES // 10**6} MB")
    return content


def list_rows(file: Path) -> list[tuple[int, str]]:
    """The numbered lines of a typed list or a spreadsheet's column, without comments and empty cells around them."""
    with reading(file):
        lines = read_small(file).decode("utf-8-sig").splitlines()
    rows = (line.partition("#")[0].strip().strip(",;\"' \t") for line in lines)
    return [(number, row) for number, row in enumerate(rows, 1) if row]


def read_lines(file: Path) -> Iterator[Line]:
    """A line that is too long or not UTF-8 still comes, and `checked_line` refuses it, so that it spoils no other."""
    with reading(file), file.open("rb") as raw:
        stream = io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)), errors="surrogateescape")
        for number, line in enumerate(iter(lambda: stream.readline(MAX_TEXT_BYTES + 1), ""), 1):
            rest = line
            for _ in range(_MAX_SKIPPED):
                if len(rest) <= MAX_TEXT_BYTES or rest.endswith("\n"):
                    break
                rest = stream.readline(MAX_TEXT_BYTES + 1)
            else:
                raise ValueError(f"line {number} has no end")
            yield number, line


def checked_line(line: str) -> str:
    if len(line) > MAX_TEXT_BYTES:
        raise ValueError(f"is longer than the limit of {MAX_TEXT_BYTES // 10**6} MB")
    if not line.isascii() and re.search("[\ud800-\udfff]", line):
        raise ValueError(NOT_UTF8)
    return line


def json_row(line: str) -> dict[str, Any]:
    try:
        row = json.loads(checked_line(line).strip().removesuffix(","), object_pairs_hook=_distinct_keys)
    except RecursionError:
        raise ValueError("not JSON (nested too deeply)") from None
    except json.JSONDecodeError as error:
        remedy = "each row is one object on one line, with straight double quotes"
        if "escape" in error.msg:
            remedy = "write paths with / or \\\\"
        raise ValueError(f"not JSON ({error.msg.removesuffix(' at')} at column {error.colno}); {remedy}") from error
    if not isinstance(row, dict):
        raise ValueError(f'a row must be {{"image": ..., "text": ...}}, got {type(row).__name__}')
    return row


def _distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError(f"the key {brief(Counter(key for key, _ in pairs).most_common(1)[0][0])} is there twice")
    return found
