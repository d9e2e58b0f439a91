"""How each recipe is trained: its towers, its settings, and how its examples are made."""

import os
import random
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from accelerate import PartialState
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR
from tqdm.auto import tqdm
from transformers import TrainingArguments

from ..evaluation.cloze import Towers
from ..modeling import OctoBertForGroundedMaskedLM
from .cached_towers import CachedTowers, photo_key
from .concepts import set_concepts
from .examples import CompactExamples, Pairs, PaperExamples
from .schedule import Schedule

ROBERTA = ("FacebookAI/roberta-base", "e2da8e2f811d1448a5b465c236feacd80ffbac7b")
OWL_VIT = ("google/owlvit-base-patch32", "cbc355fb364588351c5d51c7f74465e8e7ec6f72")
RESNET = ("microsoft/resnet-50", "34c2154c194f829b11125337b98c8f5f9965ff19")

_PHOTO_BATCH = 4
_CAPTION_WINDOW = 1024  # captions that are sorted into batches together
_CALIBRATION_EXAMPLES = 512

_TEXT_RATE_SHARE = 0.1
_WARMUP_SHARE = 0.01
_EPOCHS_PER_DROP = 35

Model = OctoBertForGroundedMaskedLM


def _compact_examples(
    model: Model, pairs: Pairs, cache: Path, augmented: bool, bf16: bool
) -> tuple[CompactExamples, Towers]:
    """Fill the cache, in which each process of a machine takes its share, and fit the inputs' scales."""
    state = PartialState()
    rank, ranks = state.local_process_index, int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    set_concepts(model, pairs.processor.tokenizer, pairs.annotations)
    towers = CachedTowers(model, pairs.processor, cache, bf16)

    keys: list[bytes] = []
    with tqdm(total=len(pairs.images), desc="Caching photos", unit="photo", disable=rank > 0) as progress:
        for index, batch in enumerate(pairs.images.iter(_PHOTO_BATCH)):
            files = [image["bytes"] for image in batch["image"]]
            keys += map(photo_key, files)
            if index % ranks == rank:
                towers.add_photos(files)
            progress.update(len(files))

    examples = CompactExamples(pairs, keys, towers.regions, towers.captions)
    with tqdm(total=len(pairs), desc="Caching captions", unit="caption", disable=rank > 0) as progress:
        remaining = iter(pairs)
        while window := list(islice(remaining, _CAPTION_WINDOW)):
            views = (view.input_ids for pair in window for view in examples.views(pair))
            towers.add_captions(views, share=(rank, ranks))
            progress.update(len(window))
    state.wait_for_everyone()

    rng, count = random.Random(0), len(examples.lengths)
    sample = examples.collate(
        [examples.get(i, 0, rng) for i in rng.sample(range(count), min(count, _CALIBRATION_EXAMPLES))]
    )
    model.embeddings.region_scale.fit(sample["photo_features"].states.flatten(0, 1))
    model.embeddings.text_scale.fit(sample["text_states"][sample["attention_mask"].bool()])
    return examples, towers


def _paper_examples(
    model: Model, pairs: Pairs, cache: Path, augmented: bool, bf16: bool
) -> tuple[PaperExamples, Towers]:
    return PaperExamples(pairs, augmented), Towers(model, pairs.processor)


def paper_optimizer(model: Model, args: TrainingArguments, schedule: Schedule) -> tuple[Optimizer, LambdaLR]:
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


class Recipe(NamedTuple):
    vision_tower: tuple[str, str]  # id and revision
    batch_size: int  # over all processes and accumulation
    max_device_batch_size: int
    arguments: dict[str, Any]  # for TrainingArguments
    examples: Callable[[Model, Pairs, Path, bool, bool], tuple[CompactExamples | PaperExamples, Towers]]
    optimizer: Callable[[Model, TrainingArguments, Schedule], tuple[Any, Any]]


RECIPES = {
    "compact": Recipe(
        vision_tower=OWL_VIT,
        batch_size=64,
        max_device_batch_size=64,
        arguments={
            "max_steps": 3000,
            "learning_rate": 1.5e-3,
            "weight_decay": 0.1,
            "adam_beta2": 0.98,
            "warmup_steps": 0.05,
            "lr_scheduler_type": "linear",
            "max_grad_norm": 1.0,
            "eval_steps": 750,
            "save_steps": 250,
        },
        examples=_compact_examples,
        optimizer=lambda *_: (None, None),  # the Trainer's own
    ),
    "paper": Recipe(
        vision_tower=RESNET,
        batch_size=128,
        max_device_batch_size=16,
        arguments={
            "max_steps": 150_000,
            "learning_rate": 1e-4,
            "weight_decay": 1e-4,
            "max_grad_norm": 5.0,
            "eval_steps": 5000,
            "save_steps": 1000,
        },
        examples=_paper_examples,
        optimizer=paper_optimizer,
    ),
}
