"""What a run trains: OctoBERT or a baseline."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from transformers import TrainingArguments

from ..evaluation.interface import System
from ..model.tensors import OctoBertOutput
from .examples import PaperExamples, TextExamples


def trainers_optimizer(*_: Any) -> tuple[None, None]:
    return None, None


class Learner(NamedTuple):
    name: str  # in a results table
    model: Any
    processor: Any  # or tokenizer; it is saved with the model
    examples: TextExamples | PaperExamples
    system: Callable[[], System]  # the model as it now is, to be scored
    forward: Callable[[Any, dict[str, Any]], OctoBertOutput] = lambda model, batch: model(**batch)
    optimizer: Callable[..., tuple[Any, Any]] = trainers_optimizer
    finish: Callable[[], None] = lambda: None  # after the last step
    save_more: Callable[[Path], None] = lambda folder: None
    earlier: dict[str, Any] | None = None  # the budget of the checkpoint that it starts from


def training_precision(args: TrainingArguments) -> str:
    return "bfloat16" if args.bf16 else "float16" if args.fp16 else "float32"
