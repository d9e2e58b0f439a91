"""Gathers the captions of annotation files into photos, and the photos into splits."""

import hashlib
import logging
import random
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain, count
from pathlib import Path

from .entries import Entry
from .faults import Faults
from .jsonl import read_jsonl
from .mdetr import read_mdetr
from .photo_files import PhotoFile, PhotoFinder
from .records import AnnotatedCaption, AnnotatedPhoto

FORMATS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "mdetr"}
TEST_SHARE = 0.2  # of the photos, where nothing states a split

logger = logging.getLogger(__name__)


def read_annotations(
    files: Mapping[str | None, Path], images: Path | None = None, seed: int = 0, skip_faulty: bool = False
) -> dict[str, list[AnnotatedPhoto]]:
    """Train, validation and test. `files` has each file under its split, or under None if its rows decide."""
    finder, faults = PhotoFinder(images), Faults()
    entries: dict[PhotoFile, list[Entry]] = defaultdict(list)
    stated: dict[PhotoFile, tuple[str, str]] = {}  # a split, and the place that gives it
    for file_split, file in files.items():
        if not (kind := FORMATS.get(file.suffix.lower())):
            raise ValueError(f"{file}: annotations must be .jsonl (our format) or .json (MDETR's)")
        default = file_split or ("train" if len(files) > 1 else None)
        for entry in (read_jsonl if kind == "jsonl" else read_mdetr)(file, finder, faults):
            with faults.at(entry.place):
                if file_split and entry.split not in (None, file_split):
                    raise ValueError(f"its split is {entry.split}, but the file was given as {file_split}")
                if split := entry.split or default:
                    first, where = stated.setdefault(entry.photo, (split, entry.place))
                    if split != first:
                        raise ValueError(f"puts {entry.photo.path.name} in {split}, but {where} puts it in {first}")
                entries[entry.photo].append(entry)
    faults.report(skip_faulty)
    if not entries:
        raise ValueError(f"{' and '.join(map(str, files.values()))}: no caption of a photo to prepare")

    ordered = sorted(entries)
    _note_copies(photo.path for photo in ordered)
    split_of = {photo: split for photo, (split, _) in stated.items()}
    if not stated and len(ordered) > 1:
        drawn = random.Random(f"{seed}/test").sample(ordered, max(1, round(TEST_SHARE * len(ordered))))
        split_of = dict.fromkeys(drawn, "test")
    splits: dict[str, list[AnnotatedPhoto]] = {"train": [], "validation": [], "test": []}
    for photo, photo_id in zip(ordered, _ids(photo.path.stem for photo in ordered), strict=True):
        captions = [
            AnnotatedCaption(number, entry.text, entry.phrases) for number, entry in enumerate(entries[photo], 1)
        ]
        splits[split_of.get(photo, "train")].append(AnnotatedPhoto(photo_id, *photo.size, captions, str(photo.path)))
    return splits


def _ids(stems: Iterable[str]) -> list[str]:
    """Files of one name in several folders become "cat", "cat-2" and so on. An id never holds a folder."""
    ids: dict[str, None] = {}
    suffixes: dict[str, count[int]] = defaultdict(lambda: count(2))
    for stem in stems:
        names = chain([stem], (f"{stem}-{number}" for number in suffixes[stem]))
        ids[next(name for name in names if name not in ids)] = None
    return list(ids)


def _note_copies(files: Iterable[Path]) -> None:
    first: dict[bytes, Path] = {}
    for file in files:
        with file.open("rb") as stream:
            original = first.setdefault(hashlib.file_digest(stream, "sha256").digest(), file)
        if original != file:
            logger.warning("%s is a copy of %s, so one photo may be both trained and tested on", file, original)
