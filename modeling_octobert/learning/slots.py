"""The English tokens that a taught word can stand in place of, by its part of speech."""

import csv
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

ADJECTIVES = """red blue green white black brown yellow orange pink purple gray large small big little young old long
    tall dark colorful striped wooden blond furry fluffy tan light bright""".split()

_WORD_LIST = Path(__file__).parents[1] / "training" / "words.tsv"
_PRONOUNS = "he she it him her me us them they this that someone somebody something".split()
_SPACE = "\u0120"  # as a token spells it


@cache
def _things() -> frozenset[str]:
    with _WORD_LIST.open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["thing"] == "1"]
    return frozenset(form for row in rows for form in (row["word"], row["plural"]) if form)


@lru_cache(8)
def slot(tokenizer: Any, num_tokens: int, kind: str | None) -> Tensor:
    """A bit for each token. A word of no `kind` serves as a noun and as a name."""
    if kind == "adjective":
        words = frozenset(ADJECTIVES)
    else:
        words = _things() if kind == "noun" else _things().union(_PRONOUNS)
    bits = np.zeros(num_tokens, dtype=bool)
    for token, index in tokenizer.get_vocab().items():
        # With no space before it, a token starts a sentence if it has a capital, and else goes on with a word.
        if token.startswith(_SPACE) or token[0].isupper():
            bits[index] = token.removeprefix(_SPACE).lower() in words
    bits[tokenizer.unk_token_id] = kind != "adjective"  # It stands for the words of several tokens, most of them nouns.
    return torch.from_numpy(np.packbits(bits, bitorder="little"))
