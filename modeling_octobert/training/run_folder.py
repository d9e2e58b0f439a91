"""A run's output folder: whose it is, which checkpoints in it are whole, and the final model."""

import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from transformers.utils import CONFIG_NAME

FORMAT_VERSION = 1
_RUN = "run.json"
_LOCK = ".run.lock"
_WHOLE = "whole.json"  # written last, with each file's size
_ASIDE = ".aside"


def _flush(file: Path) -> None:
    with file.open("rb+") as stream:
        os.fsync(stream.fileno())


def _write_json(file: Path, content: Any) -> None:
    aside = file.with_name(_ASIDE + file.name)
    aside.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
    _flush(aside)
    aside.replace(file)


def mark_whole(checkpoint: Path) -> None:
    files = sorted(file for file in checkpoint.iterdir() if file.name != _WHOLE)
    for file in files:
        _flush(file)
    _write_json(checkpoint / _WHOLE, {file.name: file.stat().st_size for file in files})


def _is_whole(checkpoint: Path) -> bool:
    try:
        sizes = json.loads((checkpoint / _WHOLE).read_bytes())
        return all((checkpoint / name).stat().st_size == size for name, size in sizes.items())
    except (FileNotFoundError, ValueError):
        return False


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = FileLock(path / _LOCK)  # the system frees it when its process dies

    def claim(self, settings: dict[str, Any], overwrite: bool) -> str | None:
        """Take the folder for the run with these settings, and return the checkpoint to resume from, if any."""
        settings = json.loads(json.dumps({"format_version": FORMAT_VERSION, **settings}))
        self.path.mkdir(parents=True, exist_ok=True)
        if not overwrite:
            self._check_owner(settings)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise FileExistsError(f"{self.path}: another run is writing here right now") from None
        checkpoints = [path for path in self.path.glob("checkpoint-*") if path.name.partition("-")[2].isdigit()]
        whole = [] if overwrite else [path for path in checkpoints if _is_whole(path)]
        for checkpoint in set(checkpoints) - set(whole):
            shutil.rmtree(checkpoint)
        if overwrite:  # so that the last run's model is not taken for this one's
            (self.path / CONFIG_NAME).unlink(missing_ok=True)
        _write_json(self.path / _RUN, settings)
        return str(max(whole, key=lambda path: int(path.name.partition("-")[2]))) if whole else None

    def release(self) -> None:
        self._lock.release()

    def publish(self, save: Callable[[Path], None]) -> None:
        """Put the final model at the top. config.json comes last, so a folder that has it has everything."""
        aside = self.path / _ASIDE
        shutil.rmtree(aside, ignore_errors=True)
        save(aside)
        for file in sorted(aside.iterdir(), key=lambda file: file.name == CONFIG_NAME):
            _flush(file)
            file.replace(self.path / file.name)
        aside.rmdir()

    def _check_owner(self, settings: dict[str, Any]) -> None:
        advice = "choose another --output_dir, or pass --overwrite to replace it"
        if (self.path / _RUN).exists():
            try:
                stored = json.loads((self.path / _RUN).read_bytes())
            except ValueError as error:
                raise ValueError(f"{self.path / _RUN}: damaged; {advice}") from error
            # Only stored keys count, so that a release with a new setting still resumes an older run.
            if changed := [key for key in stored if key in settings and stored[key] != settings[key]]:
                key = changed[0]
                raise FileExistsError(
                    f"{self.path}: holds another run, whose {key} is {stored[key]}, not {settings[key]}; {advice}"
                )
        elif any(file.name not in (_LOCK, _ASIDE + _RUN) for file in self.path.iterdir()):
            raise FileExistsError(f"{self.path}: is not empty, and is no run of ours; {advice}")
