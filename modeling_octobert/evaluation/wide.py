"""The wide test: every content word that is boxed on enough photos, not the listed seen words alone."""

import random
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dataset_builder.gova_words import FUNCTION_WORDS, fold, in_any_number

MIN_PHOTOS = 5  # not cases: the captions of one photo stand or fall together
MAX_CASES = 80  # the paper's quota

_WHOLE_WORD = re.compile(r"(?<![\w'\u2019-])[^\W\d_]{2,}(?![\w-])")

Row = Mapping[str, Any]


def with_wide_cases(rows: Sequence[Row], held_out: Sequence[str], seed: int) -> list[Row]:
    """The rows, with the wide test's cases in place of their own."""
    found = defaultdict(list)
    for row in rows:
        for caption in row["captions"]:
            for case in _candidates(caption):
                found[case["word"]].append((row["photo_id"], caption["number"], case))
    unseen, cases = in_any_number(held_out), defaultdict(list)
    for word, places in found.items():
        if fold(word) not in unseen and len({photo_id for photo_id, _, _ in places}) >= MIN_PHOTOS:
            drawn = random.Random(f"{seed}/seen/{word}").sample(places, min(MAX_CASES, len(places)))
            for photo_id, number, case in drawn:
                cases[photo_id, number].append(case)
    return [
        {**row, "captions": [{**c, "cases": cases[row["photo_id"], c["number"]]} for c in row["captions"]]}
        for row in rows
    ]


def _candidates(caption: Row) -> Iterator[dict[str, Any]]:
    """As in the seen test: a word's first place in a boxed phrase, in lower case, and not as part of a compound."""
    taken = set()
    for phrase in caption["phrases"]:
        for match in _WHOLE_WORD.finditer(caption["text"]):
            word, (start, end) = match[0], match.span()
            boxed = phrase["boxes"] and phrase["start"] <= start and end <= phrase["end"]
            if boxed and word.islower() and word not in FUNCTION_WORDS and word not in taken:
                taken.add(word)
                yield {"word": word, "start": start, "end": end, "boxes": phrase["boxes"]}
