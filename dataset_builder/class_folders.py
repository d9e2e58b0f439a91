"""Reads photos that lie in a folder for each class: CLASS/*.jpg, or SPLIT/CLASS/*.jpg."""

from collections.abc import Iterator
from pathlib import Path

from .entries import SPLITS, Entry, Reading, class_caption
from .photo_files import check_photo, photos_below


def read_class_folders(folder: Path, reading: Reading) -> Iterator[Entry]:
    children = _folders(folder)
    by_split = bool(children) and all(child.name.lower() in SPLITS for child in children)  # "train" is a class too
    places = [(SPLITS[child.name.lower()], child) for child in children] if by_split else [(None, folder)]
    classes = [(split, kind, photos_below(kind)) for split, place in places for kind in _folders(place)]
    classes = [(split, kind, files) for split, kind, files in classes if files]
    if len({kind.name for _, kind, _ in classes}) < 2:
        raise ValueError(
            f"{folder}: is not a COCO folder, Flickr30K Entities (no train.txt) or a saved dataset, and has no folders "
            "of photos for two or more classes; for captions of your own, give their .csv, .xlsx or .jsonl file"
        )
    for split, kind, files in classes:
        with reading.faults.at(str(kind)):
            text, phrases = class_caption(kind.name, reading.template)
            for file in files:
                with reading.faults.at():
                    yield Entry(str(file), check_photo(file.absolute()), text, phrases, split)


def _folders(folder: Path) -> list[Path]:
    return sorted(child for child in folder.iterdir() if child.is_dir() and not child.name.startswith((".", "__")))
