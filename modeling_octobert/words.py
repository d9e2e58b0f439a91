"""Reads words out of the log-probabilities at a caption's masks."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .captions import Mask, word_ids

_BEAM = 1000


def score_target(log_probs: Tensor, ids: Sequence[int]) -> dict[str, Any]:
    """From (masks, vocabulary) log-probabilities, with one mask for each of the word's tokens."""
    return {"log_ppl": -float(log_probs[range(len(ids)), list(ids)].mean()), "rank": sequence_rank(log_probs, ids)}


def sequence_rank(log_probs: Tensor, ids: Sequence[int]) -> int:
    """The place of `ids` among all token sequences, by the product of (masks, vocabulary) probabilities.

    Exact for one or two tokens. For more it is exact up to 1,000, and a lower bound past that.
    """
    log_probs = log_probs.double()
    margins = log_probs - log_probs[range(len(ids)), list(ids)][:, None]  # the target's are exactly 0
    prefixes = margins.new_zeros(1)
    for step, margin in enumerate(margins[:-1]):
        if step:
            prefixes, margin = (values.topk(min(_BEAM, len(values))).values for values in (prefixes, margin))
        prefixes = (prefixes[:, None] + margin).flatten()
    if len(prefixes) == 1:
        return 1 + int((margins[-1] > 0).sum())
    return 1 + int(torch.searchsorted((-margins[-1]).sort().values, prefixes).sum())


def best_words(tokenizer: Any, log_probs: Tensor, mask: Mask, top_k: int) -> list[dict[str, Any]]:
    """The likeliest tokens that are words in the mask's place: no punctuation, and no ending of the word before."""
    words: list[dict[str, Any]] = []
    best = log_probs.topk(min(len(log_probs), 500 + 5 * top_k))
    for log_prob, token in zip(best.values, best.indices.tolist(), strict=True):
        word = tokenizer.decode([token], clean_up_tokenization_spaces=False).removeprefix(" ")
        if word.isalnum() and word_ids(tokenizer, word, mask) == [token]:
            words.append({"word": word, "score": float(log_prob.exp())})
            if len(words) == top_k:
                break
    return words
