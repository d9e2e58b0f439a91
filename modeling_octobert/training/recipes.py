"""How each recipe is trained: its towers, its settings, and how its examples are made."""

import os
from collections.abc import Callable
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from accelerate import PartialState
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR
from tqdm.auto import tqdm
from transformers import TrainingArguments

from ..modeling import OctoBertForGroundedMaskedLM
from ..towers import Towers, photo_key
from .arguments import Defaults
from .cached_towers import CachedTowers
from .concepts import set_concepts
from .examples import CompactExamples, Pairs, PaperExamples
from .learner import trainers_optimizer
from .ranker import fit_ranker
from .schedule import Schedule

ROBERTA = ("FacebookAI/roberta-base", "e2da8e2f811d1448a5b465c236feacd80ffbac7b")
OWL_VIT = ("google/owlvit-base-patch32", "cbc355fb364588351c5d51c7f74465e8e7ec6f72")
RESNET = ("microsoft/resnet-50", "34c2154c194f829b11125337b98c8f5f9965ff19")

_PHOTO_BATCH = 4
_CAPTION_WINDOW = 3072  # maskings that are sorted into batches together

_TEXT_RATE_SHARE = 0.1
_WARMUP_SHARE = 0.01
_EPOCHS_PER_DROP = 35

Model = OctoBertForGroundedMaskedLM


class Options(NamedTuple):
    cache: Path
    precision: str
    augmented: bool
    fresh: bool  # not started from a checkpoint
    met: Callable[[CompactExamples | PaperExamples], list[int]]  # the examples that the run will take


def cache_photos(add: Callable[[list[bytes]], None], pairs: Pairs, title: str = "Caching photos") -> list[bytes]:
    """Returns each photo's key. Each process of a machine adds its share."""
    rank, ranks = _share()
    keys: list[bytes] = []
    with tqdm(total=len(pairs.images), desc=title, unit="photo", disable=rank > 0) as progress:
        for index, batch in enumerate(pairs.images.iter(_PHOTO_BATCH)):
            files = [image["bytes"] for image in batch["image"]]
            keys += map(photo_key, files)
            if index % ranks == rank:
                add(files)
            progress.update(len(files))
    PartialState().wait_for_everyone()
    return keys


def _share() -> tuple[int, int]:
    return PartialState().local_process_index, int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def _compact_examples(model: Model, pairs: Pairs, options: Options) -> tuple[CompactExamples, Towers]:
    """Fill the cache and, for a fresh model, its tables of words, its ranker and the scales of its inputs."""
    towers = CachedTowers(model, pairs.processor, options.cache, options.precision)
    if options.fresh:
        set_concepts(model, pairs.processor.tokenizer, pairs.annotations)
        fit_ranker(model.vision_tower, towers.patches, cache_photos(towers.add_patches, pairs), pairs.annotations)
    keys = cache_photos(towers.add_photos, pairs, "Caching regions")
    examples = CompactExamples(pairs, keys, towers.regions, towers.captions)
    met = options.met(examples)
    with tqdm(total=len(met), desc="Caching captions", unit="masking", disable=_share()[0] > 0) as progress:
        wanted, views = set(met), chain.from_iterable(map(examples.views, pairs))
        remaining = (view.input_ids for index, view in enumerate(views) if index in wanted)
        while window := list(islice(remaining, _CAPTION_WINDOW)):
            towers.add_captions(window, _share())
            progress.update(len(window))
    PartialState().wait_for_everyone()

    if options.fresh:
        sample = examples.sample(met)
        model.embeddings.region_scale.fit(sample["photo_features"].states.flatten(0, 1))
        model.embeddings.text_scale.fit(sample["text_states"][sample["attention_mask"].bool()])
    return examples, towers


def _paper_examples(model: Model, pairs: Pairs, options: Options) -> tuple[PaperExamples, Towers]:
    return PaperExamples(pairs, options.augmented), Towers(model, pairs.processor)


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
    defaults: Defaults
    examples: Callable[[Model, Pairs, Options], tuple[CompactExamples | PaperExamples, Towers]]
    optimizer: Callable[[Model, TrainingArguments, Schedule], tuple[Any, Any]]


RECIPES = {
    "compact": Recipe(
        vision_tower=OWL_VIT,
        defaults=Defaults(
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
                "bf16": "auto",
                "eval_steps": 750,
                "save_steps": 250,
            },
        ),
        examples=_compact_examples,
        optimizer=trainers_optimizer,
    ),
    "paper": Recipe(
        vision_tower=RESNET,
        defaults=Defaults(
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
        ),
        examples=_paper_examples,
        optimizer=paper_optimizer,
    ),
}
