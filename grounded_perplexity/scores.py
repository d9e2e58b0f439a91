"""The formulas of Ma, Pan and Chai (2023), section 2.3. Logarithms are natural, and shares lie in 0..1."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

KS = (1, 5, 10)
PROTOCOLS = ("any", "all")
CORRECT_IOU = 0.5


def as_boxes(boxes: Any) -> np.ndarray:
    """(n, 4) as x0, y0, x1, y1. Also takes the boxes of a pipeline result."""
    try:
        rows = [
            [box["box"][edge] for edge in ("xmin", "ymin", "xmax", "ymax")] if isinstance(box, Mapping) else box
            for box in boxes
        ]
        array = np.array([[float(edge) for edge in row] for row in rows]).reshape(len(rows), 4)
    except (TypeError, ValueError, KeyError) as error:
        raise ValueError(f"boxes must be a list of [x0, y0, x1, y1], got {boxes!r}") from error
    if not np.isfinite(array).all() or (array[:, 2:] < array[:, :2]).any():
        raise ValueError(f"boxes must be finite, with x0 <= x1 and y0 <= y1, got {array.tolist()}")
    return array


def _iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(n, 4) and (m, 4) to (n, m)."""
    both = (np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])).clip(min=0).prod(axis=-1)
    union = (a[:, None, 2:] - a[:, None, :2]).prod(axis=-1) + (b[:, 2:] - b[:, :2]).prod(axis=-1) - both
    return both / union


def _enclosing(boxes: np.ndarray) -> np.ndarray:
    return np.concatenate([boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)])[None]


def score_case(prediction: Mapping[str, Any], reference: Mapping[str, Any]) -> dict[str, Any]:
    """Any: each gold box takes its best prediction. All: the rectangle around each side's boxes."""
    gold, predicted = as_boxes(reference["boxes"]), as_boxes(prediction["boxes"])
    log_ppl, rank = float(prediction["log_ppl"]), float(prediction["rank"])
    if not len(gold) or (gold[:, 2:] == gold[:, :2]).any():
        raise ValueError(f"a reference needs at least one box, each with an area, got {gold.tolist()}")
    if not log_ppl >= 0:
        raise ValueError(f"log_ppl is minus a log-probability, so it is 0 or more, got {log_ppl}")
    if not (rank >= 1 and rank.is_integer()):
        raise ValueError(f"rank is a whole number that counts from 1, got {prediction['rank']}")
    return {
        "word": reference["word"],
        "log_ppl": log_ppl,
        "rank": int(rank),
        "iou_any": float(_iou(gold, predicted).max(axis=1).mean()) if len(predicted) else 0.0,
        "iou_all": float(_iou(_enclosing(gold), _enclosing(predicted))[0, 0]) if len(predicted) else 0.0,
    }


def _score_set(cases: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    ranks = np.array([case["rank"] for case in cases])
    log_ppl = math.fsum(case["log_ppl"] for case in cases) / len(cases)
    scores = {"cases": len(cases), "log_ppl": log_ppl} | {f"hr_at_{k}": float((ranks <= k).mean()) for k in KS}
    for protocol in PROTOCOLS:
        ious = np.array([case[f"iou_{protocol}"] for case in cases])
        mean_iou, located = math.fsum(ious) / len(cases), ious >= CORRECT_IOU
        scores[f"iou_{protocol}"] = mean_iou
        scores[f"acc_{protocol}"] = float(located.mean())
        scores |= {f"ghr_at_{k}_{protocol}": float((located & (ranks <= k)).mean()) for k in KS}
        # Of the means, not the mean of the cases' own values, which a single miss makes infinite.
        scores[f"log_gppl_{protocol}"] = log_ppl - math.log(mean_iou) if mean_iou else math.inf
    return scores


def summarize(cases: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The scores of a set of scored cases, and under "per_word" those of each word."""
    if not cases:
        raise ValueError("there are no cases to score")
    by_word = defaultdict(list)
    for case in cases:
        by_word[case["word"]].append(case)
    return _score_set(cases) | {"per_word": {word: _score_set(by_word[word]) for word in sorted(by_word)}}
