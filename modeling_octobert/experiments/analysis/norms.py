"""Reads people's ratings of words: the Glasgow Norms, the MRC database, or a table with named columns."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from dataset_builder.faults import brief
from dataset_builder.gova_words import fold
from dataset_builder.sheets import read_rows

from .columns import RATINGS
from .spelling import spellings

_NAMES = {
    "familiarity": ("familiarity", "fam"),
    "concreteness": ("concreteness", "conc", "cnc"),
    "imageability": ("imageability", "imagability", "imag", "img"),
}
_MEAN = {"m", "mean", "avg", "average", "rating"}
_UNRATED = {"", "-", "\u2013", "\u2014", ".", "na", "n/a", "#n/a", "nan", "null", "none"}
_NUMBER = re.compile(r"[+-]?(\d{1,20}(\.\d*)?|\.\d+)(e[+-]?\d{1,2})?")
_SUMMARY = re.compile(
    r"((grand|overall|column|sub) ?)?"
    r"(totals?|sums?|count|n|means?|averages?|avg|median|min(imum)?|max(imum)?"
    r"|s\.?d|std|std?\.? ?dev|standard deviation)"
    r"[.:]?( ?\(n ?=.*\))?"
)


class _Rated(NamedTuple):
    line: int
    word: str
    cells: dict[str, str]  # by scale, without those that are blank


@dataclass(frozen=True)
class Norms:
    scales: list[str]  # those of RATINGS that the file has
    entries: dict[str, dict[str, list[float]]]  # word, scale, and its rating in each row that has one
    summaries: list[str]  # the rows that were left out as totals or means

    def entry_for(self, word: str) -> str:
        """The spelling with the most ratings, or the word's own in a tie. A sense, as "pan (pot)", is never taken."""
        return max(spellings(fold(word)), key=lambda spelling: len(self.entries.get(spelling, {})))

    def ratings(self, word: str) -> dict[str, float]:
        found = self.entries.get(self.entry_for(word), {})
        return {scale: fmean(found[scale]) if scale in found else math.nan for scale in self.scales}

    def span(self, scale: str) -> str:
        """Its lowest and highest rating, since a file does not say what its scale is."""
        ratings = [rating for entry in self.entries.values() for rating in entry.get(scale, [])]
        return f"{min(ratings):z.1f} to {max(ratings):z.1f}"

    def is_averaged(self, word: str) -> bool:
        return any(len(set(values)) > 1 for values in self.entries.get(self.entry_for(word), {}).values())


def read_norms(file: Path) -> Norms:
    rows, summaries = list(_rated_rows(file)), []
    while rows and _SUMMARY.fullmatch(fold(rows[-1].word)):  # elsewhere, "total" and "mean" are words like any other
        summaries.append(rows.pop())
    rated = [(row, {scale: _number(file, row, scale) for scale in row.cells}) for row in rows]
    plain = [max(values.values()) for row, values in rated if not _SUMMARY.fullmatch(fold(row.word))]
    ceiling = 2 * max(map(abs, plain), default=math.inf)  # unless their figures are off the scale
    summaries += [row for row, values in rated if max(values.values()) > ceiling]
    rated = [(row, values) for row, values in rated if max(values.values()) <= ceiling]

    entries: dict[str, dict[str, list[float]]] = defaultdict(dict)
    for scale in RATINGS:
        found = [(row, values[scale]) for row, values in rated if scale in values]
        negative = {value: row.line for row, value in found if value < 0}
        if len(negative) == 1:
            [(value, line)] = negative.items()
            raise ValueError(f"{file}, line {line}: a {scale} of {value:g} looks like a code for unrated; blank it")
        for row, value in found:
            if value or negative:  # 0 means unrated, unless the scale runs through it
                entries[fold(row.word)].setdefault(scale, []).append(value)
    if not entries:
        raise ValueError(
            f"{file}: has no row with both a word and a rating; expected a header such as word,{','.join(RATINGS)}"
        )
    scales = [scale for scale in RATINGS if any(scale in entry for entry in entries.values())]
    return Norms(scales, dict(entries), [f"{brief(row.word)} on line {row.line}" for row in sorted(summaries)])


def _rated_rows(file: Path) -> Iterator[_Rated]:
    joined: dict[str, str] = {}
    for index, row in enumerate(read_rows(file, {"word": ["words"]}, required=["word"])):
        if row.fault:
            raise ValueError(f"{row.place}: {row.fault}")
        cells = {heading: str(cell).strip() for heading, cell in row.cells.items()}
        if {"m", "sd"} <= {cell.lower() for cell in cells.values()}:  # Glasgow: a scale stands over M, SD, N
            joined = joined if index else _joined_headings(cells)
            continue
        named = [(_scale(joined.get(heading, heading)), cell) for heading, cell in cells.items()]
        columns = [(scale, cell) for scale, cell in named if scale]
        scales = [scale for scale, _ in columns]
        twice = [scale for scale in scales if scales.count(scale) > 1]
        if twice:
            raise ValueError(f"{file}: has {scales.count(twice[0])} columns for {twice[0]}; keep one")
        given = {scale: cell for scale, cell in columns if cell.lower() not in _UNRATED}
        if given and "word" in row.known:
            yield _Rated(row.number, str(row.known["word"]), given)


def _joined_headings(second_row: dict[str, str]) -> dict[str, str]:
    joined, scale = {}, ""
    for heading, below in second_row.items():
        scale = scale if re.fullmatch(r"column \d+", heading) else heading  # as `read_rows` names a blank heading
        joined[heading] = f"{scale} {below}"
    return joined


@lru_cache(4096)
def _scale(heading: str) -> str | None:
    """Of "CNC", "Conc.M" or "Mean concreteness (1-7)". A column such as "CNC SD" has none."""
    parts = re.findall(r"[^\W_]+", re.sub(r"\(\s*\d[^()]*\)", "", heading.lower()))
    name = " ".join(part for part in parts if part not in _MEAN and not part.isdigit())  # a repeated one has a number
    return next((scale for scale, names in _NAMES.items() if name in names), None)


def _number(file: Path, row: _Rated, scale: str) -> float:
    text = row.cells[scale].lower().replace(",", ".").replace("\u2212", "-")
    if not _NUMBER.fullmatch(text):
        raise ValueError(f"{file}, line {row.line}: {scale} must be a number or blank, got {brief(row.cells[scale])}")
    return float(text)
