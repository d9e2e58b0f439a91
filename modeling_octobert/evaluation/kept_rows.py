"""Keeps rows of an earlier table, for systems whose results are not at hand, where the cases are still the same."""

import csv
import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from dataset_builder.file_errors import reading

from .intervals import Estimate
from .table_formats import CSV_COLUMNS, Table
from .tables import BUDGETS

MARK = " \u2020"
_NOTE = f"{MARK} Kept from an earlier run on the same cases."

logger = logging.getLogger(__name__)

_Rows = dict[str, dict[str, Any]]  # each row's cells


def with_kept_rows(tables: Sequence[Table], file: Path, rules: str, systems: Collection[str]) -> list[Table]:
    """No row of `systems` is kept, since it would be stale; nor is a figure that compares two systems."""
    earlier, kept_names, merged = _read(file, rules), set[str](), []
    for table in tables:
        old = earlier.get((table.title, table.cases), {}) if table.cases or table.title == BUDGETS else {}
        rows, place = list(table.rows), len(table.rows)
        for name in reversed(old):  # each goes before the row that followed it
            if name in (names := [name for name, _ in rows]):
                place = names.index(name)
            elif not _is_stale(name, systems) and (table.cases or name in kept_names):
                rows.insert(place, (name + MARK, old[name]))
                kept_names.add(name)
        if table.cases and not old and any(title == table.title and cases for title, cases in earlier):
            logger.warning("%s: no row of %r is kept, since its cases were not the same", file, table.title)
        merged.append(table._replace(rows=rows, note=table.note + _NOTE * (len(rows) > len(table.rows))))
    return merged


def _is_stale(row: str, systems: Collection[str]) -> bool:
    named = (row == name or row.startswith(f"{name}, ") or row.endswith(f": {name}") for name in systems)
    return " minus " in row or any(named)


def _read(file: Path, rules: str) -> dict[tuple[str, str], _Rows]:
    """By a table's title and the fingerprint of its cases."""
    tables: dict[tuple[str, str], _Rows] = defaultdict(lambda: defaultdict(dict))
    with reading(file, csv.Error), file.open(encoding="utf-8-sig", newline="") as stream:
        lines = csv.DictReader(stream)
        if missing := [column for column in CSV_COLUMNS if column not in (lines.fieldnames or ())]:
            raise ValueError(f"has no column {missing[0]!r}; give a results.csv as `octobert table` wrote it")
        for line in lines:
            if None in line.values():
                raise ValueError(f"line {lines.line_num} is cut short")
            if line["rules"] != rules:
                raise ValueError(f"line {lines.line_num} was scored by the {line['rules']!r} rules, not by {rules!r}")
            ends = [line[end].removeprefix("'") for end in ("value", "low", "high")]
            cell = Estimate(*map(float, ends)) if line["low"] else line["value"]
            name = line["row"].removeprefix("'").removesuffix(MARK)
            tables[line["table"], line["cases"]][name][line["score"]] = cell
    return tables
