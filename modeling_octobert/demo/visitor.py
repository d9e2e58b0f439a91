"""The words that a visitor teaches go into a model of their own, which outlasts a reload of the page."""

import copy
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from time import time
from typing import Any

from ..checkpoints.model_repo import save_portable
from ..learning.teaching import teach
from ..learning.word_examples import WordExample, clean_word, read_example
from ..model.predictor import Predictor
from ..model.tower_weights import TOWERS
from ..model.vocabulary import find_word
from .lessons import MAX_PHOTOS, Lesson, Row, draw_sheet, example_rows, pointed_at

KEPT_HOURS = 24  # after a visitor's last request
MAX_TEACHERS = 100  # each has a copy of the model's trained part; the least recent is dropped


class Visitor:
    def __init__(self, predictor: Predictor) -> None:
        self.predictor = copy.copy(predictor)  # shares the memory of recent photos,
        self.predictor.backend = self.backend = copy.copy(predictor.backend)  # and the towers
        self.lessons: dict[str, Lesson] = {}  # by word, the latest last

    @property
    def words(self) -> list[str]:
        return list(self.backend.model.config.learned_words)

    @property
    def latest(self) -> Lesson | None:
        return next(reversed(self.lessons.values()), None)

    def teach(
        self, word: str, photos: Sequence[str] | None, captions: str = "", counters: Sequence[str] | None = None
    ) -> None:
        """The photos are added to those that the word has. `counters` show what it does not name."""
        word = self._spelled(word)
        earlier = self.lessons[word].rows if word in self.lessons else []
        rows = list(
            {row["image"]: row for row in earlier + example_rows(photos or [], captions, counters or [])}.values()
        )
        if not rows or (word not in self.words and not photos):
            raise ValueError("add at least one photo of what the word names")
        if len(rows) > MAX_PHOTOS:
            raise ValueError(f"that makes {len(rows)} photos for one word, and this page takes {MAX_PHOTOS}")
        self._learn(word, rows)

    def correct(self, lesson: Lesson | None, x: int, y: int) -> None:
        """Learn the word again, from a click on the lesson's sheet."""
        if lesson is None or self.lessons.get(lesson.word) is not lesson:
            raise ValueError("these photos are out of date; reload the page")
        self._learn(lesson.word, pointed_at(lesson.rows, x, y))

    def forget(self, word: str) -> None:
        if (word := self._spelled(word)) not in self.words:
            raise ValueError(f'"{word}" is not among the taught words')
        model = self._copy_of_model()
        model.forget_word(word)
        self.backend.model = model
        self.lessons.pop(word, None)

    def save(self, source: str, downloads: Path) -> str:
        """A zip file, below `downloads`, of the model's folder. `source` is the checkpoint that it started from."""
        with tempfile.TemporaryDirectory(dir=downloads) as scratch:
            save_portable(self._copy_of_model(), self.backend.processor, source, Path(scratch, "taught-model"))
            # The folder's random name keeps the file's address from other visitors.
            name = Path(tempfile.mkdtemp(dir=downloads), "taught-model")
            return shutil.make_archive(str(name), "zip", scratch, "taught-model")

    def _spelled(self, word: str) -> str:
        """As it was first taught, if it was."""
        if not word.strip():
            raise ValueError("type the word first")
        known = find_word(self.words, word := clean_word(word))
        return word if known is None else self.words[known]

    def _learn(self, word: str, rows: list[Row]) -> None:
        """On a copy, so that a failure changes nothing. Examples that came with the checkpoint are kept."""
        examples, pupil = [(word, self._read(word, row)) for row in rows], Visitor(self.predictor)
        pupil.backend.model = model = self._copy_of_model()
        referents = teach(pupil.predictor, examples, add=True)
        lesson = Lesson(word, rows, draw_sheet(word, rows, referents))
        self.backend.model = model
        self.lessons.pop(word, None)
        self.lessons[word] = lesson

    def _read(self, word: str, row: Row) -> WordExample:
        try:
            return read_example(self.backend.processor, word, row)
        except ValueError as error:
            raise ValueError(f"{row['image']}: {str(error).removeprefix(row['image'] + ': ')}") from error

    def _copy_of_model(self) -> Any:
        """With the same towers, which are nearly all of its size and which teaching leaves alone."""
        towers = [getattr(self.backend.model, name) for name in TOWERS]
        return copy.deepcopy(self.backend.model, {id(tower): tower for tower in towers})


class Visitors:
    """By a key that each one's browser stores. Only those who changed the model are kept."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._kept: dict[str, tuple[float, Visitor]] = {}  # with the time of the last request, the latest last

    def find(self, key: str) -> Visitor:
        self._kept = {known: kept for known, kept in self._kept.items() if time() - kept[0] < KEPT_HOURS * 3600}
        return self._kept[key][1] if key in self._kept else Visitor(self._predictor)

    def keep(self, key: str, visitor: Visitor) -> None:
        self._kept.pop(key, None)
        if visitor.backend.model is not self._predictor.backend.model:
            self._kept = dict([*self._kept.items(), (key, (time(), visitor))][-MAX_TEACHERS:])
