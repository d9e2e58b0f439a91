"""Tells which benchmark the user's data is, and how each test is scored."""

from collections.abc import Callable
from pathlib import Path

from dataset_builder.coco import is_coco
from dataset_builder.prepared import MANIFEST

from . import caption_pairs, coco_scores, colours, naming, referring
from .coco_plan import coco_plan
from .plan import Plan, Request
from .prepared_plan import prepared_plan

SCORINGS = colours.SCORINGS | coco_scores.SCORINGS | naming.SCORINGS | referring.SCORINGS | caption_pairs.SCORINGS


def _is_prepared(data: Path) -> bool:
    return (data / MANIFEST).exists()


# The first that knows the data makes the plan.
_BENCHMARKS: list[tuple[Callable[[Path], object], Callable[[Request], Plan]]] = [
    (_is_prepared, prepared_plan),
    (is_coco, coco_plan),
    (caption_pairs.pair_files, caption_pairs.pairs_plan),
    (referring.expression_files, referring.referring_plan),
    (naming.kind_folders, naming.naming_plan),
]
_TAKE_IMAGES = (caption_pairs.pairs_plan, referring.referring_plan)


def make_plan(request: Request) -> Plan:
    data = request.data
    if not data.exists():
        raise FileNotFoundError(f"{data}: no such file or folder")
    planner = next((planner for knows, planner in _BENCHMARKS if knows(data)), None)
    if planner is None:
        raise FileNotFoundError(
            f"{data}: not a prepared folder (no {MANIFEST}); make one with `octobert prepare`. Nor is it a COCO "
            "folder, referring expressions, pairs of captions, or a folder with subfolders of two or more kinds"
        )
    if request.coco_split and planner is not coco_plan:
        raise ValueError(
            f"{data}: is not a COCO folder (no annotations/instances_*.json), so it has no {request.coco_split}"
        )
    if request.images and planner not in _TAKE_IMAGES:
        raise ValueError(f"{data}: holds its own photos; --images is for referring expressions and pairs of captions")
    return planner(request)
