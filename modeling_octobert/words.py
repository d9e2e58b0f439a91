"""Reads words out of the log-probabilities at a caption's masks."""

import math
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


def with_own_tokens(tokenizer: Any, log_probs: Tensor, mask: Mask, learned: Sequence[str]) -> Tensor:
    """A learned word that the vocabulary has too is one answer, so its column takes over its token's probability."""
    log_probs = log_probs.clone() if learned else log_probs
    for column, word in enumerate(learned, len(log_probs) - len(learned)):
        for ids in (word_ids(tokenizer, form, mask) for form in dict.fromkeys([word, word.lower()])):
            if len(ids) == 1:
                log_probs[column] = torch.logaddexp(log_probs[column], log_probs[ids[0]]).clamp(max=0)
                log_probs[ids[0]] = -torch.inf
    return log_probs


def best_words(
    tokenizer: Any, log_probs: Tensor, mask: Mask, top_k: int, learned: Sequence[str] = ()
) -> list[dict[str, Any]]:
    """The likeliest words in the mask's place: no punctuation, and no ending of the word before."""
    words: list[dict[str, Any]] = []
    best = log_probs.topk(min(len(log_probs), 500 + 5 * top_k))
    for log_prob, token in zip(best.values.tolist(), best.indices.tolist(), strict=True):
        if (place := token - len(log_probs) + len(learned)) >= 0:
            word, whole = learned[place], True
        else:
            word = tokenizer.decode([token], clean_up_tokenization_spaces=False).removeprefix(" ")
            whole = word.isalnum() and word_ids(tokenizer, word, mask) == [token] and log_prob > -torch.inf
        if whole:
            words.append({"word": word, "score": math.exp(log_prob)})
            if len(words) == top_k:
                break
    return words
