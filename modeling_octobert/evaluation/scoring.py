"""How a test's records become scores and tables. Every test but the paper's own is described by a `Scoring`."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .intervals import Records

WHOLE = ""  # in the place of a part: the whole test
EACH = "*"  # a column for each part that the results have; "{part}" in its heading is the part's name

Samples = dict[str, np.ndarray]  # each score of the records themselves, and then of each resample


class Column(NamedTuple):
    heading: str
    score: str
    part: str = WHOLE


class Layout(NamedTuple):
    """A table with a row for each system."""

    title: str
    note: str
    columns: list[Column]


def by_form(record: Mapping[str, Any]) -> list[str]:
    return [record["form"]]


def no_parts(record: Mapping[str, Any]) -> list[str]:
    return []


class Scoring(NamedTuple):
    unit: str  # "phrases" for what `locate` answers, and otherwise "cases"
    samples: Callable[[Records], Samples]
    layouts: list[Layout]
    parts: Callable[[Mapping[str, Any]], list[str]] = no_parts  # those of a record, which are also scored by themselves
    of_presence: bool = False  # whether it needs a system that says how sure it is
