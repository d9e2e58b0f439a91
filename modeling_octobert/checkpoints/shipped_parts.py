"""What another `compact` model can take from the shipped one, as far as it stands on the same towers."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor
from transformers import AutoTokenizer
from transformers.utils import CONFIG_NAME, SAFE_WEIGHTS_NAME

from ..model.configuration import OctoBertConfig
from ..model.open_vocabulary import OpenVocabulary
from ..model.tower_weights import TOWERS, read_tensors
from .loading import DEFAULT_CHECKPOINT
from .word_table import rows_by_word

_PREFIX = "open_vocabulary."


class ShippedParts:
    def __init__(self, config: OctoBertConfig) -> None:
        self.config = config
        self.settings: dict[str, Any] = json.loads(Path(DEFAULT_CHECKPOINT, CONFIG_NAME).read_bytes())
        self.weights = read_tensors(str(Path(DEFAULT_CHECKPOINT, SAFE_WEIGHTS_NAME)))

    def shares(self, *towers: str) -> bool:
        names = [name for tower in towers for name in (tower, f"{tower}_revision")]
        return all(getattr(self.config, name) == self.settings[name] for name in names)

    def vectors(self, tower: str) -> dict[str, Tensor]:
        """The embeddings of its words by "vision_tower" or by "naming_tower", which would take minutes to make anew."""
        if not self.shares(tower):
            return {}
        table = f"{_PREFIX}word_list.{'owl' if tower == 'vision_tower' else 'siglip'}"
        vectors = self.weights[f"{table}.codes"] * self.weights[f"{table}.scales"][:, None]
        return {word: vectors[row] for word, row in self._rows.items()}

    @cached_property
    def _rows(self) -> dict[str, int]:
        tokenizer = AutoTokenizer.from_pretrained(DEFAULT_CHECKPOINT)
        words = f"{_PREFIX}word_list"
        return rows_by_word(tokenizer, self.weights[f"{words}.column_rows"], self.weights[f"{words}.long_words"])

    def copy_fitted(self, vocabulary: OpenVocabulary) -> None:
        """Its coefficients and its place head. With other towers its `present` would be wrong, so that stays null."""
        self.config.naming_coefficients = self.settings["naming_coefficients"]
        self.config.pointing_coefficients = self.settings["pointing_coefficients"]
        if self.shares(*TOWERS):
            self.config.phrase_presence_coefficients = self.settings["phrase_presence_coefficients"]
            self.config.mask_presence_coefficients = self.settings["mask_presence_coefficients"]
        if self.shares("naming_tower"):
            vocabulary.naming.usual_photo.copy_(self.weights[f"{_PREFIX}naming.usual_photo"])
        if self.shares("text_tower"):
            head = vocabulary.place_head
            head.load_state_dict({name: self.weights[f"{_PREFIX}place_head.{name}"] for name in head.state_dict()})
