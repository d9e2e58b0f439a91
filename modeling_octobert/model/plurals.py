"""English plurals: of a taught word, and how far a mask calls for one."""

import re
from functools import lru_cache
from typing import Any

import numpy as np

_IRREGULAR = {"man": "men", "woman": "women", "child": "children", "person": "people", "mouse": "mice"}
_IRREGULAR |= {"foot": "feet", "tooth": "teeth", "goose": "geese", "potato": "potatoes", "tomato": "tomatoes"}
_IRREGULAR |= {word: word[:-1] + "ves" for word in "scarf leaf wolf shelf loaf calf".split()} | {"knife": "knives"}
_PRIOR = 0.5  # the odds of the plural where the caption allows both


def plural(word: str) -> str | None:
    """None if it looks like a plural already, or does not end in a Latin letter."""
    if not (last := re.search(r"[a-z]+$", word, re.IGNORECASE)) or re.search(r"[^su]s$", word, re.IGNORECASE):
        return None
    if irregular := _IRREGULAR.get(last[0].lower()):
        return word[: last.start() + 1] + irregular[1:]
    if re.search(r"[^aeiou]y$", word):
        return word[:-1] + "ies"
    return word + ("es" if re.search(r"(s|x|z|ch|sh)$", word, re.IGNORECASE) else "s")


def is_plural(word: str) -> bool:
    """By its spelling alone."""
    return word.lower() in _IRREGULAR.values() or bool(re.fullmatch(r"[a-z-]{2,}[a-rtv-z]s", word, re.IGNORECASE))


@lru_cache(4)
def plural_tokens(tokenizer: Any) -> np.ndarray:
    """Those that are another token with an s, and the irregular ones."""
    vocabulary = tokenizer.get_vocab()
    words = (token[1:] for token in vocabulary if re.fullmatch("\u0120[a-z]{3,}", token))  # it stands for a space
    forms = {form for word in words if (form := plural(word))} - {"this", "does"} | set(_IRREGULAR.values())
    return np.array([index for token, index in vocabulary.items() if token.lstrip("\u0120").lower() in forms], int)


def plural_share(tokenizer: Any, log_probs: np.ndarray) -> float:
    """From a mask's log-probabilities of the tokens. A lean to either number is made firmer."""
    probabilities = np.exp(log_probs - log_probs.max())
    many = float((probabilities[plural_tokens(tokenizer)].sum() / probabilities.sum()).clip(1e-4, 1 - 1e-4))
    return _PRIOR * many**2 / (_PRIOR * many**2 + (1 - many) ** 2)
