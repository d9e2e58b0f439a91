"""Gathers the cases of old words that a checkpoint carries, so that learning a word needs no training set."""

import random
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from ..lexicon import Cases
from ..records import OctoBertOutput, PhotoFeatures

SIZE = 2400  # 3 MB for the compact recipe


def as_cases(output: OctoBertOutput, tokens: Tensor, generator: torch.Generator) -> Cases:
    """Each named token keeps one object, drawn by its attention, which is right on average and far smaller."""
    evidence = output.evidence
    assert evidence is not None and output.logits is not None
    attention = evidence.attention[evidence.positions]
    drawn = torch.multinomial(attention.exp().cpu(), 1, generator=generator)[:, 0]
    looks = evidence.appearances[evidence.positions.nonzero()[:, 0], drawn]
    log_norms = output.logits.float().logsumexp(dim=1)
    return Cases(torch.cat([evidence.states, looks], dim=1).float(), log_norms, tokens)


def joined(parts: Iterable[Cases]) -> Cases:
    return Cases(*(torch.cat(field)[:SIZE] for field in zip(*parts, strict=True)))


@torch.no_grad()
def set_background(model: Any, examples: Any, batch_size: int, among: Sequence[int] = ()) -> None:
    """From training examples. A larger background that the model has already is kept: a few photos make a poor one."""
    rng, generator = random.Random(0), torch.Generator().manual_seed(0)
    among = among or range(len(examples.lengths))
    order = iter(rng.sample(among, len(among)))
    parts: list[Cases] = []
    count = 0
    model.eval()
    while count < SIZE and (indices := list(islice(order, batch_size))):
        batch = examples.collate([examples.get(index, 0, rng) for index in indices])
        masked = batch["input_ids"] == examples.pairs.processor.tokenizer.mask_token_id
        if not masked.any():
            continue
        tokens = batch["labels"][masked].to(model.device)
        names = ("input_ids", "attention_mask", "pixel_values", "pixel_mask", "text_states")
        inputs = {name: batch[name].to(model.device) for name in names if name in batch}
        if "photo_features" in batch:
            inputs["photo_features"] = PhotoFeatures(*(part.to(model.device) for part in batch["photo_features"]))
        # Through the class, past the wrapper that mixed precision puts on the instance.
        output = type(model).forward(model, **inputs, word_positions=masked.to(model.device), output_evidence=True)
        parts.append(as_cases(output, tokens, generator))
        count += len(tokens)
    if count > 1 and count >= model.config.background_size:
        model.lexicon.set_background(joined(parts))
