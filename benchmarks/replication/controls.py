"""Two more systems that point without reading the caption. Both have learned what captions usually speak of."""

from collections.abc import Sequence
from itertools import combinations, product
from pathlib import Path
from typing import Any

import numpy as np

from dataset_builder.prepared import load_split
from grounded_perplexity.scores import box_iou, enclosing
from modeling_octobert.evaluation.interface import Cloze, Photo, System


class UsualBox(System):
    """Of the boxes on a grid of tenths, the one that best fits the training phrases."""

    name = "Usual box"

    def __init__(self, data: Path) -> None:
        rows: Any = load_split(data, "pretrain")
        gold = np.concatenate(
            [
                enclosing(np.array(phrase["boxes"])) / ([row["width"], row["height"]] * 2)
                for row in rows.remove_columns("image")
                for caption in row["captions"]
                for phrase in caption["phrases"]
                if phrase["boxes"]
            ]
        )
        spans = list(combinations(np.linspace(0, 1, 11), 2))
        boxes = np.array([[x0, y0, x1, y1] for (x0, x1), (y0, y1) in product(spans, spans)])
        self.box = max(boxes, key=lambda box: box_iou(box[None], gold).mean())

    def answer(self, photo: Photo, cases: Sequence[Cloze]) -> list[dict[str, Any]]:
        return [{"boxes": [self.box * (photo.image.size * 2)]}] * len(cases)


class BlankCaption(System):
    """The model itself, asked the same of every photo."""

    name = "Blank caption"

    def __init__(self, model: System) -> None:
        self.model, self.about = model, model.about

    def answer(self, photo: Photo, cases: Sequence[Cloze]) -> list[dict[str, Any]]:
        (found,) = self.model.answer(photo, [Cloze("A <mask>.", "thing", (0, 8))])
        return [{"boxes": found["boxes"][:1]}] * len(cases)
