"""What the fits after the last training step have in common."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm

from ..model.predictor import Predictor


def watch(predictor: Predictor, passes: Sequence[Any], part: Any, take: Callable[[int, Any], None]) -> None:
    """Hands the part's inputs to `take`, with the place of their batch's first pass."""
    size, first = predictor.backend.batch_size, 0
    with part.register_forward_pre_hook(lambda _, inputs: take(first, inputs)):
        for first in tqdm(range(0, len(passes), size), desc="Calibrating", unit="batch"):
            batch = passes[first : first + size]
            predictor.backend.read([one[0].features for one in batch], [one[1] for one in batch])


@torch.enable_grad()
def minimum(loss: Callable[[Tensor], Tensor], like: Tensor, iterations: int) -> Tensor:
    values = torch.zeros_like(like, requires_grad=True)
    optimizer = torch.optim.LBFGS([values], max_iter=iterations, line_search_fn="strong_wolfe")

    def step() -> Tensor:
        optimizer.zero_grad()
        (value := loss(values)).backward()
        return value

    optimizer.step(step)
    return values.detach()
