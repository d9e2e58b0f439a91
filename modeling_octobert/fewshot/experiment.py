"""Teaches the held-out words under one condition, and scores new and old words afterwards."""

from collections.abc import Sequence
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple

from grounded_perplexity.scores import score_set

from ..learning.examples import Example
from ..learning.fine_tuning import STEPS_PER_WORD, RawPair, fine_tune
from ..learning.fitting import Contrast
from ..learning.teaching import bind
from ..towers import Towers
from .material import Item, Material, made_up_names, renamed
from .scoring import ClozeSet

_SCORES = ("cases", "log_gppl_all", "log_gppl_any", "log_ppl", "hr_at_1", "iou_all", "iou_any")


class Condition(NamedTuple):
    method: str  # "binding", "photos" (binding without the captions) or "paper"; "none" with no shots
    classes: str  # "multi": one model learns all the words; "single": a model for each
    names: str  # "real" or "made-up"
    shots: int
    seed: int


class Experiment:
    def __init__(self, towers: Towers, material: Material, learning_rate: float | None = None) -> None:
        if towers.model.config.learned_words:
            raise ValueError("the model has learned words already; the experiment needs one with none")
        self.towers, self.material, self.learning_rate = towers, material, learning_rate
        self._start = {name: p.detach().clone() for name, p in towers.model.named_parameters() if p.requires_grad}
        self._sets: dict[tuple[Any, ...], ClozeSet] = {}

    @cached_property
    def _contrast(self) -> Contrast:
        model = self.towers.model
        if not model.lexicon.background:
            raise ValueError("the model has no background of old words, which binding needs; see docs/learning.md")
        return Contrast(model.lexicon.background.cases(), model.heads.vocabulary_layer(model.text_tower))

    def run(self, condition: Condition) -> dict[str, Any]:
        words = self.material.words
        names = made_up_names(words) if condition.names == "made-up" else {}
        groups = [[word] for word in words] if condition.classes == "single" else [words]
        new: list[dict[str, Any]] = []
        seen: list[dict[str, Any]] = []
        for place, group in enumerate(groups):
            shots = {
                names.get(word, word): [
                    renamed(item, names) for item in self.material.shots(word, condition.shots, condition.seed)
                ]
                for word in group
            }
            tested = [renamed(item, names) for item in self.material.new if item.case["word"] in group]
            # The single-class models share out the seen cases, so that each is scored once.
            share = self.material.seen[place :: len(groups)]
            try:
                self._teach(condition, shots)
                changed = condition.method == "paper"
                new += self._set(("new", condition.names, *group), tested).score(shots, changed)
                seen += self._set(("seen", *group), share).score(shots, changed)
            finally:
                self._restore()
        by_word = {word: [case for case in new if case["word"] == names.get(word, word)] for word in words}
        return {"new": _summary(new), "seen": _summary(seen), "words": {w: _summary(c) for w, c in by_word.items()}}

    def _set(self, key: tuple[Any, ...], items: Sequence[Item]) -> ClozeSet:
        return self._sets.setdefault(key, ClozeSet(self.towers, items))

    def _teach(self, condition: Condition, shots: dict[str, list[Item]]) -> None:
        if condition.method == "paper":
            encode = self.towers.processor.encode
            pairs = [
                RawPair(item.photo.file, encode(item.caption["text"]), item.caption["phrases"], item.span)
                for items in shots.values()
                for item in items
            ]
            fine_tune(self.towers, pairs, STEPS_PER_WORD * len(shots), condition.seed, self.learning_rate)
        elif condition.method != "none":
            for word, items in shots.items():
                examples = [
                    Example(item.photo.file, item.size, None, [])
                    if condition.method == "photos"
                    else Example(item.photo.file, item.size, item.caption["text"], [item.span])
                    for item in items
                ]
                bind(self.towers, word, examples, self._contrast)

    def _restore(self) -> None:
        model = self.towers.model
        model.load_state_dict(self._start, strict=False)
        for word in model.config.learned_words:
            model.forget_word(word)


def _summary(cases: Sequence[dict[str, Any]]) -> dict[str, Any]:
    scores = score_set(cases)
    return {key: scores[key] for key in _SCORES} | {"intrusions": fmean(case["intrusion"] for case in cases)}
