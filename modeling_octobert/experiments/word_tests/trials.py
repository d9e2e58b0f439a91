"""Each test teaches from photos with no captions, asks, and makes the model forget again."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from ...learning.teaching import teach
from ...learning.word_examples import WordExample
from ...model.photos import load_photo
from ...model.predictor import EncodedPhoto, Predictor
from ...model.rows import ask
from .things import CELLS, Thing, cell_of, groups, scene

QUESTION = "Look at the {}."  # none of the frames that teaching uses
SITUATED_WORDS, SCENES_PER_WORD = 18, 6  # as in Yu and Smith (2007)
NAME_SHOTS = 3

_NOVEL_WORD = "wemsel"


class Trial(NamedTuple):
    test: str
    thing: str  # its folder
    asked: str
    answer: str
    hit: bool
    chance: float | None


class Tests:
    def __init__(self, predictor: Predictor, things: Sequence[Thing], shots: int, rounds: int, seed: int) -> None:
        self.model = predictor.backend.model
        if self.model.config.learned_words:
            raise ValueError("the model has learned words already; the tests need one with none")
        self.predictor, self.things, self.shots, self.rounds, self.seed = predictor, things, shots, rounds, seed

    def naming(self) -> Iterator[Trial]:
        """Free naming of other photos, and forced choice of a word's referent among four."""
        words = [thing.word for thing in self.things]
        with self._taught(self._shown(self.things)):
            for thing in self.things:
                for file in thing.tests:
                    free, chosen = (best["word"] for best in self._name(file, [], words))
                    yield Trial("Free naming", thing.folder, file.name, free, free == thing.word, None)
                    hit, chance = chosen == thing.word, 1 / len(words)
                    yield Trial("Naming, among the taught words", thing.folder, file.name, chosen, hit, chance)
            yield from self._forced_choice("Forced choice of the referent", self.things)

    def cross_situational(self, size: int) -> Iterator[Trial]:
        """Each scene comes with the words of all its things, and nothing says which is which."""
        rng = random.Random(self.seed)
        things, examples, met = rng.sample(self.things, min(SITUATED_WORDS, len(self.things))), [], Counter[str]()
        for group in groups(things, size, SCENES_PER_WORD, rng):
            photo = scene([thing.photos[met[thing.word] % self.shots] for thing in group])
            met.update(thing.word for thing in group)
            examples += [(thing.word, WordExample(photo, photo.size)) for thing in group]
        with self._taught(examples):
            yield from self._forced_choice(f"Cross-situational, {len(things)} words, {size} to a scene", things)

    def one_name(self, alike: Sequence[Thing]) -> Iterator[Trial]:
        """Each is named in turn, with each other one as the counter-example. The rest are never shown."""
        for named, other in permutations(alike, 2):
            examples = [_example(file) for file in named.photos[:NAME_SHOTS]] + [_example(other.photos[0], True)]
            asked = [("One name: said of its own", named, file) for file in named.photos[NAME_SHOTS:]]
            strangers = [thing for thing in alike if thing not in (named, other)]
            asked += [("One name: said of those never shown", one, file) for one in strangers for file in one.tests]
            with self._taught([(named.word, example) for example in examples]):
                for test, thing, file in asked:
                    said = self._name(file, [])[0]["word"]
                    question = f"{file.name}, knowing {named.folder} and not {other.folder}"
                    yield Trial(test, thing.folder, question, said, said == named.word, None)

    def exclusivity(self) -> Iterator[Trial]:
        """Is a word that was never heard taken to mean the thing that has no name yet? Each pair comes both ways."""
        ranked = sorted(self.things, key=lambda thing: self._name(thing.photos[0], [])[0]["score"])
        vague, known = ranked[: len(ranked) // 2], ranked[-(len(ranked) // 2) :]
        pairs = [order for pair in zip(vague, known, strict=True) for order in permutations(pair)]
        yield from self._novel_choice("Mutual exclusivity, against known words", pairs, known)
        for named in (vague, known):
            with self._taught(self._shown(named)):
                yield from self._novel_choice("Mutual exclusivity, against just-taught words", pairs, named)

    def _novel_choice(self, test: str, pairs: Iterable[Sequence[Thing]], named: Sequence[Thing]) -> Iterator[Trial]:
        for pair in pairs:
            chosen = self._point(scene([thing.tests[0] for thing in pair]), _NOVEL_WORD, pair)
            (nameless,) = (thing.folder for thing in pair if thing not in named)
            yield Trial(test, min(thing.folder for thing in pair), _listed(pair), chosen, chosen == nameless, 1 / 2)

    def _forced_choice(self, test: str, things: Sequence[Thing]) -> Iterator[Trial]:
        met = Counter[str]()
        for group in groups(things, CELLS, self.rounds, random.Random(self.seed)):
            photo = scene([thing.tests[met[thing.word] % len(thing.tests)] for thing in group])
            met.update(thing.word for thing in group)
            for thing in group:
                chosen = self._point(photo, thing.word, group)
                yield Trial(test, thing.folder, _listed(group), chosen, chosen == thing.folder, 1 / CELLS)

    def _point(self, photo: Image.Image, word: str, group: Sequence[Thing]) -> str:
        """The thing that holds the best box which lies in one cell. With no such box, none."""
        question = ask(self.predictor.processor, QUESTION.format(word), [word])
        (result,) = self.predictor.answer([question], [self.predictor.encode_photo(photo, photo.size)], ranked=True)
        cells = (cell_of(found["box"]) for found in result["phrases"][0]["boxes"])
        return next((group[cell].folder for cell in cells if cell is not None and cell < len(group)), "")

    def _name(self, file: Path, *choices: list[str]) -> list[dict[str, Any]]:
        """The best word among each list of candidates, or among all words for an empty one."""
        questions = [ask(self.predictor.processor, QUESTION.format("<mask>"), candidates=words) for words in choices]
        photo: EncodedPhoto = self.predictor.encode_photo(*_example(file)[:2])
        return [result["masks"][0]["words"][0] for result in self.predictor.answer(questions, [photo] * len(choices))]

    def _shown(self, things: Sequence[Thing]) -> list[tuple[str, WordExample]]:
        return [(thing.word, _example(file)) for thing in things for file in thing.photos[: self.shots]]

    @contextmanager
    def _taught(self, examples: Sequence[tuple[str, WordExample]]) -> Iterator[None]:
        try:
            teach(self.predictor, examples)
            yield
        finally:
            for word in self.model.config.learned_words:
                self.model.forget_word(word)


def _example(file: Path, counter: bool = False) -> WordExample:
    return WordExample(file.read_bytes(), load_photo(file).size, counter=counter)


def _listed(things: Iterable[Thing]) -> str:
    return " / ".join(thing.folder for thing in things)
