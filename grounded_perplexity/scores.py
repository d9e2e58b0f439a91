"""The formulas of Ma, Pan and Chai (2023), section 2.3. Logarithms are natural, and shares lie in 0..1."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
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


def box_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(n, 4) and (m, 4) to (n, m)."""
    both = (np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])).clip(min=0).prod(axis=-1)
    union = (a[:, None, 2:] - a[:, None, :2]).prod(axis=-1) + (b[:, 2:] - b[:, :2]).prod(axis=-1) - both
    return both / union


def enclosing(boxes: np.ndarray) -> np.ndarray:
    return np.concatenate([boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)])[None]


def score_naming(prediction: Mapping[str, Any]) -> dict[str, Any]:
    log_ppl, rank = float(prediction["log_ppl"]), float(prediction["rank"])
    if not log_ppl >= 0:
        raise ValueError(f"log_ppl is minus a log-probability, so it is 0 or more, got {log_ppl}")
    if not (rank >= 1 and rank.is_integer()):
        raise ValueError(f"rank is a whole number that counts from 1, got {prediction['rank']}")
    return {"log_ppl": log_ppl, "rank": int(rank)}


def score_boxes(boxes: Any, gold_boxes: Any) -> dict[str, float]:
    """Any: each gold box takes its best prediction. All: the rectangle around each side's boxes."""
    gold, predicted = as_boxes(gold_boxes), as_boxes(boxes)
    if not len(gold) or (gold[:, 2:] == gold[:, :2]).any():
        raise ValueError(f"a reference needs at least one box, each with an area, got {gold.tolist()}")
    return {
        "iou_any": float(box_iou(gold, predicted).max(axis=1).mean()) if len(predicted) else 0.0,
        "iou_all": float(box_iou(enclosing(gold), enclosing(predicted))[0, 0]) if len(predicted) else 0.0,
    }


def score_case(prediction: Mapping[str, Any], reference: Mapping[str, Any]) -> dict[str, Any]:
    boxes = score_boxes(prediction["boxes"], reference["boxes"])
    return {"word": reference["word"], **score_naming(prediction), **boxes}


def case_values(case: Mapping[str, Any]) -> dict[str, float]:
    """What a scored case adds to each mean. A system may only name, or only locate."""
    hits = {k: case["rank"] <= k for k in KS} if "rank" in case else {}
    values = {"log_ppl": case["log_ppl"]} if hits else {}
    values |= {f"hr_at_{k}": float(hit) for k, hit in hits.items()}
    for protocol in PROTOCOLS:
        if (iou := case.get(f"iou_{protocol}")) is not None:
            values |= {f"iou_{protocol}": iou, f"acc_{protocol}": float(iou >= CORRECT_IOU)}
            values |= {f"ghr_at_{k}_{protocol}": float(hit and iou >= CORRECT_IOU) for k, hit in hits.items()}
    return values


def with_grounded_perplexity(means: Mapping[str, Any]) -> dict[str, Any]:
    """Of the means (numbers or arrays), not the mean of the cases' own values, which one miss makes infinite."""
    protocols = [protocol for protocol in PROTOCOLS if {"log_ppl", f"iou_{protocol}"} <= means.keys()]
    with np.errstate(divide="ignore"):
        return {**means, **{f"log_gppl_{p}": means["log_ppl"] - np.log(means[f"iou_{p}"]) for p in protocols}}


def mean_scores(rows: Sequence[Mapping[str, float]], mean: Callable[[str, list[int]], Any]) -> dict[str, Any]:
    """Each score over the rows that have it, by `mean(key, their places)`. G-PPL is of the boxed rows alone."""
    keys = dict.fromkeys(key for row in rows for key in row)
    means = {key: mean(key, [place for place, row in enumerate(rows) if key in row]) for key in keys}
    if "log_ppl" in keys and (boxed := [place for place, row in enumerate(rows) if "iou_all" in row]):
        return with_grounded_perplexity(means | {"log_ppl": mean("log_ppl", boxed)}) | means
    return means


def score_set(cases: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """A case whose "gold_boxes" are empty counts for words alone."""
    rows = [case_values(case) for case in cases]
    boxed = [row for row, case in zip(rows, cases, strict=True) if case.get("gold_boxes") != []]
    if len({"log_ppl" in row for row in rows}) > 1 or len({"iou_all" in row for row in boxed}) > 1:
        raise ValueError('some answers have "log_ppl" or "boxes" and others do not; give [] where no box was found')
    means = mean_scores(rows, lambda key, places: math.fsum(rows[place][key] for place in places) / len(places))
    counts = {"cases": len(rows)} | ({"boxed_cases": len(boxed)} if 0 < len(boxed) < len(rows) else {})
    return counts | {key: float(value) for key, value in means.items()}


def summarize(cases: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The scores of a set of scored cases, and under "per_word" those of each word."""
    if not cases:
        raise ValueError("there are no cases to score")
    by_word = defaultdict(list)
    for case in cases:
        by_word[case["word"]].append(case)
    return score_set(cases) | {"per_word": {word: score_set(by_word[word]) for word in sorted(by_word)}}
