"""What one visitor can do. The words that they teach go into a model of their own."""

import copy
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from ..checkpoints.model_repo import save_portable
from ..learning.teaching import learn_word
from ..model.photos import load_photo
from ..model.predictor import Predictor
from ..model.tower_weights import TOWERS
from ..utils.drawing import draw

_SHOWN = (1280, 1280)  # the largest picture sent to the browser


class Visitor:
    def __init__(self, predictor: Predictor) -> None:
        self.predictor = copy.copy(predictor)  # shares the memory of recent photos,
        self.predictor.backend = self.backend = copy.copy(predictor.backend)  # and the towers

    @property
    def words(self) -> list[str]:
        return list(self.backend.model.config.learned_words)

    def ask(self, photo: str | None, text: str, phrases: str) -> tuple[Image.Image, str]:
        """The photo with its boxes, and the answer in words. `phrases` has one on each line."""
        if not photo:
            raise ValueError("add a photo first")
        image = load_photo(photo)
        result = self.predictor.predict_one({"image": image, "text": text, "phrases": _lines(phrases)})
        lines = [
            f"Mask {number}: " + ", ".join(f"{word['word']} {word['score']:.1%}" for word in mask["words"])
            for number, mask in enumerate(result["masks"], 1)
        ]
        for phrase in result["phrases"]:
            scores = ", ".join(f"{found['score']:.2f}" for found in phrase["boxes"])
            lines.append(f'"{phrase["text"]}": ' + (f"box score {scores}" if scores else "no box"))
        return _picture(image, result), "\n".join(lines)

    def teach(self, word: str, photos: Sequence[str], captions: str) -> list[Image.Image]:
        """Returns each photo with the region that was taken for the word's referent."""
        word, texts = word.strip(), _lines(captions)
        if not photos:
            raise ValueError("add at least one photo of what the word names")
        if len(texts) not in (0, 1, len(photos)):
            raise ValueError(
                f"got {len(texts)} captions for {len(photos)} photos; give one for each, one for all or none"
            )
        examples = [{"image": photo} for photo in photos]
        for index, example in enumerate(examples if texts else ()):
            example["text"] = texts[index % len(texts)]
        model = self._copy_of_model()
        referents = learn_word(model, self.backend.processor, word, examples, precision=self.backend.precision)
        self.backend.model = model
        return [
            _picture(load_photo(photo), {"masks": [], "phrases": [{"text": word, "boxes": [referent]}]})
            for photo, referent in zip(photos, referents, strict=True)
        ]

    def forget(self, word: str) -> None:
        model = self._copy_of_model()
        model.forget_word(word.strip())
        self.backend.model = model

    def save(self, source: str, downloads: Path) -> str:
        """A zip file, below `downloads`, of the model's folder. `source` is the checkpoint that it started from."""
        with tempfile.TemporaryDirectory(dir=downloads) as scratch:
            save_portable(self._copy_of_model(), self.backend.processor, source, Path(scratch, "taught-model"))
            # The folder's random name keeps the file's address from other visitors.
            name = Path(tempfile.mkdtemp(dir=downloads), "taught-model")
            return shutil.make_archive(str(name), "zip", scratch, "taught-model")

    def _copy_of_model(self) -> Any:
        """With the same towers, which are nearly all of its size and which teaching leaves alone."""
        towers = [getattr(self.backend.model, name) for name in TOWERS]
        return copy.deepcopy(self.backend.model, {id(tower): tower for tower in towers})


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def _picture(photo: Image.Image, result: dict[str, Any]) -> Image.Image:
    picture = draw(photo, result)
    picture.thumbnail(_SHOWN)
    return picture
