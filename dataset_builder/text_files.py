"""Reads users' JSON, JSON Lines and lists, within bounds."""

import json
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .faults import brief

MAX_TEXT_BYTES = 10_000_000  # of a row, a list, or one photo's annotation file

NOT_UTF8 = "not UTF-8 text; save the file as UTF-8"


@contextmanager
def naming(file: Path | zipfile.Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{file}: no such file") from error
    except ValueError as error:
        raise ValueError(f"{file}: {NOT_UTF8 if isinstance(error, UnicodeDecodeError) else error}") from error


def read_small(file: Path | zipfile.Path) -> bytes:
    with file.open("rb") as stream:
        content: bytes = stream.read(MAX_TEXT_BYTES + 1)
    if len(content) > MAX_TEXT_BYTES:
        raise ValueError(f"is larger than the limit of {MAX_TEXT_BYTES // 10**6} MB")
    return content


def list_rows(file: Path) -> list[tuple[int, str]]:
    """The numbered lines of a typed list or a spreadsheet's column, without comments and empty cells around them."""
    with naming(file):
        lines = read_small(file).decode("utf-8-sig").splitlines()
    rows = (line.partition("#")[0].strip().strip(",;\"' \t") for line in lines)
    return [(number, row) for number, row in enumerate(rows, 1) if row]


def numbered_lines(file: Path) -> Iterator[tuple[int, str]]:
    """A byte that is not UTF-8 is kept, so that it spoils its own row alone."""
    with naming(file), file.open(encoding="utf-8-sig", errors="surrogateescape") as stream:
        for number, line in enumerate(iter(lambda: stream.readline(MAX_TEXT_BYTES + 1), ""), 1):
            if len(line) > MAX_TEXT_BYTES:
                raise ValueError(f"line {number} is longer than the limit of {MAX_TEXT_BYTES // 10**6} MB")
            if "\0" in line and number == 1:  # UTF-16, in which every row would fail
                raise ValueError(NOT_UTF8)
            if line.strip():
                yield number, line


def json_row(line: str) -> dict[str, Any]:
    try:
        line.encode()
        row = json.loads(line.strip().removesuffix(","), object_pairs_hook=_distinct_keys)
    except UnicodeEncodeError:
        raise ValueError(NOT_UTF8) from None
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
