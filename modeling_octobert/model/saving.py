"""Saves into a folder without spoiling what it holds, adds the model's code, and uploads what was saved.

With `trust_remote_code`, transformers reads a checkpoint's code from one flat folder. So each checkpoint gets a copy
of this folder's files, and of those of `octobert_core` that they import, and their imports are pointed at the copies.
Three rules follow from that.

- Neither folder has subfolders, and no file name occurs in both.
- This folder imports from the core only as `from octobert_core.NAME import ...`, at the top of a file.
- The files need nothing but torch, transformers and what those bring, and Pillow.

The package adds the fast back end and the upgrades of old formats in its `__init__.py`.
"""

import inspect
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi
from transformers.dynamic_module_utils import get_relative_import_files
from transformers.utils import CONFIG_NAME

_UPLOAD_OPTIONS = ("push_to_hub", "repo_id", "private", "token", "commit_message", "create_pr")
# Whole weights, a shard or the shards' index. The group is the variant, such as ".fp16".
_WEIGHTS = re.compile(r"model(\.\w+)?(?:-\d+-of-\d+)?\.safetensors(?:\.index(\.\w+)?\.json)?")
_CORE_IMPORT = re.compile(r"^from octobert_core\.(\w+) import", re.MULTILINE)


@contextmanager
def saving_into(folder: str | os.PathLike[str], options: dict[str, Any]) -> Iterator[Path]:
    """Yield an empty folder, whose files move into `folder` if the block succeeds.

    `options` are those of `save_pretrained`. The ones for an upload are taken out of it, and carried out here.
    """
    upload = {name: options.pop(name) for name in _UPLOAD_OPTIONS if name in options}
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".saving-") as aside:
        yield Path(aside)
        if any(Path(aside).glob("*.py")):  # In a run of several processes, only the first one writes.
            _write_code(Path(aside))
        names = _move_files(Path(aside), folder)
    if upload.pop("push_to_hub", False) and names:
        _upload(folder, names, **upload)


def _write_code(folder: Path) -> None:
    """Lets a checkpoint run with `trust_remote_code` where the package is not installed."""
    # The pipeline imports all the rest. Naming it here also makes transformers fetch it with a checkpoint's other code,
    # so that a model that was loaded with `trust_remote_code` can be saved whole.
    from .pipeline import GroundedFillMaskPipeline

    from_core: set[str] = set()
    for file in _with_imports(inspect.getfile(GroundedFillMaskPipeline)):
        code = file.read_text(encoding="utf-8")
        from_core.update(_CORE_IMPORT.findall(code))
        (folder / file.name).write_text(_CORE_IMPORT.sub(r"from .\1 import", code), encoding="utf-8")
    for name in from_core:
        for file in _with_imports(str(import_module(f"octobert_core.{name}").__file__)):
            shutil.copyfile(file, folder / file.name)


def _with_imports(file: str) -> set[Path]:
    return {Path(name) for name in [file, *get_relative_import_files(file)]}


def _move_files(aside: Path, folder: Path) -> list[str]:
    """The weights go first, since theirs is the move that a system may refuse, and the config goes last."""
    files = sorted(file.relative_to(aside) for file in aside.rglob("*") if file.is_file())
    files.sort(key=lambda file: (file.suffix != ".safetensors", file.name == CONFIG_NAME))
    for file in files:
        (folder / file).parent.mkdir(exist_ok=True)
        (aside / file).replace(folder / file)
    names = [file.as_posix() for file in files]
    variants = {_variant(name) for name in names} - {None}
    for earlier in list(folder.iterdir()):
        if _variant(earlier.name) in variants and earlier.name not in names:  # It might be loaded in place of ours.
            earlier.unlink()
    return names


def _variant(name: str) -> str | None:
    """The variant in a weights file's name, or "" for the usual one. It is None for any other file."""
    match = _WEIGHTS.fullmatch(name)
    if match is None:
        return None
    return match[1] or match[2] or ""


def _upload(
    folder: Path,
    names: list[str],
    repo_id: str | None = None,
    private: bool | None = None,
    token: str | bool | None = None,
    **commit: Any,
) -> None:
    """Only these files, since the folder may hold others of the user's."""
    api = HfApi(token=token)
    repo = api.create_repo(repo_id or folder.resolve().name, private=private, exist_ok=True).repo_id
    api.upload_folder(repo_id=repo, folder_path=folder, allow_patterns=names, **commit)
