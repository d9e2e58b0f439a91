"""Runs an export's graphs with ONNX Runtime."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from PIL import Image
from safetensors import SafetensorError
from safetensors.numpy import load_file

from ..model.backend import MASK_FIELDS, Reading, checked
from ..model.box_rules import FitRule
from ..model.photos import load_photo
from ..model.sessions import Session
from ..model.vocabulary import Listed, Vocabulary
from .folder import PRECISIONS, WORD_LIST, ExportFolder, graph_name
from .processor import ExportedProcessor

Features = dict[str, np.ndarray]
Graph = Callable[..., Features]


class ExportBackend:
    """Each photo and each caption runs alone, so no answer depends on its batch."""

    batch_size = photo_batch_size = 1

    def __init__(self, folder: ExportFolder, precision: str = "auto") -> None:
        if precision not in ("auto", *PRECISIONS):
            raise ValueError(f"{folder.path}: an export runs in {' or '.join(PRECISIONS)}, not in {precision}")
        self.folder = folder
        self.precision = folder["default_precision"] if precision == "auto" else precision
        with ThreadPoolExecutor() as pool:  # loading is most of the first answer's time
            parts = pool.map(self._open, [*folder["photo_parts"], "caption"])
            self.processor, self.box_rule = ExportedProcessor(folder), FitRule(**folder["box_rule"])
            *self.photo_parts, self.caption_part = parts
        self.vocabulary = Vocabulary(
            self.processor.tokenizer, folder["num_tokens"], folder["learned_words"], _listed(folder), folder["plurals"]
        )

    def open_graph(self, file: str) -> Graph:
        return Session(file)

    def _open(self, part: str) -> Graph:
        file = self.folder.file(name := graph_name(part, self.precision))
        self.folder.file(f"{name}.data")
        try:
            return self.open_graph(file)
        except (OSError, ImportError):
            raise
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise ValueError(f"{file}: ONNX Runtime cannot load it ({error})") from error

    def encode_photos(self, photos: Sequence[bytes | Image.Image]) -> list[Features]:
        return list(map(self._encode, photos))

    def _encode(self, photo: bytes | Image.Image) -> Features:
        pixels = self.processor.normalize(self.processor.resize(load_photo(photo)))[None]
        return {name: value for part in self.photo_parts for name, value in part(pixel_values=pixels).items()}

    def read(self, photos: Sequence[Any], input_ids: Sequence[Sequence[int]], evidence: bool = False) -> list[Reading]:
        if evidence:
            raise ValueError("an export cannot learn words; teach the checkpoint, and export it again")
        return [self._read(photo, ids) for photo, ids in zip(photos, input_ids, strict=True)]

    def _read(self, photo: Features, input_ids: Sequence[int]) -> Reading:
        found = self.caption_part(input_ids=np.array([input_ids], np.int64), **photo)
        fields = {name: rows if name in MASK_FIELDS else rows[0] for name, rows in found.items()}
        return checked(Reading(**fields), self.precision)


def _listed(folder: ExportFolder) -> Listed | None:
    if not folder.has(WORD_LIST):
        return None
    try:
        return Listed(**load_file(folder.file(WORD_LIST)))
    except SafetensorError as error:
        raise ValueError(f"{folder.path / WORD_LIST}: is damaged ({error}); copy the export again") from error
