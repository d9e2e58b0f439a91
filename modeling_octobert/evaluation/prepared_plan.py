"""The tests of prepared data, such as Flickr30K."""

import random
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import datasets

from dataset_builder.prepared import data_identity, load_split, read_manifest

from .cloze import ask_cases
from .colours import COLOURS, TUNE_COLOURS, swapped_colours
from .fingerprints import fingerprint, sample
from .interface import Photo, Record, System
from .phrases import ask_phrases, put_presence
from .plan import Ask, Job, Plan, Put, Request
from .wide import with_wide_cases

Row = Mapping[str, Any]  # a photo of the prepared data, without its pixels


class Test(NamedTuple):
    kind: str  # "cloze", "wide", "shuffled", "phrases" or "colours"
    config: str
    splits: tuple[str, ...]


TESTS = {
    "seen_test": Test("cloze", "gova", ("seen_test",)),
    "unseen_test": Test("cloze", "gova", ("unseen_test",)),
    "wide_test": Test("wide", "grounded", ("validation", "test")),
    "seen_shuffled": Test("shuffled", "gova", ("seen_test",)),
    "unseen_shuffled": Test("shuffled", "gova", ("unseen_test",)),
    "phrases": Test("phrases", "grounded", ("validation", "test")),
    COLOURS: Test("colours", "grounded", ("validation", "test")),
    "tune": Test("cloze", "gova", ("tune",)),
    "tune_phrases": Test("phrases", "gova", ("tune",)),
    TUNE_COLOURS: Test("colours", "gova", ("tune",)),
}
DEFAULT_TESTS = ("seen_test", "unseen_test")


def prepared_plan(request: Request) -> Plan:
    manifest = read_manifest(request.data)
    tests = request.chosen(TESTS, "prepared data") if request.tests else list(DEFAULT_TESTS)
    places: dict[str, tuple[datasets.Dataset, int]] = {}

    def read_photo(photo_id: str) -> bytes:
        images, place = places[photo_id]
        return images[place]["image"]["bytes"]

    plan = Plan(tests, data_identity(manifest), read_photo)
    words = set()
    for name in tests:
        test = TESTS[name]
        splits = list(filter(None, (load_split(request.data, split, test.config) for split in test.splits)))
        if not splits:
            continue
        joined = datasets.concatenate_datasets(splits)
        images = joined.select_columns("image")
        rows = joined.remove_columns("image").to_list()
        if test.kind == "wide":
            rows = with_wide_cases(rows, manifest["held_out"], manifest["seed"])
        ids = [row["photo_id"] for row in rows]
        places |= {photo_id: (images, place) for place, photo_id in enumerate(ids)}

        asked = swapped_colours(rows) if test.kind == "colours" else [_asked(row, test.kind) for row in rows]
        sizes = [(row["width"], row["height"]) for row in rows]
        plan.cases[name] = fingerprint(photo for photo in zip(ids, sizes, asked, strict=True) if photo[2])
        words |= {ask["word"] for asks in asked for ask in asks if "word" in ask}

        chosen = sample(ids, request.photos)
        shown_ids = _others(ids) if test.kind == "shuffled" else ids
        for row, asks, shown in zip(rows, asked, shown_ids, strict=True):
            if row["photo_id"] in chosen:
                job = Job(name, _PUTS[test.kind], row["photo_id"], asks if test.kind == "colours" else [row])
                plan.jobs[shown].append(job)
    plan.words = sorted(words)
    return plan


def _put_cases(system: System, photo: Photo, photo_id: str, rows: Sequence[Row]) -> list[Record]:
    return ask_cases(system, photo, rows[0])


def _put_words(system: System, photo: Photo, photo_id: str, rows: Sequence[Row]) -> list[Record]:
    return ask_cases(system, photo, rows[0], boxes=False)


def _put_phrases(system: System, photo: Photo, photo_id: str, rows: Sequence[Row]) -> list[Record]:
    return ask_phrases(system, photo, rows[0])


_PUTS: dict[str, Put] = {
    "cloze": _put_cases,
    "wide": _put_cases,
    "shuffled": _put_words,
    "phrases": _put_phrases,
    "colours": put_presence,
}


def _asked(row: Row, kind: str) -> list[Ask]:
    keys = ("start", "end", "boxes") if kind == "phrases" else ("word", "start", "end", "boxes")
    return [
        {"text": caption["text"]} | {key: item[key] for key in keys}
        for caption in row["captions"]
        for item in ([p for p in caption["phrases"] if p["boxes"]] if kind == "phrases" else caption["cases"])
    ]


def _others(photo_ids: list[str]) -> list[str]:
    """For each photo another one: the next around a shuffled ring."""
    if len(photo_ids) < 2:
        raise ValueError("photos cannot be shuffled in a test of one photo")
    ring = random.Random(0).sample(sorted(photo_ids), len(photo_ids))
    following = dict(zip(ring, ring[1:] + ring[:1], strict=True))
    return [following[photo_id] for photo_id in photo_ids]
