"""Which questions go with which photo. All tests pass through a photo together, so that a system reads it once."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from dataset_builder.photo_files import PhotoFile

from .fingerprints import fingerprint, sample
from .interface import Photo, Record, System

Ask = dict[str, Any]  # one question, with its right answer
Put = Callable[[System, Photo, str, Sequence[Ask]], list[Record]]  # The text is the id of the questions' own photo.


class Request(NamedTuple):
    """What the user wants evaluated. Each benchmark has a function that makes a `Plan` of it."""

    data: Path
    tests: Sequence[str] | None = None
    photos: int | None = None  # the size of a sample
    coco_split: str | None = None
    images: Path | None = None

    def chosen(self, offered: Iterable[str], kind: str) -> list[str]:
        """The tests that were named or, without any, all that are offered."""
        offered = list(offered)
        for test in self.tests or ():
            if test not in offered:
                raise ValueError(f"{self.data}: {kind} has no test {test!r}; it has {', '.join(offered)}")
        return list(dict.fromkeys(self.tests or offered))


class Questions(NamedTuple):
    """A test's questions, and the function that puts some of them to a system and returns their records."""

    put: Put
    by_photo: Mapping[str, Sequence[Ask]]


class Job(NamedTuple):
    """What one test asks about one photo."""

    test: str
    put: Put
    photo_id: str
    asks: Sequence[Ask]


@dataclass
class Plan:
    tests: list[str]
    data: dict[str, Any]  # what the results record of the data, with its "fingerprint"
    read_photo: Callable[[str], bytes]
    optional: bool = False  # whether a system may leave out the tests that it cannot take
    words: list[str] = field(default_factory=list)  # all that are tested
    cases: dict[str, str] = field(default_factory=dict)  # each test's fingerprint
    jobs: dict[str, list[Job]] = field(default_factory=lambda: defaultdict(list))  # by the photo that is shown

    def __len__(self) -> int:
        return len(self.jobs)

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self.jobs))

    @property
    def is_prepared(self) -> bool:
        """Only prepared data has held-out words and training photos."""
        return "held_out" in self.data

    def run(self, system: System, photo_id: str) -> list[Record]:
        """The records of everything that is asked with this photo."""
        photo = Photo(self.read_photo(photo_id))
        records = []
        for job in self.jobs[photo_id]:
            try:
                found = job.put(system, photo, job.photo_id, job.asks)
            except NotImplementedError as error:
                if self.optional:
                    continue
                skill = str(error) or "give such answers"
                raise ValueError(f"{system.name} cannot {skill}, which the test {job.test} needs") from error
            shown = {} if job.photo_id == photo_id else {"shown_photo_id": photo_id}
            records += [{"split": job.test, **record, **shown} for record in found]
        return records


def plan_on_files(tests: Mapping[str, Questions], files: Mapping[str, PhotoFile], photos: int | None) -> Plan:
    """For photos that lie on the disk. A question with a "shown_photo_id" is asked with that photo, not its own."""
    chosen = sorted(sample(files, photos))
    content = hashlib.sha256()
    for photo_id in chosen:
        content.update(files[photo_id].path.read_bytes())
    data = {"fingerprint": content.hexdigest()[:16]}
    plan = Plan(list(tests), data, lambda photo_id: files[photo_id].path.read_bytes())
    for test, questions in tests.items():
        asked = [(photo_id, files[photo_id].size, asks) for photo_id, asks in questions.by_photo.items() if asks]
        plan.cases[test] = fingerprint(asked)
        for photo_id in chosen:
            by_shown = defaultdict(list)
            for ask in questions.by_photo.get(photo_id, ()):
                by_shown[ask.get("shown_photo_id", photo_id)].append(ask)
            for shown, asks in by_shown.items():
                plan.jobs[shown].append(Job(test, questions.put, photo_id, asks))
    return plan


def name_photos(files: Iterable[PhotoFile]) -> dict[PhotoFile, str]:
    """An id for each: its file's name without the suffix or, where two would share one, its path among the others."""
    distinct = list(dict.fromkeys(files))
    if len({file.path.stem for file in distinct}) == len(distinct):
        return {file: file.path.stem for file in distinct}
    root = os.path.commonpath([file.path for file in distinct])
    return {file: file.path.relative_to(root).as_posix() for file in distinct}
