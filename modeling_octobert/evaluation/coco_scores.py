"""The scores of the COCO benchmark."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from grounded_perplexity.scores import CORRECT_IOU, as_boxes, box_iou

from .coco_plan import ABSENCE, NAMES
from .intervals import Records, photo_weights, resampled
from .phrases import ABSENT_BELOW

_PERSON = "person"  # by far the commonest class, and the one that Flickr30K is about


def coco_sets(test: str, records: list[dict[str, Any]]) -> dict[str, list[dict[str, Any]]]:
    """The parts of a test that are also scored by themselves."""
    sets = defaultdict(list)
    for record in records:
        if test == NAMES and record["class"] != _PERSON:
            sets["not_person"].append(record)
            sets["one_token" if record["tokens"] == 1 else "several_tokens"].append(record)
        elif test not in (NAMES, ABSENCE):
            sets[record["form"]].append(record)
    return dict(sets)


def coco_samples(records: Records) -> dict[str, np.ndarray]:
    """Each score of one test's records, then of each resample of their photos."""
    test = records[0]["split"]
    if test == ABSENCE:
        return _aurocs(records) | resampled(records, _called_absent)
    return resampled(records, _naming if test == NAMES else _pointing)


def summarize_coco(records: Records) -> dict[str, Any]:
    count = {"cases" if records[0]["split"] == NAMES else "phrases": len(records)}
    marks = {"by_box_score": True} if any(record.get("by_box_score") for record in records) else {}
    scores = {key: float(samples[0]) for key, samples in coco_samples(records).items()}
    return count | scores | (marks if records[0]["split"] == ABSENCE else {})


def _naming(case: Mapping[str, Any]) -> dict[str, float]:
    """The first suggestion stands behind one mask, however long the name is. `rank` is told the name's length."""
    values = {"log_ppl": case["log_ppl"], "hr_at_1": float(case["rank"] == 1)}
    if "words" in case:
        first = case["words"][0]["word"] if case["words"] else ""
        values["first_right"] = float(first.casefold().split() == case["word"].casefold().split())
    return values


def _pointing(ask: Mapping[str, Any]) -> dict[str, float]:
    values = {"first_fits": float(ask["any_box"] == 1), "any_fits": float(ask["any_box"] is not None)}
    if "other_boxes" in ask:
        overlaps = box_iou(as_boxes(ask["boxes"][:1]), as_boxes(ask["other_boxes"]))
        values["fits_other"] = float((overlaps >= CORRECT_IOU).any())
    return values


def _called_absent(ask: Mapping[str, Any]) -> dict[str, float]:
    return {f"{ask['form']}_called_absent": float(ask["present"] < ABSENT_BELOW)}


def _aurocs(records: Records) -> dict[str, np.ndarray]:
    """The chance that a shown class, of any photo, scores above an absent one. A tie counts half."""
    weights, photos = photo_weights(records)
    levels, level = np.unique([record["present"] for record in records], return_inverse=True)
    forms = np.array([record["form"] for record in records])

    def auroc(weight: np.ndarray, form: str) -> float:
        shown, absent = (np.bincount(level, weight[photos] * (forms == name), len(levels)) for name in ("shown", form))
        return float(shown @ (absent.cumsum() - absent / 2) / (shown.sum() * absent.sum()))

    return {f"auroc_{form}": np.array([auroc(weight, form) for weight in weights]) for form in ("random", "companion")}
