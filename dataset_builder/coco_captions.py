"""Links the captions of a COCO folder to its boxes, by the names of the classes."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path

from .coco import CocoCaption, CocoPhoto, coco_splits, read_coco
from .entries import SPLITS, Entry, Reading, check_box_count, distinct, whole_caption
from .records import AnnotatedPhrase

logger = logging.getLogger(__name__)


def read_coco_captions(folder: Path, reading: Reading) -> Iterator[Entry]:
    names = [name for name in coco_splits(folder) if (folder / f"annotations/captions_{name}.json").exists()]
    if not names:
        raise FileNotFoundError(
            f"{folder}: a COCO folder needs annotations/instances_SPLIT.json, annotations/captions_SPLIT.json "
            "and the photos in SPLIT/"
        )
    if len(years := set(re.findall(r"20\d\d", " ".join(names)))) > 1:
        raise ValueError(
            f"{folder}: has the splits of {' and '.join(sorted(years))}, which share photos; keep one year"
        )
    for name in names:
        split, photos = SPLITS.get(name.lower().rstrip("0123456789_-")), read_coco(folder, name, reading.faults).photos
        if bare := sum(not photo.captions for photo in photos):
            logger.warning("Left out %d photos of %s that have no caption", bare, name)
        for photo in photos:
            place = f"{folder / name}, photo {photo.photo_id}"
            for caption in photo.captions:
                with reading.faults.at(place):
                    yield Entry(place, photo.file, caption.text, _phrases(photo, caption), split)


def _phrases(photo: CocoPhoto, caption: CocoCaption) -> list[AnnotatedPhrase]:
    """A name gets every box of its class but the crowds, since nothing says which of them it means."""
    phrases = [
        AnnotatedPhrase(start, end, [], boxes)
        for start, end, name in caption.mentions
        if (boxes := distinct([found.box for found in photo.instances[name] if not found.crowd]))
    ]
    check_box_count(sum(len(phrase.boxes) for phrase in phrases))
    return phrases or whole_caption(caption.text)[1]
