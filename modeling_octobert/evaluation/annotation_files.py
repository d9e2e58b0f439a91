"""Finds and opens the files of a benchmark that is given as one file, or as a folder of them."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from dataset_builder.file_errors import reading
from dataset_builder.limits import MAX_JSON_BYTES

_HEAD_BYTES = 2**16


def files_with(data: Path, suffixes: Collection[str], key: str) -> list[Path]:
    """The file itself, or those in the folder, if their beginning has a JSON key that starts with `key`."""
    files = sorted(data.iterdir()) if data.is_dir() else [data]
    files = [file for file in files if file.suffix.lower() in suffixes and not file.name.startswith(".")]
    return [file for file in files if file.is_file() and f'"{key}' in _head(file)]


def _head(file: Path) -> str:
    with reading(file), file.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
    return head.decode(json.detect_encoding(head), errors="replace").lower()


def read_json(file: Path) -> Any:
    with reading(file):
        if file.stat().st_size > MAX_JSON_BYTES:
            raise ValueError(f"is larger than the limit of {MAX_JSON_BYTES // 10**9} GB")
        try:
            return json.loads(file.read_bytes())
        except (json.JSONDecodeError, RecursionError) as error:
            raise ValueError(f"not JSON ({error})") from error
