"""A run's output folder: whose it is, which checkpoints in it are whole, and the final model."""

import json
import logging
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
_OF_THE_MACHINE = ("device", "bf16", "torch", "transformers", "pillow")  # an unfinished run may go on with others
_EARLIER_MACHINES = "earlier_machines"

logger = logging.getLogger(__name__)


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
        conflict = self._conflict(settings)
        if conflict and not overwrite:
            raise FileExistsError(f"{conflict}; choose another --output_dir, or pass --overwrite to replace it")
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise FileExistsError(f"{self.path}: another run is writing here right now") from None
        # An unfinished run resumes even with --overwrite, since a scheduler repeats a command as it was.
        afresh = overwrite and (conflict or (self.path / CONFIG_NAME).exists())
        whole = [] if afresh else [path for path in self._checkpoints() if _is_whole(path)]
        for checkpoint in set(self._checkpoints()) - set(whole):
            shutil.rmtree(checkpoint)
        if afresh:  # so that the last run's model is not taken for this one's
            (self.path / CONFIG_NAME).unlink(missing_ok=True)
        if whole:
            settings |= self._earlier_machines(settings)
        _write_json(self.path / _RUN, settings)
        return str(whole[-1]) if whole else None

    def release(self) -> None:
        self._lock.release()

    def publish(self, save: Callable[[Path], None]) -> None:
        """Put the final model at the top. config.json comes last, so a folder that has it has everything."""
        aside = self.path / _ASIDE
        shutil.rmtree(aside, ignore_errors=True)
        save(aside)
        for file in sorted(aside.iterdir(), key=lambda file: file.name == CONFIG_NAME):
            for part in file.iterdir() if file.is_dir() else [file]:
                _flush(part)
            shutil.rmtree(self.path / file.name, ignore_errors=True)  # a folder cannot replace another
            file.replace(self.path / file.name)
        aside.rmdir()

    def _checkpoints(self) -> list[Path]:
        steps = {path: path.name.removeprefix("checkpoint-") for path in self.path.glob("checkpoint-*")}
        return sorted((path for path, step in steps.items() if step.isdecimal()), key=lambda path: int(steps[path]))

    def _earlier_machines(self, settings: dict[str, Any]) -> dict[str, Any]:
        """What run.json keeps of the machines that the run has left."""
        stored = json.loads((self.path / _RUN).read_bytes())
        earlier = stored.get(_EARLIER_MACHINES, [])
        last = {key: stored[key] for key in _OF_THE_MACHINE if key in stored and key in settings}
        changes = [f"{key} {settings[key]} in place of {last[key]}" for key in last if last[key] != settings[key]]
        if changes:
            logger.warning("The run goes on with %s", ", and ".join(changes))
            earlier.append(last)
        return {_EARLIER_MACHINES: earlier} if earlier else {}

    def _conflict(self, settings: dict[str, Any]) -> str | None:
        """What the folder holds that this run would destroy."""
        if not (self.path / _RUN).exists():
            foreign = any(file.name not in (_LOCK, _ASIDE + _RUN) for file in self.path.iterdir())
            return f"{self.path}: is not empty, and is no run of ours" if foreign else None
        if not self._checkpoints() and not (self.path / CONFIG_NAME).exists():
            return None  # a run that failed at its start
        try:
            stored = json.loads((self.path / _RUN).read_bytes())
        except ValueError:
            return f"{self.path / _RUN}: is damaged"
        # Only stored keys count, so that a release with a new setting still resumes an older run.
        free = () if (self.path / CONFIG_NAME).exists() else _OF_THE_MACHINE
        for key in stored:
            if key in settings and key not in free and stored[key] != settings[key]:
                return f"{self.path}: holds another run, whose {key} is {stored[key]}, not {settings[key]}"
        return None
