"""The words that a model can say: its tokens, then its taught words. Each is a column of a mask's log-probabilities."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .captions import Mask, word_ids

_BEAM = 1000


class Vocabulary:
    def __init__(self, tokenizer: Any, num_tokens: int, taught: Sequence[str] = ()) -> None:
        self.tokenizer, self.num_tokens, self.taught = tokenizer, num_tokens, taught

    def columns(self, word: str, mask: Mask) -> list[int]:
        """What `word` is scored by in the mask's place: its tokens or, if it was taught, its one column."""
        place = find_word(self.taught, word)
        return word_ids(self.tokenizer, word, mask) if place is None else [self.num_tokens + place]

    def merged(self, log_probs: np.ndarray, mask: Mask) -> np.ndarray:
        """A taught word that is a token too is one answer, so its column takes over its token's probability."""
        log_probs = log_probs.copy() if self.taught else log_probs
        for column, word in enumerate(self.taught, self.num_tokens):
            for ids in (word_ids(self.tokenizer, form, mask) for form in dict.fromkeys([word, word.lower()])):
                if len(ids) == 1:
                    log_probs[column] = min(0, np.logaddexp(log_probs[column], log_probs[ids[0]]))
                    log_probs[ids[0]] = -np.inf
        return log_probs

    def best_words(self, log_probs: np.ndarray, mask: Mask, top_k: int) -> list[dict[str, Any]]:
        """The likeliest words in the mask's place: no punctuation, and no ending of the word before."""
        words: list[dict[str, Any]] = []
        for column in _highest(log_probs, 500 + 5 * top_k).tolist():
            if log_probs[column] > -np.inf and (word := self._word(column, mask)):
                words.append({"word": word, "score": math.exp(log_probs[column])})
                if len(words) == top_k:
                    break
        return words

    def _word(self, column: int, mask: Mask) -> str | None:
        if column >= self.num_tokens:
            return self.taught[column - self.num_tokens]
        word = self.tokenizer.decode([column], clean_up_tokenization_spaces=False).removeprefix(" ")
        return word if word.isalnum() and word_ids(self.tokenizer, word, mask) == [column] else None


def find_word(words: Sequence[str], word: str) -> int | None:
    """Whatever its letter case and spacing."""
    folded = word.casefold().split()
    return next((index for index, known in enumerate(words) if known.casefold().split() == folded), None)


def _highest(values: np.ndarray, count: int) -> np.ndarray:
    """Their places, best first."""
    places = np.argpartition(-values, count)[:count] if count < len(values) else np.arange(len(values))
    return places[np.argsort(-values[places], kind="stable")]


def score_target(log_probs: np.ndarray, ids: Sequence[int]) -> dict[str, Any]:
    """From (masks, columns) log-probabilities, with one mask for each of the word's tokens."""
    return {"log_ppl": -float(log_probs[range(len(ids)), list(ids)].mean()), "rank": sequence_rank(log_probs, ids)}


def sequence_rank(log_probs: np.ndarray, ids: Sequence[int]) -> int:
    """The place of `ids` among all token sequences, by the product of (masks, columns) probabilities.

    Exact for one or two tokens. For more it is exact up to 1,000, and a lower bound past that.
    """
    margins = log_probs.astype(float) - log_probs[range(len(ids)), list(ids)][:, None]  # the target's are exactly 0
    prefixes = np.zeros(1)
    for step, margin in enumerate(margins[:-1]):
        if step:
            prefixes, margin = (values[_highest(values, _BEAM)] for values in (prefixes, margin))
        prefixes = (prefixes[:, None] + margin).flatten()
    if len(prefixes) == 1:
        return 1 + int((margins[-1] > 0).sum())
    return 1 + int(np.searchsorted(np.sort(-margins[-1]), prefixes).sum())
