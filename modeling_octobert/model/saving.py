"""Saves into a folder without spoiling what it holds, and uploads what was saved."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi
from transformers.utils import CONFIG_NAME

_UPLOAD_OPTIONS = ("push_to_hub", "repo_id", "private", "token", "commit_message", "create_pr")
# Whole weights, a shard or the shards' index. The group is the variant, such as ".fp16".
_WEIGHTS = re.compile(r"model(\.\w+)?(?:-\d+-of-\d+)?\.safetensors(?:\.index(\.\w+)?\.json)?")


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
        names = _move_files(Path(aside), folder)
    if upload.pop("push_to_hub", False) and names:
        _upload(folder, names, **upload)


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
        if _variant(earlier.name) in variants and earlier.name not in names:  # it might be loaded in place of ours
            earlier.unlink()
    return names


def _variant(name: str) -> str | None:
    """None for a file that is not of the weights."""
    match = _WEIGHTS.fullmatch(name)
    return (match[1] or match[2] or "") if match else None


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
