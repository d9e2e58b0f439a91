"""The predictors that come from the prepared data: frequency, clutter and size."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dataset_builder.gova_words import WORD, fold
from dataset_builder.prepared import load_split, read_manifest

from ...evaluation.results import Record


def unigram_log_ppl(data: Path, words: Iterable[str]) -> dict[str, float]:
    """Minus the log of each word's share of the pre-training captions' words, with one added to every count."""
    counts: Counter[str] = Counter()
    rows = load_split(data, "pretrain")
    for captions in rows["captions"] if rows else []:
        for caption in captions:
            counts.update(WORD.findall(fold(caption["text"])))
    total = counts.total() + len(counts) + 1  # the last is for all words that never occur
    return {word: -math.log((counts[fold(word)] + 1) / total) for word in words}


def photo_column(data: Path, photo_ids: Collection[str], column: str) -> Iterator[tuple[str, Any]]:
    """From the `grounded` splits, since a test split keeps only the captions that have cases."""
    missing = set(photo_ids)
    for split in reversed(read_manifest(data)["counts"]["grounded"]):  # the large training split comes last
        rows = load_split(data, split, "grounded") if missing else None
        if rows:
            values = rows.select_columns(column)
            for row, photo_id in enumerate(rows["photo_id"][:]):
                if photo_id in missing:
                    missing.remove(photo_id)
                    yield photo_id, values[row][column]
    if missing:
        raise ValueError(f"{data}: has no photo {min(missing)}, which the results mention")


def scene_predictors(data: Path, cases: Sequence[Record]) -> list[dict[str, float]]:
    """For each case: its caption's boxed phrases, its photo's distinct boxes, and the share that its own cover.

    A case with no gold box has none of them: that nobody drew boxes does not mean that the scene is empty.
    """
    phrases: dict[tuple[str, int], int] = {}
    objects = {}
    for photo_id, captions in photo_column(data, {case["photo_id"] for case in cases}, "captions"):
        objects[photo_id] = len({tuple(box) for c in captions for phrase in c["phrases"] for box in phrase["boxes"]})
        phrases |= {(photo_id, c["number"]): sum(bool(phrase["boxes"]) for phrase in c["phrases"]) for c in captions}
    return [
        {
            "cooccurring_phrases": phrases[case["photo_id"], case["caption"]],
            "cooccurring_objects": objects[case["photo_id"]],
            "box_size": covered_share(case["gold_boxes"], case["width"], case["height"]),
        }
        if case["gold_boxes"]
        else {}
        for case in cases
    ]


def box_shares(boxes_xyxy: Sequence[Sequence[float]], width: int, height: int) -> np.ndarray:
    """(boxes, 4), as shares of the photo's sides, and cut at its edges."""
    return (np.reshape(boxes_xyxy, (-1, 4)) / [width, height, width, height]).clip(0, 1)


def covered_share(boxes_xyxy: Sequence[Sequence[float]], width: int, height: int) -> float:
    """The area of the boxes' union, as a share of the photo's."""
    boxes = box_shares(boxes_xyxy, width, height)
    xs = np.unique(boxes[:, ::2])
    ys = np.unique(boxes[:, 1::2])
    in_x = (boxes[:, :1] <= xs[:-1]) & (xs[1:] <= boxes[:, 2:3])  # (boxes, columns of the grid of all edges)
    in_y = (boxes[:, 1:2] <= ys[:-1]) & (ys[1:] <= boxes[:, 3:])
    return float(np.diff(xs) @ (in_x.T @ in_y) @ np.diff(ys))
