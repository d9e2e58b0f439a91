"""Prepared folders: Parquet files that plain `load_dataset` opens, and a manifest of how they were made."""

import glob
import hashlib
import json
import os
from pathlib import Path
from typing import Any

import datasets
import pyarrow.parquet
import yaml
from huggingface_hub import DatasetCard

from .faults import brief
from .file_errors import reading, writing

FORMAT_VERSION = 1
MANIFEST = "octobert_data.json"

_AGAIN = "copy it again, or prepare the data again"


def read_manifest(folder: str | os.PathLike[str]) -> dict[str, Any]:
    file = Path(folder, MANIFEST)
    if not file.is_file():
        raise FileNotFoundError(f"{folder}: not a prepared folder (no {MANIFEST}); make one with `octobert prepare`")
    try:
        manifest: dict[str, Any] = json.loads(file.read_bytes())
        version = manifest["format_version"]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{file}: damaged; {_AGAIN}") from error
    if version != FORMAT_VERSION:
        raise ValueError(
            f"{file}: has format {brief(version)}, and this release reads {FORMAT_VERSION}; upgrade octobert"
        )
    lost = [key for key in ("fingerprint", "seed", "seen", "held_out", "counts") if key not in manifest]
    if lost:
        raise ValueError(f"{file}: has no {lost[0]!r}; {_AGAIN}")
    return manifest


def data_identity(manifest: dict[str, Any]) -> dict[str, Any]:
    """What a model or a results folder records of its data."""
    return {key: manifest[key] for key in ("fingerprint", "seed", "held_out")}


def read_card(folder: Path) -> tuple[DatasetCard, dict[tuple[str, str], dict[str, str]]]:
    """The card, and the entry in its header of each config and split."""
    file = folder / "README.md"
    with reading(file):
        text = file.read_text(encoding="utf-8-sig")
        try:
            card = DatasetCard(text)
            configs = card.data["configs"]
            splits = {(c["config_name"], split["split"]): split for c in configs for split in c["data_files"]}
            paths = [Path(split["path"]) for split in splits.values()]
        except (KeyError, TypeError, ValueError, yaml.YAMLError) as error:
            raise ValueError(f"its header no longer lists the data files; {_AGAIN}") from error
        outside = [path for path in paths if path.anchor or ".." in path.parts]
        if outside:
            raise ValueError(f"lists {outside[0]}, which is outside the folder")
    return card, splits


def open_parquet(file: Path) -> pyarrow.parquet.ParquetFile:
    """A file that is cut has lost its footer, which is all that this reads."""
    try:
        return pyarrow.parquet.ParquetFile(file)
    except (pyarrow.ArrowException, OSError) as error:
        raise ValueError(f"{file}: {'damaged' if file.exists() else 'no such file'}; {_AGAIN}") from error


def load_split(folder: str | os.PathLike[str], split: str, config: str = "gova") -> datasets.Dataset | None:
    """A split with its photos as undecoded bytes, or None if the split is empty."""
    if not read_manifest(folder)["counts"][config][split]["photos"]:
        return None
    _, entries = read_card(Path(folder))
    if (config, split) not in entries:
        raise ValueError(f"{Path(folder, 'README.md')}: its header no longer lists {config}/{split}; {_AGAIN}")
    for (its_config, _), entry in entries.items():  # a broken copy is found now, not when its other splits are needed
        if its_config == config:
            open_parquet(Path(folder, entry["path"])).close()
    file = Path(folder, entries[config, split]["path"])
    cache = datasets.config.HF_DATASETS_CACHE
    try:
        with writing(cache, cache):
            rows = datasets.Dataset.from_parquet(glob.escape(str(file.resolve())))  # `datasets` takes it as a pattern
    except (datasets.exceptions.DatasetGenerationError, pyarrow.ArrowInvalid) as error:
        raise ValueError(f"{file}: damaged; {_AGAIN}") from error
    return rows.cast_column("image", datasets.Image(decode=False))


def digest(file: Path) -> str:
    """The end of a Parquet file's name."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]
