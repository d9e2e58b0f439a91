"""The recipe's weighted loss."""

import torch
from torch import Tensor
from torch.nn import functional
from transformers import PreTrainedConfig

from .recipe import Recipe
from .tensors import IGNORED, Counts, Features, Grounding, Targets


def count_targets(labels: Tensor, target_tokens: Tensor) -> Tensor:
    """The fields of `Counts` for one batch."""
    return torch.stack([(labels != IGNORED).sum(), target_tokens.any(dim=2).sum(), target_tokens.any(dim=1).sum()])


def loss_and_terms(
    recipe: Recipe,
    config: PreTrainedConfig,
    features: Features,
    grounding: Grounding,
    words: tuple[Tensor, Tensor],
    targets: Targets | None,
    counts: Counts,
) -> tuple[Tensor, dict[str, Tensor]]:
    """`words` are logits and their right columns."""
    logits, answers = words
    with torch.autocast(logits.device.type, enabled=False):
        terms = {"mlm": functional.cross_entropy(logits.float(), answers, reduction="sum") / counts.words}
        if targets:
            terms |= recipe.box_losses(config, features, grounding, targets, counts)
    return torch.stack([recipe.loss_weights[name.split("/")[0]] * term for name, term in terms.items()]).sum(), terms


def checked_targets(labels: Tensor, boxes: Tensor | None, tokens: Tensor | None) -> Targets:
    if (boxes is None) != (tokens is None):
        raise ValueError("target_boxes and target_tokens go together")
    batch, length = labels.shape
    if boxes is None or tokens is None or not boxes.shape[1]:
        boxes, tokens = labels.new_zeros(batch, 1, 4), labels.new_zeros(batch, 1, length)
    if boxes.shape[::2] != (batch, 4) or tokens.shape != (batch, boxes.shape[1], length):
        raise ValueError(
            f"expected target_boxes of ({batch}, boxes, 4) and target_tokens of ({batch}, boxes, {length}), "
            f"got {tuple(boxes.shape)} and {tuple(tokens.shape)}"
        )
    return Targets(boxes.float(), tokens.bool(), labels != IGNORED)
