"""Asks a system the COCO benchmark."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from pathlib import Path

from tokenizers import Tokenizer

from dataset_builder.coco import CocoPhoto, read_coco

from ..checkpoints.loading import DEFAULT_CHECKPOINT
from . import side_wordings
from .cloze import answers_to, as_cloze, ask_cases
from .coco_cases import CocoCases, masked_names, sides
from .interface import Photo, Record, System
from .phrases import checked_location, put_boxes, put_presence
from .plan import Ask, Plan, Put, Questions, Request, plan_on_files

NAMES = "coco_names"
CLASSES = "coco_classes"
ABSENCE = "coco_absence"
MASKS = "coco_masks"
SIDES = "coco_sides"
DENIED_SIDES = "coco_denied_sides"
DEFAULT_SPLIT = "val2017"


def coco_plan(request: Request) -> Plan:
    """Unless tests are named, a system takes those that it can."""
    tests = request.chosen([NAMES, CLASSES, ABSENCE, MASKS, SIDES, DENIED_SIDES], "a COCO folder")
    split = request.coco_split or DEFAULT_SPLIT
    coco = read_coco(request.data, split)
    files = {photo.file.path.stem: photo.file for photo in coco.photos}
    if len(files) < len(coco.photos):
        raise ValueError(f"{request.data}: two photos of {split} have the same file name; rename one")
    cases = CocoCases(coco.classes, coco.photos)
    offered: dict[str, tuple[Put, Callable[[CocoPhoto], Iterable[Ask]]]] = {
        NAMES: (_put_names, masked_names),
        CLASSES: (put_boxes, cases.named_classes),
        ABSENCE: (put_presence, cases.absence),
        MASKS: (_put_masks, cases.masks),
        SIDES: (put_boxes, partial(sides, wordings=side_wordings.PLAIN)),
        DENIED_SIDES: (put_boxes, partial(sides, wordings=side_wordings.DENIED)),
    }
    questions = {}
    for test in tests:
        put, make = offered[test]
        questions[test] = Questions(put, {photo.file.path.stem: list(make(photo)) for photo in coco.photos})
    plan = plan_on_files(questions, files, request.photos)
    plan.optional = not request.tests
    plan.data["coco_split"] = split
    captions = [caption for photo in coco.photos for caption in masked_names(photo)]
    plan.words = sorted({case["word"].lower() for caption in captions for case in caption["cases"]})
    return plan


@cache
def _tokenizer() -> Tokenizer:
    """One for every system, so that all divide the cases alike."""
    return Tokenizer.from_file(str(Path(DEFAULT_CHECKPOINT, "tokenizer.json")))


def _put_names(system: System, photo: Photo, photo_id: str, captions: Sequence[Ask]) -> list[Record]:
    width, height = photo.image.size
    records = ask_cases(system, photo, {"photo_id": photo_id, "captions": captions, "width": width, "height": height})
    cases = [(caption["text"], case) for caption in captions for case in caption["cases"]]
    for record, (text, case) in zip(records, cases, strict=True):
        space = " " if text[: case["start"]][-1:].isspace() else ""
        tokens = _tokenizer().encode(space + case["word"], add_special_tokens=False).ids
        record |= {"class": case["class"], "tokens": len(tokens)}
    return [record for record in records if "rank" in record]


def _put_masks(system: System, photo: Photo, photo_id: str, asks: Sequence[Ask]) -> list[Record]:
    clozes = [as_cloze({"text": ask["text"], "phrases": []}, ask) for ask in asks]
    records = []
    for ask, cloze, answer in zip(asks, clozes, answers_to(system, photo, clozes), strict=True):
        if answer.get("boxes") is None and answer.get("present") is None:
            raise NotImplementedError("say whether a mask's referent is present")
        record = {"photo_id": photo_id, "form": ask["form"], "class": ask["class"], "text": cloze.text}
        records.append(record | checked_location(system, photo_id, answer))
    return records
