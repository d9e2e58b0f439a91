"""The files of an export. Each graph is one of these parts:

- `photo` turns `pixel_values`, normalised by the manifest's `mean` and `std`, into `region_states` and `region_boxes`.
- `naming` (for `compact`) and `look` (for taught words) turn the same into `siglip_patches` and `look_patches`.
- `owl_text` and `siglip_text` (for `compact`) turn the `text_ids` of an unlisted word or phrase into a `vector`.
- `caption` turns `input_ids` and those outputs into the fields of a `Reading`.

A manifest that lacks `thresholds`, or whose `box_rule` lacks `max_iou` and `plural_factor`, takes the defaults.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

FORMAT_VERSION = 2
MANIFEST = "octobert_export.json"
TOKENIZER = "tokenizer.json"
WORD_LIST = "word_list.safetensors"
PRECISIONS = ("float32", "int8")


def is_export(source: str | os.PathLike[str]) -> bool:
    return Path(source, MANIFEST).is_file()


def graph_name(part: str, precision: str) -> str:
    """Its weights lie beside it, under the same name and ".data"."""
    return f"{part}.{precision}.onnx"


def text_part(tower: str) -> str:
    return f"{tower}_text"


def tokenizer_name(tower: str) -> str:
    return f"{tower}_{TOKENIZER}"


def write_manifest(folder: Path, settings: Mapping[str, object]) -> None:
    """It is written last, and holds the size of every other file, so that a broken copy is noticed."""
    sizes = {file.name: file.stat().st_size for file in sorted(folder.iterdir())}
    manifest = {"format_version": FORMAT_VERSION, **settings, "files": sizes}
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")


class ExportFolder:
    """Gives the manifest's settings by name, and the files once they have been checked."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        if not is_export(path):
            raise FileNotFoundError(f"{path}: has no {MANIFEST}; give a folder that `octobert export` wrote")
        file = self.path / MANIFEST
        try:
            self._settings = json.loads(file.read_bytes())
            is_too_new = self._settings["format_version"] > FORMAT_VERSION
        except (ValueError, TypeError, KeyError) as error:
            raise ValueError(f"{file}: is cut short or damaged; copy the export again") from error
        if is_too_new:
            raise ValueError(
                f"{file}: has format {self['format_version']}, and this release reads up to {FORMAT_VERSION}; "
                "upgrade octobert"
            )

    def __getitem__(self, setting: str) -> Any:
        if setting not in self._settings:
            raise ValueError(f'{self.path / MANIFEST}: has no "{setting}"; copy the export again')
        return self._settings[setting]

    def get(self, setting: str, default: object) -> Any:
        """For a setting that not every export has."""
        return self._settings.get(setting, default)

    def has(self, name: str) -> bool:
        """Whether the export was written with this file."""
        return name in self["files"]

    def file(self, name: str) -> str:
        file = self.path / name
        if not file.is_file():
            raise FileNotFoundError(f"{file}: is missing; copy the export again")
        if file.stat().st_size != self["files"].get(name):
            raise ValueError(f"{file}: is cut short, or of another export; copy the export again")
        return str(file)

    def word_list(self) -> dict[str, np.ndarray]:
        file = self.file(WORD_LIST)
        try:
            return load_file(file)
        except SafetensorError as error:
            raise ValueError(f"{file}: is damaged ({error}); copy the export again") from error
