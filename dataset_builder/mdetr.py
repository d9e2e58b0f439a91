"""Reads the annotation JSON of MDETR (Kamath et al., 2021), in which an "image" is one caption of a photo."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .entries import (
    Entry,
    Reading,
    as_list,
    box_frame,
    check_box_count,
    check_pixels,
    checked_caption,
    checked_span,
    corner_and_size,
    distinct,
    fields,
    fitted_box,
)
from .faults import Faults, brief
from .file_errors import reading as reading_file
from .photo_files import PhotoFile, note_absent
from .records import AnnotatedPhrase, Box
from .text_files import read_json

_Placed = tuple[str, Any]  # a record, after its place in the file

logger = logging.getLogger(__name__)


def read_mdetr(file: Path, reading: Reading) -> Iterator[Entry]:
    """These files describe public data sets, of which a user may have a part. So absent photos are no fault."""
    images, annotations = _load(file)
    photos = reading.photos
    faults = reading.faults
    boxes: dict[str, list[_Placed]] = defaultdict(list)
    for place, annotation in annotations:
        with faults.at(place):
            boxes[str(fields(annotation, "image_id")["image_id"])].append((place, annotation))

    ids = Counter[str]()
    for place, image in images:
        with faults.at(place):
            ids[str(fields(image, "id")["id"])] += 1

    absent = set()
    present = False
    mended = Counter[str]()
    for place, image in images:
        entry = None
        with faults.at(place):
            if not isinstance(image, dict) or "id" not in fields(image):  # reported above
                continue
            image_id = str(fields(image)["id"])
            if ids[image_id] > 1:
                raise ValueError("another image has this id too, so their boxes cannot be told apart")
            image = fields(image, "file_name", "caption")
            try:
                photo = photos.open(image["file_name"], file.parent)
            except FileNotFoundError:
                absent.add(image["file_name"])
                continue
            present = True
            entry = _read_caption(image, place, photo, boxes[image_id], faults, mended)
        if entry:
            yield entry
    for image_id, strays in boxes.items():
        if image_id not in ids:
            faults.extend(f"{place}: no image has its image_id, {brief(image_id)}" for place, _ in strays)

    folder = photos.images or file.parent
    if absent and not present:
        raise FileNotFoundError(
            f"{folder}: holds none of the photos of {file}, such as {brief(min(absent))}; give --images"
        )
    note_absent(absent, folder)
    if mended:
        message = "%s: clipped %d boxes that overhang their photo, and dropped %d with no area in it, as MDETR does"
        logger.warning(message, file, mended["clipped"], mended["dropped"])


def _load(file: Path) -> tuple[list[_Placed], list[_Placed]]:
    with reading_file(file):
        content = read_json(file, remedy="; if it has a row a line, name it .jsonl")
        if not (isinstance(content, dict) and {"images", "annotations"} <= content.keys()):
            raise ValueError('lacks the "images" and "annotations" of MDETR; our own format is .jsonl, a row a line')
        images, annotations = (
            [(_place(file, key, index, record), record) for index, record in enumerate(as_list(content[key], key))]
            for key in ("images", "annotations")
        )
        if images and not any(isinstance(image, dict) and "caption" in image for _, image in images):
            raise ValueError('no image has a "caption"; for COCO itself, give the folder that holds annotations/')
    return images, annotations


def _place(file: Path, key: str, index: int, record: Any) -> str:
    named = f" (id {brief(record['id'])})" if isinstance(record, dict) and "id" in record else ""
    return f"{file}, {key}[{index}]{named}"


def _read_caption(
    image: dict[str, Any],
    place: str,
    photo: PhotoFile,
    annotations: list[_Placed],
    faults: Faults,
    mended: Counter[str],
) -> Entry | None:
    text = checked_caption(image["caption"])
    frame = box_frame(image, photo)
    earlier = len(faults)
    check_box_count(len(annotations))
    phrases: dict[tuple[int, int], list[Box]] = defaultdict(list)
    for here, given in annotations:
        with faults.at(here):
            annotation = fields(given, "bbox", "tokens_positive")
            if annotation.get("iscrowd") in (1, "1"):  # MDETR leaves these out too
                continue
            box = _box(annotation["bbox"], frame, photo, mended)
            spans = as_list(annotation["tokens_positive"], '"tokens_positive"')
            if not spans:
                raise ValueError('"tokens_positive" is empty, so no words name the box')
            for span in spans:
                phrases[checked_span(span, image["caption"])] += filter(None, [box])
    check_box_count(sum(map(len, phrases.values())))
    if len(faults) > earlier:
        return None
    return Entry(
        place, photo, text, [AnnotatedPhrase(*span, [], distinct(boxes)) for span, boxes in sorted(phrases.items())]
    )


def _box(bbox: Any, frame: tuple[float, float], photo: PhotoFile, mended: Counter[str]) -> Box | None:
    corners, name = corner_and_size(bbox)
    x0, y0, x1, y1 = clipped = [min(max(0.0, edge), limit) for edge, limit in zip(corners, frame * 2, strict=True)]
    if not (x0 < x1 and y0 < y1):
        mended["dropped"] += 1
        return None
    check_pixels(corners, name)
    if clipped != corners:
        mended["clipped"] += 1
    return fitted_box(clipped, frame, photo, name)
