"""Reads our own annotation format: JSON Lines, one caption a row."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .entries import (
    Entry,
    as_list,
    box_frame,
    check_box_count,
    checked_caption,
    checked_span,
    distinct,
    fields,
    fitted_box,
    numbers,
)
from .faults import Faults, brief
from .photo_files import PhotoFinder
from .records import AnnotatedPhrase
from .text_files import json_row, read_lines

FORMAT_VERSION = 1

_SPLITS = {"train": "train", "val": "validation", "validation": "validation", "test": "test", "": None}


def read_jsonl(file: Path, photos: PhotoFinder, faults: Faults) -> Iterator[Entry]:
    for number, line in read_lines(file):
        place, entry = f"{file}, line {number}", None
        with faults.at(place):
            entry = _read_row(json_row(line), place, file, photos, faults)
        if entry:
            yield entry


def _read_row(row: dict[str, Any], place: str, file: Path, photos: PhotoFinder, faults: Faults) -> Entry | None:
    """A fault in one part of the row does not hide those in the others."""
    if str(version := fields(row).get("format_version", FORMAT_VERSION)) != str(FORMAT_VERSION):
        raise ValueError(f"has format {brief(version)}, and this release reads {FORMAT_VERSION}; upgrade octobert")
    row, earlier = fields(row, "image", "text", "phrases"), len(faults)
    photo = frame = text = None
    with faults.at(place):
        photo = photos.open(row["image"], file)
        frame = box_frame(row, photo)
    with faults.at(place):
        text = checked_caption(row["text"])
    if (split := str(row.get("split", "")).strip().lower()) not in _SPLITS:
        faults.append(f"{place}: the split must be train, validation or test, got {brief(row['split'])}")

    phrases: dict[tuple[int, int], list[list[float]]] = {}
    count = 0
    for number, given in enumerate(as_list(row["phrases"], '"phrases"'), 1):
        here, boxes = f"{place}, phrase {number}", []
        with faults.at(here):
            phrase = fields(given, "boxes")
            listed = as_list(phrase["boxes"], '"boxes"')
            listed = [listed] if listed and not isinstance(listed[0], list | dict) else listed
            check_box_count(count := count + len(listed))
            for box in listed:
                with faults.at(here):
                    corners = numbers(box, 4, "a box")
                    if photo and frame:
                        boxes.append(fitted_box(corners, frame, photo, f"the box {brief(box)}, as x0, y0, x1, y1,"))
            if text:
                phrases.setdefault(_span(phrase, text), []).extend(boxes)
    if not (photo and text) or len(faults) > earlier:
        return None
    found = [AnnotatedPhrase(*span, [], distinct(boxes)) for span, boxes in sorted(phrases.items())]
    return Entry(place, photo, text, found, _SPLITS[split])


def _span(phrase: dict[str, Any], text: str) -> tuple[int, int]:
    words = phrase.get("text")
    if not phrase.keys() & {"start", "end"}:
        return _find(words, text)
    start, end = checked_span([phrase.get("start"), phrase.get("end")], text)
    if words is not None and str(words).casefold().split() != text[start:end].casefold().split():
        raise ValueError(f"the span [{start}, {end}] holds {brief(text[start:end])}, not {brief(words)}")
    if any(0 < edge < len(text) and text[edge - 1 : edge + 1].isalnum() for edge in (start, end)):
        raise ValueError(
            f"the span [{start}, {end}] cuts a word: it holds {brief(text[start:end])}. "
            "Spans count characters from 0, and the end is left out"
        )
    return start, end


def _find(words: Any, text: str) -> tuple[int, int]:
    """The one place where the words stand whole. Only a capital of theirs can tell two places apart."""
    if not isinstance(words, str) or not words.strip():
        raise ValueError('needs "text", with words of the caption, or "start" and "end"')
    pieces = re.findall(r"\w+|\S", words[: 2 * len(text) + 100])
    pattern = r"\s*".join("['\u2019]" if piece in "'\u2019" else re.escape(piece) for piece in pieces)
    for flags in (re.IGNORECASE,) if words == words.lower() else (re.NOFLAG, re.IGNORECASE):
        spans = [match.span() for match in re.finditer(rf"(?<!\w){pattern}(?!\w)", text, flags)]
        if len(spans) > 1:
            raise ValueError(f'{brief(words)} is in the caption at {brief(spans)}; choose with "start" and "end"')
        if spans:
            return spans[0]
    raise ValueError(f"{brief(words)} is not in the caption")
