"""Reads people's ratings of words: the Glasgow Norms, the MRC database, or a table with named columns."""

import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, islice, zip_longest
from pathlib import Path
from statistics import fmean

from dataset_builder.gova_words import fold

from .columns import RATINGS
from .spelling import spellings

_NAMES = {
    "word": ("word", "words"),
    "familiarity": ("familiarity", "fam"),
    "concreteness": ("concreteness", "conc", "cnc"),
    "imageability": ("imageability", "imagability", "imag", "img"),
}
_MEAN = {"m", "mean", "avg", "average", "rating"}
_UNRATED = {"", "-", "\u2013", "\u2014", ".", "na", "n/a", "#n/a", "nan", "null", "none"}
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,2})?")
_HEADER_WITHIN = 50  # rows

Row = tuple[int, list[str]]  # its line, and its cells


@dataclass(frozen=True)
class Norms:
    scales: list[str]  # those of RATINGS that the file has
    entries: dict[str, dict[str, list[float]]]  # word, scale, and its rating in each row that has one

    def entry_for(self, word: str) -> str:
        """The spelling with the most ratings, or the word's own in a tie. A sense, as "pan (pot)", is never taken."""
        return max(spellings(fold(word)), key=lambda spelling: len(self.entries.get(spelling, {})))

    def ratings(self, word: str) -> dict[str, float]:
        found = self.entries.get(self.entry_for(word), {})
        return {scale: fmean(found[scale]) if scale in found else math.nan for scale in self.scales}

    def is_averaged(self, word: str) -> bool:
        return any(len(set(values)) > 1 for values in self.entries.get(self.entry_for(word), {}).values())


def read_norms(file: Path) -> Norms:
    try:
        header, rows = _table(file, file.read_text(encoding="utf-8-sig"))
    except (UnicodeDecodeError, csv.Error) as error:
        raise ValueError(f"{file}: is not a table in UTF-8 text; save it as CSV UTF-8 ({error})") from error
    meanings = [_meaning(name) for name in header]
    if twice := [name for name in _NAMES if meanings.count(name) > 1]:
        raise ValueError(f"{file}: has {meanings.count(twice[0])} columns for {twice[0]}; keep one")
    cells: dict[str, list[tuple[str, int, float]]] = defaultdict(list)
    for line, row in rows:
        if any(row[len(header) :]):
            raise ValueError(f"{file}, line {line}: has more cells than the header; is a decimal comma unquoted?")
        named = dict(zip(meanings, row, strict=False))
        if not named.get("word") or _is_header(row):
            continue
        for scale in RATINGS:
            if (cell := named.get(scale, "").lower().replace(",", ".").replace("\u2212", "-")) in _UNRATED:
                continue
            if not _NUMBER.fullmatch(cell):
                raise ValueError(f"{file}, line {line}: {scale} must be a number or blank, got {named[scale]!r}")
            cells[scale].append((fold(named["word"]), line, float(cell)))

    entries: dict[str, dict[str, list[float]]] = {}
    for scale, found in cells.items():
        negative = {value: line for _, line, value in found if value < 0}
        if len(negative) == 1:
            [(value, line)] = negative.items()
            raise ValueError(f"{file}, line {line}: a {scale} of {value:g} looks like a code for unrated; blank it")
        for word, _, value in found:
            if value or negative:  # 0 means unrated, unless the scale runs through it
                entries.setdefault(word, {}).setdefault(scale, []).append(value)
    if not entries:
        raise ValueError(f"{file}: has a header but no row with both a word and a rating")
    return Norms([scale for scale in RATINGS if any(scale in entry for entry in entries.values())], entries)


def _meaning(name: str) -> str:
    """Of "CNC", "Conc.M" or "Mean concreteness (1-7)". A column such as "CNC SD" means nothing here."""
    parts = [part for part in re.findall(r"[^\W_]+", re.sub(r"\(\s*\d.*\)", "", name.lower())) if part not in _MEAN]
    return next((meaning for meaning, names in _NAMES.items() if " ".join(parts) in names), "")


def _is_header(cells: list[str]) -> bool:
    meanings = set(map(_meaning, cells))
    return "word" in meanings and not meanings.isdisjoint(RATINGS)


def _table(file: Path, text: str) -> tuple[list[str], list[Row]]:
    """The column names, and the rows below them. The separator is the one that makes a header of some line."""
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        rows = ((reader.line_num, cells) for row in reader if any(cells := [cell.strip() for cell in row]))
        if header := next((cells for _, cells in islice(rows, _HEADER_WITHIN) if _is_header(cells)), None):
            body = list(rows)
            if text.count('"') % 2:  # the rows after it would be read as one cell
                raise ValueError(f"{file}: has a quotation mark that is never closed")
            if body and {"m", "sd"} <= {cell.lower() for cell in body[0][1]}:  # Glasgow: a scale stands over M, SD, N
                pairs = list(zip_longest(header, body.pop(0)[1], fillvalue=""))
                scales: Iterator[str] = accumulate((above for above, _ in pairs), lambda left, name: name or left)
                header = [f"{s} {below}" if below else above for s, (above, below) in zip(scales, pairs, strict=True)]
            return header, body
    raise ValueError(
        f"{file}: no row names a word column and a rating; expected a header such as word,{','.join(RATINGS)}"
    )
