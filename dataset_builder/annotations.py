"""Gathers the captions of any sources into photos, and the photos into splits."""

import hashlib
import logging
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, count
from pathlib import Path

from .entries import TEMPLATE, Entry, Reading, whole_caption
from .faults import Faults
from .photo_files import PhotoFile, PhotoFinder
from .records import CLASS_NAME, WORDS_ALONE, AnnotatedCaption, AnnotatedPhoto, AnnotatedPhrase
from .sources import READERS, Source, identify

TEST_SHARE = 0.2  # of the photos, where nothing states a split

_SPLIT_ORDER = ("train", "validation", "test")

logger = logging.getLogger(__name__)


def read_annotations(
    sources: Mapping[str | None, Source],
    images: Path | None = None,
    seed: int = 0,
    skip_faulty: bool = False,
    *,
    template: str = TEMPLATE,
    dataset_config: str | None = None,
    scratch: Path = Path(),
) -> dict[str, list[AnnotatedPhoto]]:
    """Train, validation and test. `sources` has each under its split, or under None if its rows decide.

    The photos that a dataset holds as bytes are written below `scratch`.
    """
    if template.count("{}") != 1:
        raise ValueError(f"the template needs one {{}} for the name of the class, as in {TEMPLATE!r}")
    reading = Reading(PhotoFinder(images), Faults(), template, dataset_config, scratch)
    entries, split_of = _gather(sources, reading)
    reading.faults.report(skip_faulty)
    if not entries:
        names = (str(source) if isinstance(source, str | Path) else "the dataset" for source in sources.values())
        raise ValueError(f"{' and '.join(names)}: no caption of a photo to prepare")

    _join_copies(entries, split_of)
    ordered = sorted(entries)
    split_of = split_of or dict.fromkeys(_draw_test(entries, seed), "test")
    boxed = any(phrase.boxes for found in entries.values() for entry in found for phrase in entry.phrases)
    splits: dict[str, list[AnnotatedPhoto]] = {split: [] for split in _SPLIT_ORDER}
    for photo, photo_id in zip(ordered, _ids(photo.path.stem for photo in ordered), strict=True):
        captions = [
            AnnotatedCaption(number, entry.text, entry.phrases if boxed else _for_words_alone(entry))
            for number, entry in enumerate(entries[photo], 1)
        ]
        splits[split_of.get(photo, "train")].append(AnnotatedPhoto(photo_id, *photo.size, captions, str(photo.path)))
    return splits


def _gather(
    sources: Mapping[str | None, Source], reading: Reading
) -> tuple[dict[PhotoFile, list[Entry]], dict[PhotoFile, str]]:
    """Each photo's captions, and its split if one is stated."""
    entries: dict[PhotoFile, list[Entry]] = defaultdict(list)
    stated: dict[PhotoFile, tuple[str, str]] = {}  # a split, and the place that gives it
    for source_split, given in sources.items():
        kind, source = identify(given)
        if kind not in READERS:
            raise ValueError(f"{source}: Flickr30K Entities has its own splits, so it cannot be one of another source")
        default = source_split or ("train" if len(sources) > 1 else None)
        for entry in READERS[kind](source, reading):
            with reading.faults.at(entry.place):
                if source_split and entry.split not in (None, source_split):
                    raise ValueError(f"its split is {entry.split}, but the file was given as {source_split}")
                split = entry.split or default
                if split:
                    first, where = stated.setdefault(entry.photo, (split, entry.place))
                    if split != first:
                        raise ValueError(f"puts {entry.photo.path.name} in {split}, but {where} puts it in {first}")
                entries[entry.photo].append(entry)
    for photo, fault in reading.photos.contested():
        reading.faults.extend(f"{entry.place}: {fault}" for entry in entries.pop(photo, []))
    return entries, {photo: split for photo, (split, _) in stated.items()}


def _draw_test(entries: Mapping[PhotoFile, list[Entry]], seed: int) -> Iterator[PhotoFile]:
    """From each class apart, so that every class of two photos or more is both trained and tested."""
    classes = defaultdict(list)
    for photo in sorted(entries):
        first = entries[photo][0]
        classes[first.text if any(CLASS_NAME in phrase.types for phrase in first.phrases) else None].append(photo)
    draw = random.Random(f"{seed}/test")
    for photos in classes.values():
        if len(photos) > 1:
            yield from draw.sample(photos, max(1, round(TEST_SHARE * len(photos))))


def _for_words_alone(entry: Entry) -> list[AnnotatedPhrase]:
    """Where no caption has a box, `[]` cannot mean that a phrase names nothing visible."""
    marked = [replace(phrase, types=phrase.types or [WORDS_ALONE]) for phrase in entry.phrases]
    return marked or whole_caption(entry.text)[1]


def _ids(stems: Iterable[str]) -> list[str]:
    """Files of one name in several folders become "cat", "cat-2" and so on. An id never holds a folder."""
    ids: dict[str, None] = {}
    suffixes: dict[str, count[int]] = defaultdict(lambda: count(2))
    for stem in stems:
        names = chain([stem], (f"{stem}-{number}" for number in suffixes[stem]))
        ids[next(name for name in names if name not in ids)] = None
    return list(ids)


def _join_copies(entries: dict[PhotoFile, list[Entry]], split_of: dict[PhotoFile, str]) -> None:
    """Files with the same bytes become one photo, in the last of their splits: no tested photo is trained on."""
    originals: dict[bytes, PhotoFile] = {}
    for photo in sorted(entries):
        with photo.path.open("rb") as stream:
            original = originals.setdefault(hashlib.file_digest(stream, "sha256").digest(), photo)
        if original == photo:
            continue
        known = [(entry.text, entry.phrases) for entry in entries[original]]
        entries[original] += [entry for entry in entries.pop(photo) if (entry.text, entry.phrases) not in known]
        if photo in split_of:
            split_of[original] = max(split_of.pop(photo), split_of.get(original, "train"), key=_SPLIT_ORDER.index)
        where = f", in {split_of[original]}" if original in split_of else ""
        logger.warning("%s is a copy of %s, so they count as one photo%s", photo.path, original.path, where)
