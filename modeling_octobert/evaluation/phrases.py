"""Phrase grounding on Flickr30K Entities (Plummer et al., 2017): is a right box among the first k?"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from grounded_perplexity.scores import CORRECT_IOU, KS, as_boxes, box_iou, enclosing

from .interface import Photo, Phrase, System

PROTOCOLS = ("any_box", "merged_box")


def first_hits(ranked: Any, gold: Any) -> dict[str, int | None]:
    """The place, from 1, of the first box that fits one of the gold boxes, and of the first that fits them merged."""
    boxes, gold = as_boxes(ranked), as_boxes(gold)
    hits = (np.flatnonzero((box_iou(boxes, wanted) >= CORRECT_IOU).any(axis=1)) for wanted in (gold, enclosing(gold)))
    return {name: int(found[0]) + 1 if len(found) else None for name, found in zip(PROTOCOLS, hits, strict=True)}


def ask_phrases(system: System, photo: Photo, row: Mapping[str, Any]) -> list[dict[str, Any]]:
    """One record for each phrase that has boxes."""
    boxed = [(caption, phrase) for caption in row["captions"] for phrase in caption["phrases"] if phrase["boxes"]]
    if not boxed:
        return []
    answers = system.locate(photo, [Phrase(caption["text"], p["start"], p["end"]) for caption, p in boxed])
    if not isinstance(answers, list | tuple) or len(answers) != len(boxed):
        raise ValueError(f"{system.name}: locate() must return a list of boxes for each of {len(boxed)} phrases")
    records = []
    for (caption, phrase), answer in zip(boxed, answers, strict=True):
        try:
            ranked = as_boxes(answer)[: max(KS)].tolist()
        except ValueError as error:
            raise ValueError(f"{system.name}: its answer for a phrase of photo {row['photo_id']}: {error}") from error
        records.append(
            {
                "photo_id": row["photo_id"],
                "caption": caption["number"],
                "text": caption["text"],
                **{key: phrase[key] for key in ("start", "end", "types")},
                "boxes": ranked,
                "gold_boxes": phrase["boxes"],
                **first_hits(ranked, phrase["boxes"]),
            }
        )
    return records


def recalls(record: Mapping[str, Any]) -> dict[str, float]:
    return {f"recall_at_{k}_{name}": float((record[name] or k + 1) <= k) for name in PROTOCOLS for k in KS}


def by_type(records: Sequence[Mapping[str, Any]]) -> dict[str, list[Mapping[str, Any]]]:
    """A phrase of several types counts for each."""
    groups = defaultdict(list)
    for record in records:
        for name in set(record["types"]):
            groups[name].append(record)
    return dict(sorted(groups.items()))


def summarize_phrases(records: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    def means(members: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        rows = [recalls(member) for member in members]
        return {"phrases": len(rows)} | {key: sum(row[key] for row in rows) / len(rows) for key in rows[0]}

    return means(records) | {"per_type": {name: means(members) for name, members in by_type(records).items()}}
