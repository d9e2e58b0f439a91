"""Reads a COCO folder (Lin et al., 2014) as it lies: annotations/{instances,captions}_SPLIT.json, and SPLIT/*.jpg."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from .entries import as_list, box_frame, checked_caption, corner_and_size, fields, fitted_box
from .faults import Faults, brief
from .file_errors import reading
from .gova_words import fold, in_any_number, visible
from .photo_files import PhotoFile, as_typed, check_photo, note_absent
from .records import Box
from .text_files import read_json

_Placed = tuple[str, Any]  # a record, after its place in the file


class Instance(NamedTuple):
    box: Box
    crowd: bool  # one box around many


class Mention(NamedTuple):
    """`text[start:end]` of a caption names the class `name`."""

    start: int
    end: int
    name: str


class CocoCaption(NamedTuple):
    text: str
    mentions: list[Mention]  # of the classes that its photo has


@dataclass(frozen=True, slots=True)
class CocoPhoto:
    photo_id: str
    file: PhotoFile
    instances: dict[str, list[Instance]]  # by the name of their class
    captions: list[CocoCaption]


@dataclass(frozen=True, slots=True)
class CocoSplit:
    classes: list[str]
    photos: list[CocoPhoto]


class ClassNames:
    """Finds names as whole words, singular or plural. The longest wins, so a "hot dog" is no "dog"."""

    def __init__(self, classes: Iterable[str]) -> None:
        plain = {_plain(name): name for name in classes}
        self._classes = {form: name for words, name in plain.items() for form in in_any_number([words])} | plain
        forms = (r"[\s-]+".join(map(re.escape, form.split())) for form in sorted(self._classes, key=len, reverse=True))
        self._pattern = re.compile(rf"(?<![\w-])(?:{'|'.join(forms)})(?![\w-])", re.IGNORECASE)

    def find(self, text: str) -> list[Mention]:
        # Each character is folded alone, so that the places stay those of `text`.
        folded = text if text.isascii() else "".join(fold(c) if len(fold(c)) == 1 else c for c in text)
        found = ((match, self._classes.get(_plain(match[0]))) for match in self._pattern.finditer(folded))
        return [Mention(*match.span(), name) for match, name in found if name]


def _plain(name: str) -> str:
    return " ".join(fold(name).replace("_", " ").replace("-", " ").split())


def is_coco(folder: Path) -> bool:
    return any(folder.glob("annotations/instances_*.json"))


def coco_splits(folder: Path) -> list[str]:
    """Those that have both instances and a folder of photos, such as train2017 and val2017."""
    named = (file.stem.removeprefix("instances_") for file in folder.glob("annotations/instances_*.json"))
    return sorted(split for split in named if _photo_folder(folder, split).is_dir())


def read_coco(folder: Path, split: str, faults: Faults | None = None) -> CocoSplit:
    """Faulty records are noted in `faults` and left out; without it they are raised together.

    A user may have a part of a public data set, so absent photos are no fault. Nor is a split without captions.
    """
    splits = coco_splits(folder)
    if split not in splits:
        raise FileNotFoundError(
            f"{folder}: has no COCO split {split!r}, which needs annotations/instances_{split}.json and the photos in "
            f"{split}/" + (f"; it has {', '.join(splits)}" if splits else "")
        )
    noted = Faults() if faults is None else faults
    instances_file, captions_file = (folder / f"annotations/{kind}_{split}.json" for kind in ("instances", "captions"))
    images, boxes, categories = _load(instances_file, "images", "annotations", "categories")
    classes = _without_parents(_classes(categories, noted), boxes)
    names = ClassNames(classes.values())
    ids = {_id(image.get("id")) for _, image in images if isinstance(image, dict)}
    boxes_of = _by_photo(boxes, ids, noted)
    captions_of = _by_photo(_load(captions_file, "annotations")[0] if captions_file.exists() else [], ids, noted)

    photos = {}
    absent = []
    photo_folder = _photo_folder(folder, split)
    for place, given in images:
        with noted.at(place):
            image = fields(given, "id", "file_name")
            photo_id = _id(image["id"])
            if photo_id in photos:
                raise ValueError("an earlier image has this id too")
            path = as_typed(str(image["file_name"]), photo_folder)
            if path is None:
                absent.append(str(image["file_name"]))
                continue
            file = check_photo(path.absolute())
            instances = _instances(boxes_of[photo_id], classes, box_frame(image, file), file, noted)
            captions = []
            for here, record in captions_of[photo_id]:
                with noted.at(here):
                    text = checked_caption(fields(record, "caption")["caption"]).strip()
                    captions.append(CocoCaption(text, [found for found in names.find(text) if found.name in instances]))
            photos[photo_id] = CocoPhoto(photo_id, file, instances, captions)
    if faults is None:
        noted.report()
    if len(absent) == len(images):
        raise FileNotFoundError(f"{photo_folder}: holds none of the {len(images)} photos of {instances_file}")
    note_absent(absent, photo_folder)
    return CocoSplit(list(dict.fromkeys(classes.values())), list(photos.values()))


def _id(given: object) -> str:
    return str(given).removesuffix(".0")  # pandas writes whole numbers with a point


def _photo_folder(folder: Path, split: str) -> Path:
    return folder / split if (folder / split).is_dir() else folder / "images" / split


def _load(file: Path, *keys: str) -> list[list[_Placed]]:
    with reading(file):
        # The outlines are nearly all of the file, and are let go as they are read.
        content = read_json(file, lambda record: record | {"segmentation": None})
        content = fields(content, *keys)
        return [
            [(f"{file}, {key}[{index}]", record) for index, record in enumerate(as_list(content[key], f'"{key}"'))]
            for key in keys
        ]


def _classes(categories: list[_Placed], faults: Faults) -> dict[str, str]:
    classes = {}
    for place, given in categories:
        with faults.at(place):
            category = fields(given, "id", "name")
            name = category["name"]
            if not isinstance(name, str) or not _plain(visible(name)):
                raise ValueError(f"the name must be text, got {brief(name)}")
            if _id(category["id"]) in classes:
                raise ValueError("an earlier category has this id too")
            classes[_id(category["id"])] = " ".join(visible(name).replace("_", " ").split())
    return classes


def _without_parents(classes: dict[str, str], boxes: list[_Placed]) -> dict[str, str]:
    """Roboflow adds a category for the whole project, such as "eyes" above "eye". It owns no box, and is no class."""
    owners = {_id(fields(box).get("category_id")) for _, box in boxes if isinstance(box, dict)}
    if owners >= classes.keys():
        return classes
    taken = in_any_number([_plain(name) for key, name in classes.items() if key in owners])
    return {key: name for key, name in classes.items() if key in owners or _plain(name) not in taken}


def _by_photo(annotations: list[_Placed], photo_ids: set[str], faults: Faults) -> dict[str, list[_Placed]]:
    found = defaultdict(list)
    for place, record in annotations:
        with faults.at(place):
            photo_id = _id(fields(record, "image_id")["image_id"])
            if photo_id not in photo_ids:
                raise ValueError(f"no image has its image_id, {brief(photo_id)}")
            found[photo_id].append((place, record))
    return found


def _instances(
    annotations: list[_Placed], classes: dict[str, str], frame: tuple[float, float], file: PhotoFile, faults: Faults
) -> dict[str, list[Instance]]:
    found = defaultdict(list)
    for place, given in annotations:
        with faults.at(place):
            record = fields(given, "bbox", "category_id")
            if _id(record["category_id"]) not in classes:
                raise ValueError(f"no category has its category_id, {brief(record['category_id'])}")
            corners, name = corner_and_size(record["bbox"])
            x0, y0, x1, y1 = corners
            if x0 < x1 and y0 < y1:  # the official files have a few boxes that are lines
                box = fitted_box(corners, frame, file, name)
                found[classes[_id(record["category_id"])]].append(Instance(box, record.get("iscrowd") in (1, "1")))
    return dict(found)
