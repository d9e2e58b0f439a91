"""Tells what kind of source the user gave, and which reader takes it."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .caption_rows import read_caption_rows
from .class_folders import read_class_folders
from .coco_captions import read_coco_captions
from .entries import Entry, Reading
from .mdetr import read_mdetr
from .sheets import WORKBOOK_SUFFIXES

Source = Any  # a path, a Hub id, or a `datasets` Dataset or DatasetDict


def _read_dataset(source: Source, reading: Reading) -> Iterator[Entry]:
    from .dataset_rows import read_dataset  # `datasets` takes seconds to import

    return read_dataset(source, reading)


READERS: dict[str, Callable[[Any, Reading], Iterator[Entry]]] = {
    "jsonl": read_caption_rows,
    "sheet": read_caption_rows,
    "mdetr": read_mdetr,
    "coco": read_coco_captions,
    "classes": read_class_folders,
    "dataset": _read_dataset,
}
_FILES = {
    "jsonl": (".jsonl", ".ndjson"),
    "sheet": (".csv", ".tsv", ".tab", ".txt", *WORKBOOK_SUFFIXES),
    "mdetr": (".json",),
    "dataset": (".parquet",),
    "flickr30k": (".zip",),
}
_FOLDERS = [  # the first that the folder has decides
    ("flickr30k", ("annotations.zip", "Sentences", "annotations/Sentences")),
    ("coco", ("annotations/instances_*.json", "annotations/captions_*.json")),
    ("dataset", ("state.json", "dataset_dict.json", "*.parquet", "*/*.parquet")),
    ("dataset", ("metadata.csv", "metadata.jsonl", "*/metadata.csv", "*/metadata.jsonl")),
    ("flickr30k", ("train.txt",)),
]


def identify(source: Source) -> tuple[str, Source]:
    """Its kind, and the source itself: a Path if it is on this disk."""
    if not isinstance(source, str | os.PathLike):
        return "dataset", source
    path = Path(source)
    if path.is_dir():
        found = (kind for kind, patterns in _FOLDERS for pattern in patterns if any(path.glob(pattern)))
        return next(found, "classes"), path
    kind = next((kind for kind, suffixes in _FILES.items() if path.suffix.lower() in suffixes), None)
    if not path.exists():
        like_an_id = not kind and isinstance(source, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", source)
        if like_an_id and not path.parent.exists():  # else it is a mistyped path, which the Hub need not hear of
            return "dataset", source
        raise FileNotFoundError(f"{path}: no such file or folder")
    if not kind:
        raise ValueError(f"{path}: annotations must be .csv, .tsv, .xlsx, .jsonl, .parquet or MDETR's .json")
    return kind, path
