"""Writes tables as Markdown, CSV and LaTeX. A system's name stays text in each."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from dataset_builder.sheets import csv_bytes

from .intervals import Estimate

CSV_COLUMNS = ["table", "row", "score", "value", "low", "high", "rules", "cases"]

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {"\u2020": r"\dag{}"}
_LATEX |= {character: f"\\{character}" for character in "&%$#_{}"}


class Table(NamedTuple):
    title: str
    note: str
    columns: dict[str, str]  # key and heading
    rows: list[tuple[str, Mapping[str, Estimate | float | str]]]
    cases: str = ""  # their fingerprint, if each row stands by itself on them


def cell_text(key: str, cell: Estimate | float | str | None) -> str:
    """Logarithms as they are, and shares in percent."""
    if cell is None or isinstance(cell, str):
        return cell or ""
    digits, scale = (2, 1) if key.startswith("log") else (1, 100)
    value, *interval = (f"{scale * number:z.{digits}f}" for number in (cell if isinstance(cell, tuple) else [cell]))
    return f"{value} [{', '.join(interval)}]" if interval else value


def _grid(table: Table, escape: Callable[[str], str]) -> list[list[str]]:
    """The header and the rows, without the columns that no row fills."""
    keys = [key for key in table.columns if any(key in cells for _, cells in table.rows)]
    rows = [
        [escape(name), *(escape(c) if isinstance(c := cells.get(key), str) else cell_text(key, c) for key in keys)]
        for name, cells in table.rows
    ]
    return [["", *(escape(table.columns[key]) for key in keys)], *rows]


def markdown(tables: Sequence[Table], preface: str) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", " ".join(text.split()))

    parts = [preface]
    for table in tables:
        header, *rows = _grid(table, escape)
        lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
        parts += [
            f"## {escape(table.title)}",
            escape(table.note),
            "\n".join(f"| {' | '.join(line)} |" for line in lines),
        ]
    return "\n\n".join(parts) + "\n"


def latex(tables: Sequence[Table], preface: str) -> str:
    def escape(text: str) -> str:
        return "".join(_LATEX.get(character, character) for character in " ".join(text.split()))

    lines = [r"% Needs \usepackage{booktabs,adjustbox}."]
    for table in tables:
        header, *rows = (" & ".join(line) + r" \\" for line in _grid(table, escape))
        caption = escape(f"{table.title}. {table.note} {preface}")  # a table is often copied alone
        lines += ["", r"\begin{table*}", r"\centering", rf"\caption{{{caption}}}"]
        lines += [r"\begin{adjustbox}{max width=\textwidth}", rf"\begin{{tabular}}{{l{'r' * header.count(' & ')}}}"]
        lines += [r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", r"\end{adjustbox}"]
        lines.append(r"\end{table*}")
    return "\n".join(lines) + "\n"


def _figure(number: float) -> float | str:
    """An infinite log G-PPL is written out, since a blank would read as no figure."""
    return round(number, 5) if math.isfinite(number) else str(number)


def long_csv(tables: Sequence[Table], rules: str) -> bytes:
    """A line for each figure, with shares in 0..1."""
    lines: list[list[Any]] = [CSV_COLUMNS]
    for table in tables:
        for name, cells in table.rows:
            for key in filter(cells.__contains__, table.columns):
                cell = cells[key]
                figures = [_figure(number) for number in cell] if isinstance(cell, tuple) else [cell, "", ""]
                lines.append([table.title, name, key, *figures, rules, table.cases])
    return csv_bytes(lines)
