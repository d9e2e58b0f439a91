"""Reads our own annotation format: a caption a row, in JSON Lines or a spreadsheet."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .entries import (
    WORD_EDGE,
    Entry,
    Reading,
    as_list,
    box_frame,
    check_box_count,
    checked_span,
    checked_split,
    class_caption,
    distinct,
    fields,
    fitted_box,
    numbers,
    whole_caption,
)
from .faults import brief
from .records import WORDS_ALONE, AnnotatedPhrase, Box
from .sheets import COLUMNS, cell_list, name_columns, read_rows

FORMAT_VERSION = 1

_CORNERS = [names.split() for names in ("xmin ymin xmax ymax", "x0 y0 x1 y1", "x1 y1 x2 y2", "left top right bottom")]
_UNCLEAR = ("bbox", "x", "y")  # these may go with a width and a height
_OF_A_PHRASE = {"start", "end", "boxes", *_UNCLEAR, *(name for names in _CORNERS for name in names)}
_NOT_BOXED = object()  # unlike [], which says that there is nothing to box

ROW_COLUMNS = {
    **dict.fromkeys(["split", "width", "height", "format_version", *_OF_A_PHRASE], ()),
    **{name: COLUMNS[name] for name in ("image", "text", "phrases")},
    "boxes": ("box",),
    "label": ("class",),
}

_Phrases = dict[tuple[int, int], list[Box] | None]  # None where the boxes are not known


def read_caption_rows(file: Path, reading: Reading) -> Iterator[Entry]:
    def rows() -> Iterator[tuple[str, dict[str, Any]]]:
        for row in read_rows(file, ROW_COLUMNS):
            if row.fault:
                reading.faults.append(f"{row.place}: {row.fault}")
            elif "label" in row.known and "text" in name_columns(row.cells, ROW_COLUMNS):  # its caption may be empty
                yield row.place, {name: cell for name, cell in row.known.items() if name != "label"}
            else:
                yield row.place, row.known

    return as_entries(rows(), file.parent, reading)


def as_entries(rows: Iterator[tuple[str, dict[str, Any]]], folder: Path, reading: Reading) -> Iterator[Entry]:
    """Rows that each give one phrase of the same caption make one entry, which a fault in any of them spoils."""
    parts: dict[tuple[str, str], list[Entry | None]] = {}
    for place, row in rows:
        entry = None
        with reading.faults.at(place):
            entry = _read_row(row, place, folder, reading)
        if _has_one_phrase(row):
            parts.setdefault((str(row.get("image")), str(row.get("text"))), []).append(entry)
        elif entry:
            yield entry
    for found in parts.values():
        if len(whole := [entry for entry in found if entry]) == len(found):
            with reading.faults.at(whole[0].place):
                yield _joined(whole)


def _has_one_phrase(row: dict[str, Any]) -> bool:
    given = row.get("phrases")
    if given is None:  # "start" or "x" alone may be anything, such as a time
        return "boxes" in row or "bbox" in row or any(row.keys() >= set(names) for names in _CORNERS)
    return isinstance(given, str) and not given.startswith("[")


def _listed_phrases(row: dict[str, Any]) -> list[Any]:
    if not (_has_one_phrase(row) and row.keys() & _OF_A_PHRASE):
        return as_list(cell_list(row["phrases"]), '"phrases"')
    phrase = {"text": row.get("phrases"), "start": row.get("start"), "end": row.get("end")}
    if names := next((names for names in _CORNERS if row.keys() >= set(names)), None):
        return [phrase | {"boxes": [row[name] for name in names]}]
    if isinstance(boxes := row.get("boxes"), str):
        boxes = cell_list(boxes) if boxes.startswith("[") else [re.split(r"[,\s]+", box) for box in cell_list(boxes)]
    if boxes is None and (unclear := sorted(row.keys() & _OF_A_PHRASE - {"start", "end"})):
        raise ValueError(f"has {' and '.join(unclear)}; give a box as its corners, in xmin, ymin, xmax and ymax")
    return [phrase | {"boxes": _NOT_BOXED if boxes is None else boxes}]


def _read_row(row: dict[str, Any], place: str, folder: Path, reading: Reading) -> Entry | None:
    """A fault in one part of the row does not hide those in the others."""
    if not re.fullmatch(rf"{FORMAT_VERSION}(\.0)?", str(version := row.get("format_version", FORMAT_VERSION))):
        raise ValueError(f"has format {brief(version)}, and this release reads {FORMAT_VERSION}; upgrade octobert")
    by_class = "label" in row and "text" not in row
    fields(row, "image", "label" if by_class else "text")
    faults, earlier = reading.faults, len(reading.faults)
    photo = frame = text = split = None
    with faults.at(place):
        photo = reading.photos.open(row["image"], folder)
        frame = box_frame(row, photo) if "phrases" in row or _has_one_phrase(row) else None
    with faults.at(place):
        text, found = class_caption(row["label"], reading.template) if by_class else whole_caption(row["text"])
    with faults.at(place):
        split = checked_split(row.get("split", ""))

    if "phrases" in row or _has_one_phrase(row):
        phrases: _Phrases = {}
        count = 0
        for number, given in enumerate(_listed_phrases(row), 1):
            here = f"{place}, phrase {number}"
            with faults.at(here):
                phrase = fields({"text": given, "boxes": _NOT_BOXED} if isinstance(given, str) else given, "boxes")
                alone, boxes = phrase["boxes"] is _NOT_BOXED, []
                listed = [] if alone else as_list(phrase["boxes"], '"boxes"')
                listed = [listed] if listed and not isinstance(listed[0], list | dict) else listed
                check_box_count(count := count + len(listed))
                for box in listed:
                    with faults.at(here):
                        corners = numbers(box, 4, "a box")
                        if photo and frame:
                            boxes.append(fitted_box(corners, frame, photo, f"the box {brief(box)}, as x0, y0, x1, y1,"))
                if text:
                    named = by_class and not phrase.keys() & {"text", "start", "end"}
                    _add(phrases, (found[0].start, found[0].end) if named else _span(phrase, text), boxes, alone)
        found = _as_records(phrases)
    return Entry(place, photo, text, found, split) if photo and text and len(faults) == earlier else None


def _add(phrases: _Phrases, span: tuple[int, int], boxes: list[Box], alone: bool) -> None:
    if alone:
        phrases.setdefault(span, None)
    else:
        phrases[span] = (phrases.get(span) or []) + boxes


def _as_records(phrases: _Phrases) -> list[AnnotatedPhrase]:
    return [
        AnnotatedPhrase(*span, [WORDS_ALONE] * (phrases[span] is None), distinct(phrases[span] or []))
        for span in sorted(phrases)
    ]


def _joined(entries: list[Entry]) -> Entry:
    check_box_count(sum(len(phrase.boxes) for entry in entries for phrase in entry.phrases))
    if len(splits := {entry.split for entry in entries if entry.split}) > 1:
        raise ValueError(f"the rows of this caption put its photo in {' and '.join(sorted(splits))}")
    phrases: _Phrases = {}
    for phrase in (phrase for entry in entries for phrase in entry.phrases):
        _add(phrases, (phrase.start, phrase.end), phrase.boxes, WORDS_ALONE in phrase.types)
    return entries[0]._replace(phrases=_as_records(phrases), split=next(iter(splits), None))


def _span(phrase: dict[str, Any], text: str) -> tuple[int, int]:
    words = phrase.get("text")
    if not phrase.keys() & {"start", "end"}:
        return _find(words, text)
    start, end = checked_span([phrase.get("start"), phrase.get("end")], text)
    if words is not None and str(words).casefold().split() != text[start:end].casefold().split():
        raise ValueError(f"the span [{start}, {end}] holds {brief(text[start:end])}, not {brief(words)}")
    return start, end


def _find(words: Any, text: str) -> tuple[int, int]:
    """The one place where the words stand whole. Only a capital of theirs can tell two places apart."""
    if not isinstance(words, str) or not words.strip():
        raise ValueError('needs "text", with words of the caption, or "start" and "end"')
    pieces = re.findall(r"\w+|\S", words[: 2 * len(text) + 100])
    pattern = r"\s*".join("['\u2019]" if piece in "'\u2019" else re.escape(piece) for piece in pieces)
    for flags in (re.IGNORECASE,) if words == words.lower() else (re.NOFLAG, re.IGNORECASE):
        places = (match.span(1) for match in re.finditer(f"(?=({pattern}))", text, flags))
        spans = [span for span in places if all(WORD_EDGE.match(text, edge) for edge in span)]
        if len(spans) > 1:
            raise ValueError(f'{brief(words)} is in the caption at {brief(spans)}; choose with "start" and "end"')
        if spans:
            return spans[0]
    raise ValueError(f"{brief(words)} is not in the caption")
