"""Cuts CSV, TSV and Excel files into rows of cells, and reads what a cell holds."""

import ast
import csv
import json
import re
import warnings
import zipfile
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from .faults import brief
from .file_errors import reading
from .limits import MAX_ROW_LINES, MAX_UNPACKED_BYTES
from .text_files import Line, checked_line

# How R, pandas and Excel write a missing value. "nan", "null" and "none" are words.
_MISSING = frozenset(["", *"NA <NA> NaN N/A n/a #N/A #NULL! #REF! #VALUE! #NAME? #DIV/0!".split()])
_LIST = re.compile(r"""\s*(\[|c?\((["'].*["'],?|[\d\s.,]+,[\d\s.]+)\)\s*$)""", re.DOTALL)
_LIST_PART = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\]|\d+\.?\d*)(\s+(?=['"\[\d]))?""")
_PHOTO_NAME = re.compile(r"\.(jpe?g|png|webp|bmp|gif|tiff?|heic)\b", re.IGNORECASE)
_STRAY_QUOTE = 'has a stray quote; put quotes around the whole cell, and write "" for one inside it'


class CellRow(NamedTuple):
    number: int  # of the line on which it starts
    cells: list[str]
    fault: str | None = None


def split_line(text: str, separator: str) -> list[str]:
    """The cells of one line, or none if it cannot be parsed."""
    try:
        return next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []


def text_rows(lines: Iterator[Line], separator: str, width: int) -> Iterator[CellRow]:
    """The rows below a header of `width` cells. The lines that a stray quote swallowed are read again."""
    again: deque[Line] = deque()
    taken: list[Line] = []

    def take() -> Iterator[str]:
        while len(taken) < MAX_ROW_LINES:
            line = again.popleft() if again else next(lines, None)
            if line is None:
                return
            taken.append(line)
            yield line.text

    while True:
        taken.clear()
        fault = None
        try:
            cells = next(csv.reader(take(), delimiter=separator, skipinitialspace=True, strict=True), None)
            if cells is None:
                return
            if len(taken) > 1 and all(_is_whole_row(line.text, separator, width) for line in taken):
                raise csv.Error("the quotes belong to different rows")
        except csv.Error as error:
            again.extendleft(reversed(taken[1:]))
            del taken[1:]
            cells = []
            if "field limit" in str(error):
                fault = f"has a cell past the limit of {csv.field_size_limit():,} characters"
            elif separator == "\t":  # plain TSV has no quoting
                cells = taken[0].text.rstrip("\n").split("\t")
            else:
                fault = _STRAY_QUOTE
        try:
            checked_line("".join(line.text for line in taken))
        except ValueError as error:
            cells = []
            fault = str(error)
        yield CellRow(taken[0].number, cells, fault)


def _is_whole_row(text: str, separator: str, width: int) -> bool:
    """A cell's second line may well hold a comma, but hardly a tab or the name of a photo. It may be empty."""
    if not text.strip():
        return True
    return bool(_PHOTO_NAME.search(text)) or (separator == "\t" and 0 < width - 1 <= text.count("\t"))


def worksheets(file: Path) -> dict[str, list[CellRow]]:
    """The rows of each visible sheet of an Excel workbook, as text. A formula gives its last value."""
    import openpyxl  # only workbooks need it

    with reading(file), file.open("rb") as stream, warnings.catch_warnings(action="ignore"):
        try:
            if sum(part.file_size for part in zipfile.ZipFile(stream).infolist()) > MAX_UNPACKED_BYTES:
                raise ValueError(f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES // 10**9} GB")
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            return {sheet.title: _sheet_rows(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}
        except Exception as error:  # the zip, the XML and the workbook each have errors of their own
            raise ValueError(f"cannot be read as a workbook ({error}); save it as .xlsx, with no password") from error


def _sheet_rows(sheet: Any) -> list[CellRow]:
    sheet.reset_dimensions()  # some programs state a wrong size, which would cut the sheet short
    rows = []
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cells = ["" if value is None else str(value) for value in values]
        if any(cells):
            rows.append(CellRow(number, cells))
    return rows


def is_missing(cell: str) -> bool:
    return cell.strip() in _MISSING


def is_list(cell: str) -> bool:
    """Whether the cell is written as a list of JSON, Python, NumPy or R."""
    return bool(_LIST.match(cell))


def cell_list(cell: Any) -> Any:
    """A cell of several items: a list, or items with ; or | between them. Only text is changed.

    An item that is marked as missing becomes None.
    """
    if not isinstance(cell, str):
        return cell
    if is_list(cell):
        return _written_list(cell.strip())
    items = [part.strip() for part in re.split(r"[;|\n]", cell)]
    return [None if is_missing(item) else item for item in items if item]


def _written_list(cell: str) -> list[Any]:
    with suppress(ValueError, RecursionError):
        return list(json.loads(cell))
    # NumPy writes no commas, and Python would join 'cat' 'dog' into one word.
    with_commas = _LIST_PART.sub(lambda part: f"{part[1]}, " if part[2] else part[1], cell.removeprefix("c"))
    try:
        with warnings.catch_warnings(action="ignore"):
            value = json.loads(json.dumps(ast.literal_eval(with_commas)))  # tuples become lists
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise ValueError(f'{brief(cell)} is not a JSON list; write ["a", "b"] or a; b') from None
    return value if isinstance(value, list) else [value]
