"""Which questions go with which photo. All tests pass through a photo together, so that a system reads it once."""

import os
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import datasets

from dataset_builder.prepared import load_split, read_manifest

from .cloze import ask_cases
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


class _Job(NamedTuple):
    test: str
    annotations: Sequence[Mapping[str, Any]]
    row: int


class Plan:
    def __init__(self, data: str | os.PathLike[str], tests: Sequence[str]) -> None:
        self._files: dict[str, tuple[datasets.Dataset, int]] = {}
        self._jobs: dict[str, list[_Job]] = defaultdict(list)
        for name in tests:
            if name not in TESTS:
                raise ValueError(f"there is no test {name!r}; there are {', '.join(TESTS)}")
            test = TESTS[name]
            if not (splits := list(filter(None, (load_split(data, split, test.config) for split in test.splits)))):
                continue
            rows = datasets.concatenate_datasets(splits)
            ids, images, annotations = (
                list(rows["photo_id"]),
                rows.select_columns("image"),
                rows.remove_columns("image"),
            )
            if test.kind == "wide":
                manifest = read_manifest(data)
                annotations = with_wide_cases(annotations.to_list(), manifest["held_out"], manifest["seed"])
            self._files |= {photo_id: (images, row) for row, photo_id in enumerate(ids)}
            for row, shown in enumerate(_others(ids) if test.kind == "shuffled" else ids):
                self._jobs[shown].append(_Job(name, annotations, row))

    def __len__(self) -> int:
        return len(self._jobs)

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._jobs))

    def run(self, system: System, photo_id: str) -> list[dict[str, Any]]:
        """The records of everything that is asked with this photo."""
        images, place = self._files[photo_id]
        photo, records = Photo(images[place]["image"]["bytes"]), []
        for job in self._jobs[photo_id]:
            kind, row = TESTS[job.test].kind, job.annotations[job.row]
            try:
                if kind == "phrases":
                    found = ask_phrases(system, photo, row)
                else:
                    found = ask_cases(system, photo, row, boxes=kind != "shuffled")
            except NotImplementedError as error:
                skill = "locate phrases" if kind == "phrases" else "answer cloze cases"
                raise ValueError(f"{system.name} cannot {skill}, which the test {job.test} needs") from error
            shown = {"shown_photo_id": photo_id} if kind == "shuffled" else {}
            records += [{"split": job.test, **record, **shown} for record in found]
        return records


def _others(photo_ids: list[str]) -> list[str]:
    """For each photo another one: the next around a shuffled ring."""
    if len(photo_ids) < 2:
        raise ValueError("photos cannot be shuffled in a test of one photo")
    ring = random.Random(0).sample(sorted(photo_ids), len(photo_ids))
    following = dict(zip(ring, ring[1:] + ring[:1], strict=True))
    return [following[photo_id] for photo_id in photo_ids]
