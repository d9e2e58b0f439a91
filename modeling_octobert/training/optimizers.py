"""The optimizer of a recipe that trains its text tower."""

from typing import Any

from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR
from transformers import TrainingArguments

from .schedule import Schedule

_TEXT_RATE_SHARE = 0.1
_WARMUP_SHARE = 0.01
_EPOCHS_PER_DROP = 35


def paper_optimizer(model: Any, args: TrainingArguments, schedule: Schedule) -> tuple[Optimizer, LambdaLR]:
    """RoBERTa's rate is a tenth, warms up and then falls to 0. The other is divided by 10 every 35 epochs."""
    trained = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    text = [trained.pop(name) for name in list(trained) if name.startswith("text_tower.")]
    optimizer = AdamW(
        [{"params": list(trained.values())}, {"params": text, "lr": _TEXT_RATE_SHARE * args.learning_rate}],
        lr=args.learning_rate,
        betas=(args.adam_beta1, args.adam_beta2),
        eps=args.adam_epsilon,
        weight_decay=args.weight_decay,
        amsgrad=True,
        fused=True,
    )
    warmup = round(_WARMUP_SHARE * schedule.steps)

    def rest_rate(step: int) -> float:
        return 0.1 ** (step // (_EPOCHS_PER_DROP * schedule.steps_per_epoch))

    def text_rate(step: int) -> float:
        return step / warmup if step < warmup else (schedule.steps - step) / (schedule.steps - warmup)

    return optimizer, LambdaLR(optimizer, [rest_rate, text_rate])
