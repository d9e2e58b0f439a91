"""Asks a system the COCO benchmark: for each photo, one list of cloze cases and one of phrases."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from dataset_builder.coco import read_coco

from ..checkpoints.loading import DEFAULT_CHECKPOINT
from .cloze import ask_cases
from .coco_cases import CocoCases, masked_names
from .fingerprints import fingerprint, sample
from .interface import Photo, Phrase, System
from .phrases import first_hits, locate

COCO_TESTS = ("coco_names", "coco_classes", "coco_absence", "coco_sides")
NAMES, CLASSES, ABSENCE, SIDES = COCO_TESTS
DEFAULT_SPLIT = "val2017"

Record = dict[str, Any]


class CocoPlan:
    """Without `tests`, a system takes those that it can."""

    def __init__(
        self, data: str | os.PathLike[str], tests: Sequence[str] | None, split: str, photos: int | None = None
    ) -> None:
        self.tests, self._required = list(dict.fromkeys(tests or COCO_TESTS)), bool(tests)
        if unknown := [test for test in self.tests if test not in COCO_TESTS]:
            raise ValueError(f"{data}: a COCO folder has no test {unknown[0]!r}; it has {', '.join(COCO_TESTS)}")
        coco = read_coco(Path(data), split)
        cases = CocoCases(coco.classes, coco.photos)
        makers: dict[str, Any] = {NAMES: masked_names, CLASSES: cases.named_classes}
        makers |= {ABSENCE: cases.absence, SIDES: cases.sides}
        self._files = {photo.file.path.stem: photo.file for photo in coco.photos}
        if len(self._files) < len(coco.photos):
            raise ValueError(f"{data}: two photos of {split} have the same file name; rename one")
        self._asks = {
            test: {photo.file.path.stem: list(makers[test](photo)) for photo in coco.photos} for test in self.tests
        }
        self.cases = {
            test: fingerprint((key, self._files[key].size, asks) for key, asks in self._asks[test].items() if asks)
            for test in self.tests
        }
        captions = (caption for captions in self._asks.get(NAMES, {}).values() for caption in captions)
        self.words = sorted({case["word"].lower() for caption in captions for case in caption["cases"]})
        self._photo_ids = sorted(sample(self._files, photos))
        content = hashlib.sha256()
        for photo_id in self._photo_ids:
            content.update(self._files[photo_id].path.read_bytes())
        self.data: Record = {"fingerprint": content.hexdigest()[:16], "coco_split": split}
        # One tokenizer for every system, so that all divide the cases alike.
        self._tokenizer = Tokenizer.from_file(str(Path(DEFAULT_CHECKPOINT, "tokenizer.json")))

    def __len__(self) -> int:
        return len(self._photo_ids)

    def __iter__(self) -> Iterator[str]:
        return iter(self._photo_ids)

    def run(self, system: System, photo_id: str) -> list[Record]:
        photo, records = Photo(self._files[photo_id].path.read_bytes()), []
        for skill, ask in (("answer cloze cases", self._name), ("locate phrases", self._locate)):
            try:
                records += ask(system, photo, photo_id)
            except NotImplementedError as error:
                if self._required:
                    raise ValueError(f"{system.name} cannot {skill}; ask for fewer tests") from error
        return records

    def _name(self, system: System, photo: Photo, photo_id: str) -> list[Record]:
        captions, (width, height) = self._asks.get(NAMES, {}).get(photo_id, []), self._files[photo_id].size
        records = ask_cases(
            system, photo, {"photo_id": photo_id, "captions": captions, "width": width, "height": height}
        )
        cases = [(caption["text"], case) for caption in captions for case in caption["cases"]]
        for record, (text, case) in zip(records, cases, strict=True):
            spaced = " " * text[: case["start"]][-1:].isspace() + case["word"]
            tokens = len(self._tokenizer.encode(spaced, add_special_tokens=False).ids)
            record |= {"class": case["class"], "tokens": tokens}
        return [{"split": NAMES, **record} for record in records if "rank" in record]

    def _locate(self, system: System, photo: Photo, photo_id: str) -> list[Record]:
        asks = [(test, ask) for test in self.tests if test != NAMES for ask in self._asks[test][photo_id]]
        phrases = [Phrase(ask["text"], ask["start"], ask["end"]) for _, ask in asks]
        distinct = list(dict.fromkeys(phrases))
        found = dict(zip(distinct, locate(system, photo, photo_id, distinct), strict=True))
        records = []
        for (test, ask), phrase in zip(asks, phrases, strict=True):
            answer, record = found[phrase], {"split": test, "photo_id": photo_id, **ask}
            if test == ABSENCE:
                records.append(record | answer)
            elif "boxes" in answer:
                records.append(record | answer | {"any_box": first_hits(answer["boxes"], ask["gold_boxes"])["any_box"]})
        return records
