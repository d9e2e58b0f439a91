"""One resumable training run, from a prepared folder to a model."""

import logging
import signal
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import datasets
from accelerate.utils import broadcast_object_list
from transformers import TrainingArguments, set_seed
from transformers.trainer_utils import IntervalStrategy

from dataset_builder.prepared import data_identity, load_split, read_manifest

from ..checkpoints.budget import write_budget
from ..utils.environment import environment
from ..utils.processes import check_alike
from .arguments import deciding_settings, global_batch_size
from .checkpoint_copy import checkpoint_here
from .learner import Learner
from .run_folder import RunFolder
from .schedule import Schedule
from .signals import StopOnSignal
from .trainer import OctoBertTrainer, saving

logger = logging.getLogger(__name__)


def train(
    data: Path,
    args: TrainingArguments,
    settings: dict[str, Any],
    make_learner: Callable[[datasets.Dataset, str | None], Learner],
    overwrite: bool = False,
    tune_photos: int | None = None,
) -> bool:
    """Train on the pretrain split, or resume. Returns False if a signal stopped the run before its end."""
    if tune_photos is not None and tune_photos < 1:
        raise ValueError(f"--tune_photos must be at least 1, got {tune_photos}")
    manifest, output_dir = read_manifest(data), Path(args.output_dir)
    with args.main_process_first(desc="opening the data"):
        rows, tune = load_split(data, "pretrain"), load_split(data, "tune")
    if rows is None:
        raise ValueError(f"{data}: its pretrain split is empty")
    if tune is None or not manifest["counts"]["gova"]["tune"]["cases"]:
        logger.warning("%s has no tuning cases, so there will be no scores during training", data)
        args.eval_strategy, args.eval_on_start = IntervalStrategy.NO, False
    elif tune_photos:
        tune = tune.select(range(min(tune_photos, len(tune))))

    check_alike({"data": manifest["fingerprint"], "model to start from": settings.get("init_from")})
    with ExitStack() as stack:
        run = RunFolder(output_dir)
        stack.callback(run.release)
        checkpoint = _claim(
            run,
            {**settings, "data": manifest["fingerprint"], **deciding_settings(args), **environment(args.device)},
            overwrite,
            args,
        )
        checkpoint = stack.enter_context(checkpoint_here(checkpoint, output_dir))
        set_seed(args.seed)
        learner = make_learner(rows, checkpoint)
        schedule = Schedule(learner.examples, global_batch_size(args), args.max_steps, args.seed)
        optimizers = learner.optimizer(learner.model, args, schedule)
        trainer = OctoBertTrainer(
            learner,
            data_identity(manifest),
            args=args,
            train_dataset=schedule,
            eval_dataset=tune,
            optimizers=optimizers,
        )
        if args.should_save:
            start = f"Resuming from {checkpoint}" if checkpoint else "Starting"
            logger.info("%s: %d steps of %d examples", start, schedule.steps, schedule.batch_size)
        stop = StopOnSignal(trainer.accelerator)
        trainer.add_callback(stop)
        with stop.listening():
            trainer.train(resume_from_checkpoint=checkpoint)
        finished = trainer.state.global_step >= args.max_steps
        budget = trainer.budget() | {"photo_ids": list(rows["photo_id"])}

        def save(folder: Path) -> None:
            learner.model.save_pretrained(folder)
            learner.processor.save_pretrained(folder)
            learner.save_more(folder)
            write_budget(folder, budget)
            trainer.state.save_to_json(folder / "trainer_state.json")

        if finished and args.should_save:
            learner.finish()
            with saving(output_dir):
                run.publish(save)
        trainer.close()
        if not finished and stop.signalled == signal.SIGINT:
            raise KeyboardInterrupt(f"Step {trainer.state.global_step} is saved, and the same command goes on from it")
        return finished


def _claim(run: RunFolder, identity: dict[str, Any], overwrite: bool, args: TrainingArguments) -> str | None:
    """The first process claims the folder, and the others learn the outcome."""
    outcome: list[Any] = [None, None]
    if args.process_index == 0:
        try:
            outcome[0] = run.claim(identity, overwrite)
        except (OSError, ValueError) as error:
            outcome[1] = str(error)
    checkpoint, refusal = broadcast_object_list(outcome)
    if refusal:
        raise OSError(refusal)
    return checkpoint
