"""Reads the general word list, which `training/words.md` describes."""

import csv
from itertools import islice
from pathlib import Path
from typing import NamedTuple

WORDS = Path(__file__).parents[1] / "training" / "words.tsv"


class Entry(NamedTuple):
    word: str
    plural: str  # or "" if it has none
    thing: bool
    log_prior: float
    is_plural: bool = False


def read_entries(limit: int | None = None) -> list[Entry]:
    """The commonest words come first."""
    with WORDS.open(encoding="utf-8", newline="") as file:
        rows = islice(csv.DictReader(file, delimiter="\t"), limit)
        return [
            Entry(row["word"], row["plural"], row["thing"] == "1", float(row["log_prior"]), row["is_plural"] == "1")
            for row in rows
        ]
