"""An OctoBERT checkpoint as a system. Its answers are those of `predict`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from ...answers import Asked, answer
from ...questions import ask
from ...towers import Towers
from ..interface import Cloze, Photo, Phrase, System, score_word


class OctoBert(System):
    name = "OctoBERT"

    def __init__(self, towers: Towers) -> None:
        self.towers = towers
        self.model, self.processor = towers.model, towers.processor
        self.parts = towers.answering()
        self.about = {"recipe": self.model.config.recipe, "precision": towers.precision}

    def answer(self, photo: Photo, cases: Sequence[Cloze]) -> list[dict[str, Any]]:
        questions = [ask(self.processor, case.text, targets=[case.word]) for case in cases]
        masks = (result["masks"][0] for result in self._ask(photo, questions, score=score_word))
        return [
            mask["target"]
            | {"words": mask["words"], "boxes": mask["boxes"], "box_scores": [box["score"] for box in mask["boxes"]]}
            for mask in masks
        ]

    def locate(self, photo: Photo, phrases: Sequence[Phrase]) -> list[Any]:
        spans = defaultdict(list)
        for phrase in phrases:
            spans[phrase.text].append([phrase.start, phrase.end])
        results = self._ask(photo, [ask(self.processor, *pair) for pair in spans.items()], choose=self.model.heads.rank)
        found = {text: iter(result["phrases"]) for text, result in zip(spans, results, strict=True)}
        return [next(found[phrase.text])["boxes"] for phrase in phrases]

    def _ask(self, photo: Photo, questions: Sequence[Any], **options: Any) -> list[dict[str, Any]]:
        features, size = self.towers.photo(photo.file), photo.image.size
        asked = [Asked(question, features, size) for question in questions]
        return answer(self.model, self.processor, asked, **self.parts, **options)
