"""The Trainer, with losses averaged over the global batch, cloze scores as its evaluation, and safe checkpoints."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import datasets
import torch
from accelerate.utils import gather_object
from safetensors import SafetensorError
from torch import Tensor
from transformers import Trainer, TrainerCallback
from transformers.utils import SAFE_WEIGHTS_NAME

from grounded_perplexity.scores import summarize

from ..checkpoints.budget import TrainingClock, processor_name, read_budget, write_budget
from ..evaluation.cloze import run_cases
from ..model.loss import count_targets
from ..model.tensors import PhotoFeatures
from ..model.tower_weights import read_tensors
from .learner import Learner, training_precision
from .run_folder import mark_whole

_TUNE_SCORES = ("cases", "log_gppl_all", "log_ppl", "hr_at_1", "iou_all", "iou_any")


@contextmanager
def saving(place: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, SafetensorError) as error:  # how Python, torch and safetensors say "disk full"
        raise OSError(
            f"{place}: could not be saved ({error}). If the disk is full, make room; the same command resumes"
        ) from error


@contextmanager
def without_mixed_precision(model: Any) -> Iterator[None]:
    """accelerate's wrapper would round the heads too."""
    wrapper = model.__dict__.pop("forward", None)
    yield
    if wrapper:
        model.forward = wrapper


class _CurrentIntervals(TrainerCallback):
    """On resuming, the Trainer would log, score and save as often as the checkpoint says, whatever the flags."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        state.compute_steps(args, state.max_steps)


class OctoBertTrainer(Trainer):
    def __init__(self, learner: Learner, data: dict[str, Any] | None = None, **kwargs: Any) -> None:
        kwargs |= {"processing_class": learner.processor, "data_collator": learner.examples.collate}
        super().__init__(model=learner.model, **kwargs)
        self.learner, self.data, self.clock = learner, data, TrainingClock()
        self.add_callback(_CurrentIntervals)
        self.add_callback(self.clock)
        self.loss_is_scaled_for_ga = True
        self._terms: dict[str, Any] = defaultdict(float)
        self._steps_since_log = 0

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> tuple[list[Any], Tensor]:
        """A step's batches, and its counts over all processes: the update then does not depend on how it is split."""
        batches, _ = super().get_batch_samples(*args, **kwargs)
        counts = torch.stack([count_targets(batch["labels"], batch["target_tokens"]) for batch in batches]).sum(dim=0)
        self._steps_since_log += 1
        return batches, self.accelerator.reduce(counts.to(self.args.device), "sum")

    def _prepare_input(self, data: Any) -> Any:
        if isinstance(data, PhotoFeatures):  # the Trainer cannot rebuild a named tuple
            return PhotoFeatures(*map(super()._prepare_input, data))
        return super()._prepare_input(data)

    def compute_loss(
        self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        names = inputs.pop("names")
        output: Any = self.learner.forward(model, inputs | {"target_counts": num_items_in_batch})
        if not output.loss.isfinite():
            terms = ", ".join(name for name, term in output.loss_dict.items() if not term.isfinite())
            raise FloatingPointError(
                f"the loss is not finite at step {self.state.global_step + 1} ({terms}), on {'; '.join(names)}"
            )
        for name, term in output.loss_dict.items():
            self._terms[name] += term.detach()
        loss = output.loss * self.args.world_size  # gradients are averaged over processes, and these are shares
        return (loss, output) if return_outputs else loss

    def floating_point_ops(self, inputs: Any) -> int:
        return 0  # the Trainer's estimate would count the towers, which cached training skips

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            totals = self.accelerator.reduce(torch.stack(list(self._terms.values())), "sum") / self._steps_since_log
            logs |= {f"loss_{name}": total for name, total in zip(self._terms, totals.tolist(), strict=True)}
            self._terms.clear()
            self._steps_since_log = 0
        self.state.epoch = self.state.global_step / self.train_dataset.steps_per_epoch
        super().log(logs, start_time)

    def evaluate(
        self, eval_dataset: datasets.Dataset | None = None, ignore_keys: Any = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        """Cloze scores. Processes divide the photos, with no padding, so each case counts once."""
        rows = self.eval_dataset if eval_dataset is None else eval_dataset
        self.model.eval()
        mine = (rows[index] for index in range(self.args.process_index, len(rows), self.args.world_size))
        with without_mixed_precision(self.model):
            scores = summarize(gather_object(list(run_cases(self.learner.system(), mine))))
        metrics = {f"{metric_key_prefix}_{name}": scores[name] for name in _TUNE_SCORES if name in scores}
        self.log(metrics)
        self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        checkpoint = Path(self.args.output_dir, f"checkpoint-{self.state.global_step}")
        with saving(checkpoint):
            super()._save_checkpoint(model, trial)
        budget = self.budget()  # every process takes part, so all have saved by now
        if self.args.should_save:
            with saving(checkpoint):
                write_budget(checkpoint, budget)
                mark_whole(checkpoint)

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        """A thin checkpoint lacks the towers, which the model already has, as it has its word list."""
        saved = read_tensors(f"{resume_from_checkpoint}/{SAFE_WEIGHTS_NAME}")
        saved = {name: weights for name, weights in saved.items() if not name.startswith("open_vocabulary.")}
        self.model.load_state_dict(self.model.state_dict() | saved)
        if self.args.should_save and (budget := read_budget(resume_from_checkpoint)):
            self.clock.seconds = 60 * budget["device_minutes"]

    def close(self) -> None:
        """Leave the process group. DDP's wrapper goes first: as the group's last owner it would wait for gloo's
        threads while holding the GIL, which they need, and the process would never exit.
        """
        self.model_wrapped = self.callback_handler.model = self.model
        self.accelerator.free_memory()
        self.accelerator.end_training()

    def budget(self) -> dict[str, Any]:
        """What the run has cost so far."""
        seconds = self.accelerator.reduce(torch.tensor(self.clock.seconds, device=self.args.device), "sum")
        return {
            "name": self.learner.name,
            "data": self.data,
            "steps": self.state.global_step,
            "batch_size": self.train_dataset.batch_size,
            "learning_rate": self.args.learning_rate,
            "trained_parameters": self.get_num_trainable_parameters(),
            "precision": training_precision(self.args),
            "device": self.args.device.type,
            "processor": processor_name(self.args.device),
            "device_minutes": float(seconds) / 60,
        } | ({"after": self.learner.earlier} if self.learner.earlier else {})
