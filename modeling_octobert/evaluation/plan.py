"""Which questions go with which photo. All tests pass through a photo together, so that a system reads it once."""

import os
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import datasets

from dataset_builder.prepared import data_identity, load_split, read_manifest

from .cloze import ask_cases
from .fingerprints import fingerprint, sample
from .interface import Photo, System
from .phrases import ask_phrases
from .wide import with_wide_cases


class Test(NamedTuple):
    kind: str  # "cloze", "wide", "shuffled" or "phrases"
    config: str
    splits: tuple[str, ...]


TESTS = {
    "seen_test": Test("cloze", "gova", ("seen_test",)),
    "unseen_test": Test("cloze", "gova", ("unseen_test",)),
    "wide_test": Test("wide", "grounded", ("validation", "test")),
    "seen_shuffled": Test("shuffled", "gova", ("seen_test",)),
    "unseen_shuffled": Test("shuffled", "gova", ("unseen_test",)),
    "phrases": Test("phrases", "grounded", ("validation", "test")),
    "tune": Test("cloze", "gova", ("tune",)),
    "tune_phrases": Test("phrases", "gova", ("tune",)),
}
DEFAULT_TESTS = ("seen_test", "unseen_test")


class Plan:
    def __init__(self, data: str | os.PathLike[str], tests: Sequence[str] | None, photos: int | None = None) -> None:
        manifest = read_manifest(data)
        self.tests, self.data = list(dict.fromkeys(DEFAULT_TESTS if tests is None else tests)), data_identity(manifest)
        self.cases: dict[str, str] = {}
        words = set()
        self._files: dict[str, tuple[datasets.Dataset, int]] = {}
        self._jobs: dict[str, list[tuple[str, Mapping[str, Any]]]] = defaultdict(list)
        for name in self.tests:
            if name not in TESTS:
                raise ValueError(f"{data}: prepared data has no test {name!r}; it has {', '.join(TESTS)}")
            test = TESTS[name]
            if not (splits := list(filter(None, (load_split(data, split, test.config) for split in test.splits)))):
                continue
            rows = datasets.concatenate_datasets(splits)
            ids, images = list(rows["photo_id"]), rows.select_columns("image")
            annotations = rows.remove_columns("image").to_list()
            if test.kind == "wide":
                annotations = with_wide_cases(annotations, manifest["held_out"], manifest["seed"])
            asked = {row["photo_id"]: _asked(row, test.kind) for row in annotations}
            self.cases[name] = fingerprint(
                (row["photo_id"], (row["width"], row["height"]), asked[row["photo_id"]])
                for row in annotations
                if asked[row["photo_id"]]
            )
            words |= {case["word"] for cases in asked.values() for case in cases if "word" in case}
            self._files |= {photo_id: (images, row) for row, photo_id in enumerate(ids)}
            chosen = sample(ids, photos)
            for row, shown in zip(annotations, _others(ids) if test.kind == "shuffled" else ids, strict=True):
                if row["photo_id"] in chosen:
                    self._jobs[shown].append((name, row))
        self.words = sorted(words)

    def __len__(self) -> int:
        return len(self._jobs)

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._jobs))

    def run(self, system: System, photo_id: str) -> list[dict[str, Any]]:
        """The records of everything that is asked with this photo."""
        images, place = self._files[photo_id]
        photo, records = Photo(images[place]["image"]["bytes"]), []
        for test, row in self._jobs[photo_id]:
            kind = TESTS[test].kind
            try:
                if kind == "phrases":
                    found = ask_phrases(system, photo, row)
                else:
                    found = ask_cases(system, photo, row, boxes=kind != "shuffled")
            except NotImplementedError as error:
                skill = "locate phrases" if kind == "phrases" else "answer cloze cases"
                raise ValueError(f"{system.name} cannot {skill}, which the test {test} needs") from error
            shown = {"shown_photo_id": photo_id} if kind == "shuffled" else {}
            records += [{"split": test, **record, **shown} for record in found]
        return records


def _asked(row: Mapping[str, Any], kind: str) -> list[dict[str, Any]]:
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
