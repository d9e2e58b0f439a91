"""Keeps a long command's answers on disk as they come, so that the same command can go on after it was stopped."""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from dataset_builder.file_errors import writing
from hub_scripts.row_sharing import Answer

FORMAT_VERSION = 1


def unfinished(output: Path, suffix: str) -> Path:
    """The file that stands beside `output` until that is written."""
    return output.with_name(f"{output.stem}.unfinished{suffix}")


class KeptAnswers:
    """An answer is used again only for the same settings, the same row and an unchanged photo."""

    def __init__(self, output: Path, settings: Mapping[str, Any], answer: Answer) -> None:
        self.file = unfinished(output, ".jsonl")
        self.settings = settings
        self._answer = answer
        self._earlier = _read(self.file)

    def answer(self, rows: list[Any]) -> list[Any]:
        keys = [self._key(row) for row in rows]
        new = {key: row for key, row in zip(keys, rows, strict=True) if key not in self._earlier}
        results = dict(zip(new, self._answer(list(new.values())), strict=True)) if new else {}
        self._append({key: result for key, result in results.items() if not isinstance(result, Exception)})
        return [results[key] if key in results else self._earlier[key] for key in keys]

    def _key(self, row: Mapping[str, Any]) -> str:
        photo = None
        if isinstance(row.get("image"), Path):
            with suppress(OSError):
                status = row["image"].stat()
                photo = [os.path.abspath(row["image"]), status.st_size, status.st_mtime_ns]
        content = json.dumps([self.settings, row, photo], default=str)
        return hashlib.sha256(content.encode()).hexdigest()

    def _append(self, results: Mapping[str, Any]) -> None:
        if not results:
            return
        with writing(self.file), self.file.open("a", encoding="utf-8") as stream:
            # The line break comes first, since a killed process may have left half a line.
            stream.write("\n" + json.dumps({"format_version": FORMAT_VERSION, "answers": results}))


def _read(file: Path) -> dict[str, Any]:
    answers: dict[str, Any] = {}
    for line in file.read_bytes().splitlines() if file.exists() else []:
        with suppress(ValueError, KeyError, TypeError):  # the rows of a cut line are answered again
            batch = json.loads(line)
            if batch["format_version"] == FORMAT_VERSION:
                answers |= batch["answers"]
    return answers
