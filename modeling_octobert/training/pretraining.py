"""One pre-training run, from a prepared folder to a checkpoint."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from accelerate.utils import broadcast_object_list
from transformers import TrainingArguments, set_seed
from transformers.trainer_utils import IntervalStrategy

from dataset_builder.prepared import load_split, read_manifest

from .arguments import deciding_settings, global_batch_size, training_arguments
from .cached_towers import DEFAULT_CACHE
from .examples import Pairs
from .fresh_model import ModelSettings, fresh_config, fresh_model
from .recipes import RECIPES
from .run_folder import RunFolder
from .schedule import Schedule
from .signals import StopOnSignal
from .trainer import OctoBertTrainer, saving

logger = logging.getLogger(__name__)


def pretrain(
    data: Path,
    output_dir: Path,
    settings: ModelSettings,
    trainer_flags: Sequence[str] = (),
    cache_dir: Path | None = None,
    augmented: bool = True,
    overwrite: bool = False,
) -> bool:
    """Train, or resume. Returns False if a signal stopped the run before its end."""
    recipe = RECIPES[settings.recipe]
    manifest = read_manifest(data)
    args = training_arguments(recipe, output_dir, trainer_flags)
    config = fresh_config(settings)
    with args.main_process_first(desc="opening the data"):
        rows, tune = load_split(data, "pretrain"), load_split(data, "tune")
    if rows is None:
        raise ValueError(f"{data}: its pretrain split is empty")
    if not manifest["counts"]["gova"]["tune"]["cases"]:
        logger.warning("%s has no tuning cases, so there will be no scores during training", data)
        args.eval_strategy, args.eval_on_start = IntervalStrategy.NO, False
    if args.ddp_find_unused_parameters is None:
        args.ddp_find_unused_parameters = not config.grounding

    run = RunFolder(output_dir)
    identity = {**asdict(settings), "augmented": augmented, "data": manifest["fingerprint"], **deciding_settings(args)}
    try:
        checkpoint = _claim(run, identity, overwrite, args)
        set_seed(args.seed)
        model, processor = fresh_model(config, settings)
        cache_dir = cache_dir or DEFAULT_CACHE
        pairs = Pairs(rows, processor)
        examples, towers = recipe.examples(model.to(args.device), pairs, cache_dir, augmented, args.bf16)
        schedule = Schedule(examples, global_batch_size(args), args.max_steps, args.seed)
        trainer = OctoBertTrainer(
            towers,
            args=args,
            train_dataset=schedule,
            eval_dataset=tune,
            data_collator=examples.collate,
            optimizers=recipe.optimizer(model, args, schedule),
        )
        if args.should_save:
            start = f"Resuming from {checkpoint}" if checkpoint else "Starting"
            logger.info("%s: %d steps of %d examples", start, schedule.steps, schedule.batch_size)
        stop = StopOnSignal(trainer.accelerator)
        trainer.add_callback(stop)
        with stop.listening():
            trainer.train(resume_from_checkpoint=checkpoint)
        finished = trainer.state.global_step >= args.max_steps

        def save(folder: Path) -> None:
            model.save_pretrained(folder)
            processor.save_pretrained(folder)
            trainer.state.save_to_json(folder / "trainer_state.json")

        if finished and args.should_save:
            with saving(output_dir):
                run.publish(save)
        trainer.accelerator.end_training()
        return finished
    finally:
        run.release()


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
