"""Reads rows from CSV, TSV and JSON Lines as people and spreadsheets save them, and writes tidy CSV."""

import csv
import json
import math
import os
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from .faults import brief
from .folders import new_file
from .limits import MAX_ROW_LINES, MAX_TITLE_LINES
from .text_files import Line, checked_line, json_row, read_lines

Columns = Mapping[str, Sequence[str]]  # each name of ours, and the others that users give its column

COLUMNS: Columns = {
    "image": "file path photo picture img file_name file_path image_file image_name image_path img_path".split(),
    "text": ("caption", "sentence"),
    "phrases": ("phrase",),
    "targets": ("target",),
    "candidates": ("candidate",),
}
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")


_SEPARATORS = ",\t;|"
_NUMBER = re.compile(r" *[+-](\d+|\d*[.,]\d+)([eE][+-]?\d+)?")


class Row(NamedTuple):
    number: int  # of the line on which it starts
    place: str  # "rows.csv, line 3"
    cells: dict[str, Any]  # all that the user wrote, under the user's own headings
    known: dict[str, Any]  # the cells that we have a name for and that are not empty, under our names
    fault: str | None = None

    def fields(self) -> dict[str, Any]:
        """`known`, or a ValueError if the row could not be read."""
        if self.fault:
            raise ValueError(self.fault)
        return dict(self.known)


def read_rows(
    file: str | os.PathLike[str], columns: Columns = COLUMNS, required: Collection[str] = ("image",)
) -> Iterator[Row]:
    """Each row that is not empty, as soon as it is read. A faulty row has a `fault`, and spoils no other.

    A sheet's header is its first line that names every `required` column, and its cells are text. Only a file that
    cannot be opened, or has no such header, raises.
    """
    file = Path(file)
    lines = read_lines(file)
    filled = (line for line in lines if line[1].strip())  # a sheet's cell may hold an empty line
    above: list[Line] = []
    if file.suffix.lower() not in JSON_SUFFIXES:
        for number, line in islice(filled, MAX_TITLE_LINES + 1):
            above.append((number, line))
            if line.lstrip().startswith("{"):
                break
            separator, header = _as_header(line, columns)
            if set(required) <= _ours(header, columns).keys():
                yield from _sheet_rows(file, number, header, separator, lines, columns)
                return
        else:
            if above:
                wanted = " and ".join(f"{name} (or {', '.join(columns[name][:3])})" for name in required)
                first = brief(above[0][1].strip())
                raise ValueError(f"{file}: has no header that names the columns {wanted}; it starts with {first}")
    for number, line in chain(above, filled):
        try:
            cells = json_row(line)
            row = _row(file, number, cells, name_columns(cells, columns))
        except ValueError as error:
            row = _row(file, number, {}, {}, str(error))
        yield row


def name_columns(headings: Iterable[str], columns: Columns = COLUMNS) -> dict[str, str]:
    """The user's heading for each name of ours. Our own name goes before the others."""
    named = {}
    for name, found in _ours(headings, columns).items():
        found = [heading for heading in found if _plain(heading) == _plain(name)] or found
        if len(found) > 1:
            raise ValueError(f"both {brief(found[0])} and {brief(found[1])} could be the {name}; call one {name!r}")
        named[name] = found[0]
    return named


def cell_list(cell: Any) -> Any:
    """A sheet's cell of several items: a JSON list, or items with ; or | between them. Only text is changed."""
    if not isinstance(cell, str):
        return cell
    if cell.lstrip().startswith("["):
        try:
            return json.loads(cell)
        except (ValueError, RecursionError):
            raise ValueError(f'{brief(cell)} is not a JSON list; write ["a", "b"] or a; b') from None
    return [item for part in re.split(r"[;|\n]", cell) if (item := part.strip())]


def write_rows(stream: TextIO, rows: Iterable[Iterable[Any]]) -> None:
    """CSV lines. Missing and infinite numbers are blank, and text that a spreadsheet would run gets an apostrophe."""
    csv.writer(stream).writerows(map(_as_cell, row) for row in rows)


def write_sheet(file: str | os.PathLike[str], records: Iterable[Mapping[str, Any]]) -> None:
    """A CSV file, whole or not at all, with a column for each key of any record."""
    records = list(records)
    header = list(dict.fromkeys(key for record in records for key in record))
    with new_file(file) as aside, aside.open("w", encoding="utf-8", errors="replace", newline="") as stream:
        write_rows(stream, chain([header], (map(record.get, header) for record in records)))


def _as_cell(value: Any) -> Any:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, float) and not math.isfinite(value):
        return None
    formula = isinstance(value, str) and value.lstrip().startswith(tuple("=+-@"))
    return f"'{value}" if formula and not _NUMBER.fullmatch(value) else value


def _plain(heading: str) -> str:
    return re.sub(r"[\s_.\ufeff-]", "", heading).casefold()


def _ours(headings: Iterable[str], columns: Columns) -> dict[str, list[str]]:
    names = {_plain(other): name for name, others in columns.items() for other in (name, *others)}
    found: dict[str, list[str]] = {}
    for heading in headings:
        if name := names.get(_plain(heading)):
            found.setdefault(name, []).append(heading)
    return found


def _as_header(line: str, columns: Columns) -> tuple[str, list[str]]:
    """The separator that gives the most names of ours, and the headings that it gives."""
    ways: list[tuple[str, list[str]]] = []
    for separator in _SEPARATORS:
        with suppress(csv.Error):
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            ways.append((separator, [cell.strip() for cell in cells]))
    return max(ways, key=lambda way: (len(_ours(way[1], columns)), len(way[1])), default=(",", []))


def _sheet_rows(
    file: Path, number: int, header: list[str], separator: str, lines: Iterator[Line], columns: Columns
) -> Iterator[Row]:
    try:
        checked_line("".join(header))
        named = name_columns(header, columns)
    except ValueError as error:
        raise ValueError(f"{file}, line {number}: {error}") from None
    headings: dict[str, bool] = {}  # all distinct, and whether the user wrote it
    for index, given in enumerate(header, 1):
        heading = given or f"column {index}"
        while heading in headings:
            heading += f" {index}"
        headings[heading] = bool(given)
    for number, cells, fault in _records(lines, separator):
        stripped = [cell.strip().lstrip("\ufeff") for cell in cells]
        if not fault and (not any(stripped) or stripped == header):  # files joined end to end repeat their header
            continue
        if any(stripped[len(header) :]):
            fault = f"has {len(cells)} cells, and the header {len(header)}; put quotes around text with {separator!r}"
        pairs = zip_longest(headings, cells[: len(header)], fillvalue="")
        kept = {heading: cell for heading, cell in pairs if headings[heading] or cell.strip()}
        yield _row(file, number, kept, named, fault, strip=True)


def _records(lines: Iterator[Line], separator: str) -> Iterator[tuple[int, list[str], str | None]]:
    """A quote that is never closed takes the lines after it, so they are read again."""
    again: deque[Line] = deque()
    taken: list[Line] = []

    def take() -> Iterator[str]:
        while len(taken) < MAX_ROW_LINES and (line := again.popleft() if again else next(lines, None)):
            taken.append(line)
            yield line[1]

    while True:
        taken.clear()
        fault = None
        try:
            cells = next(csv.reader(take(), delimiter=separator, skipinitialspace=True, strict=True), None)
        except csv.Error as error:
            again.extendleft(reversed(taken[1:]))
            del taken[1:]
            if "field limit" in str(error):
                cells, fault = [], f"has a cell past the limit of {csv.field_size_limit():,} characters"
            elif separator == "\t":  # plain TSV has no quoting
                cells = taken[0][1].rstrip("\n").split("\t")
            else:
                cells, fault = [], 'has a stray quote; put quotes around the whole cell, and write "" for one inside it'
        if cells is None:
            return
        try:
            for _, line in taken:
                checked_line(line)
        except ValueError as error:
            cells, fault = [], str(error)
        yield taken[0][0], cells, fault


def _row(
    file: Path, number: int, cells: dict[str, Any], named: dict[str, str], fault: str | None = None, strip: bool = False
) -> Row:
    known = {name: cells[heading] for name, heading in named.items() if cells.get(heading) is not None}
    if strip:
        known = {name: cell.strip() for name, cell in known.items() if cell.strip()}
    return Row(number, f"{file}, line {number}", cells, {} if fault else known, fault)
