"""Chooses the cases that a report shows, and reads their photos."""

import io
import math
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from grounded_perplexity.scores import CORRECT_IOU

from ...evaluation.results import Record, Results
from ...model.photos import load_photo
from .corpus import covered_share, photo_column

_CASES = 8  # of each kind
_THUMBNAIL = (400, 400)


def choose_cases(results: Results) -> dict[str, list[Record]]:
    """The extremes of each kind, under its title. Within a kind no word and no photo comes twice."""
    cases = results.sets.get("seen_test") or results.sets["wide_test"]
    kinds = {"Best": _first(cases, _badness), "Worst": _first(cases, lambda case: -_badness(case))}
    if {"rank", "iou_any"} <= cases[0].keys():
        for title, pool in (("", cases), (": unseen words", results.sets.get("unseen_test", []))):
            misnamed = (case for case in pool if case["rank"] > 1 and case["iou_any"] >= CORRECT_IOU)
            kinds[f"Located but misnamed{title}"] = _first(misnamed, lambda case: -_gain(case))
        missed = (case for case in cases if case["rank"] == 1 and case["iou_any"] < CORRECT_IOU)
        kinds["Named but not located"] = _first(missed, lambda case: (case["iou_any"], case["log_ppl"]))
    return {title: chosen for title, chosen in kinds.items() if chosen}


def thumbnails(data: Path, gallery: Mapping[str, list[Record]]) -> dict[str, bytes]:
    """A small JPEG of each photo."""
    files = {}
    for photo_id, file in photo_column(data, {c["photo_id"] for cases in gallery.values() for c in cases}, "image"):
        photo, stream = load_photo(file), io.BytesIO()
        photo.thumbnail(_THUMBNAIL)
        photo.save(stream, "JPEG", quality=80)
        files[photo_id] = stream.getvalue()
    return files


def _badness(case: Record) -> float:
    """The case's log G-PPL, kept finite so that the misses are ordered too."""
    return float(case.get("log_ppl", 0) - math.log(max(case.get("iou_any", 1), 1e-6)))


def _gain(case: Record) -> float:
    """Its IoU beyond the share that its referents cover, since pointing at the whole photo shows little."""
    return float(case["iou_any"] - covered_share(case["gold_boxes"], case["width"], case["height"]))


def _first(cases: Iterable[Record], key: Callable[[Record], Any]) -> list[Record]:
    chosen: list[Record] = []
    for case in sorted(cases, key=key):
        if len(chosen) < _CASES and all(
            case["word"] != c["word"] and case["photo_id"] != c["photo_id"] for c in chosen
        ):
            chosen.append(case)
    return chosen
