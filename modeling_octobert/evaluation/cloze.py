"""Asks a model the cloze cases of a split, and scores each answer."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from grounded_perplexity.scores import as_boxes, score_case

from ..answers import answer
from ..modeling import OctoBertForGroundedMaskedLM
from ..photos import load_photo
from ..processing import OctoBertProcessor
from ..questions import ask
from ..records import PhotoFeatures


class Towers:
    """Runs a model's towers. Training puts a cache in front."""

    def __init__(self, model: OctoBertForGroundedMaskedLM, processor: OctoBertProcessor) -> None:
        self.model = model
        self.processor = processor

    def pixels(self, photo_file: bytes) -> Tensor:
        return self.processor.normalize(self.processor.resize(load_photo(photo_file))).to(self.model.device)

    @torch.no_grad()
    def photo(self, photo_file: bytes) -> PhotoFeatures:
        return self.model.encode_photos(self.pixels(photo_file)[None])

    def text(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.model.encode_text(input_ids, attention_mask)


def run_cases(towers: Towers, rows: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """One record for each case of these photos. A photo's answers depend on no other photo."""
    for row in rows:
        cases = [(caption, case) for caption in row["captions"] for case in caption["cases"]]
        if not cases:
            continue
        texts = [f"{caption['text'][: case['start']]}<mask>{caption['text'][case['end'] :]}" for caption, case in cases]
        questions = [
            ask(towers.processor, text, targets=[case["word"]]) for text, (_, case) in zip(texts, cases, strict=True)
        ]
        photo, size = towers.photo(row["image"]["bytes"]), (row["width"], row["height"])
        results = answer(towers.model, towers.processor, photo, size, questions, encode_text=towers.text)
        for (caption, case), text, result in zip(cases, texts, results, strict=True):
            (mask,) = result["masks"]
            yield {
                "photo_id": row["photo_id"],
                "caption": caption["number"],
                "text": text,
                **score_case(mask["target"] | {"boxes": mask["boxes"]}, case),
                "words": mask["words"],
                "boxes": as_boxes(mask["boxes"]).tolist(),
                "box_scores": [box["score"] for box in mask["boxes"]],
                "gold_boxes": case["boxes"],
                "width": row["width"],
                "height": row["height"],
            }
