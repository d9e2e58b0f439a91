"""`pipeline("grounded-fill-mask")`."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from transformers import Pipeline

from .answers import Asked, answer
from .photos import load_photo
from .processing import OctoBertProcessor
from .questions import parse_row
from .towers import Towers

_RECENT_PHOTOS = 16
_GPU_ROWS = 16


class GroundedFillMaskPipeline(Pipeline):
    """Names and locates the masked words of a caption, and locates its phrases.

    A row is {"image", "text"}, with optional "phrases" (each words of the caption or a [start, end] span) and
    "targets" (a word to score for each mask). One row gives one result, and a list a list; any other iterable,
    such as a dataset, gives an iterator. `top_k` is the number of words for each mask.

    `precision` is that of the towers: "float32" is exact, and "auto" takes 16 or 8 bits where the device is faster
    with them. Recent photos are remembered, so make a new pipeline after changing the towers' weights.

    A GPU takes `batch_size` rows at once (16 by default). A CPU takes one, so that none depends on its neighbours.
    """

    _load_processor = True
    _load_image_processor = False
    _load_video_processor = False
    _load_feature_extractor = False
    _load_tokenizer = False

    processor: OctoBertProcessor

    def __init__(self, *args: Any, precision: str = "auto", **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.towers = Towers(self.model, self.processor, precision, _RECENT_PHOTOS)

    def __call__(self, inputs: Any, **kwargs: Any) -> Any:
        if isinstance(inputs, Mapping | str | bytes) or not isinstance(inputs, Iterable):
            return super().__call__(inputs, **kwargs)
        results = self._each(inputs, kwargs)
        return list(results) if isinstance(inputs, list | tuple) else results

    def _each(self, rows: Iterable[Any], kwargs: dict[str, Any]) -> Iterator[dict[str, Any]]:
        numbered = enumerate(rows)
        while batch := dict(islice(numbered, self._rows_at_once(kwargs.get("batch_size")))):
            if len(batch) > 1 and (results := self._together(batch.values(), kwargs)):
                yield from results
                continue
            for index, row in batch.items():
                try:
                    yield super().__call__(row, **kwargs)
                except (ValueError, FileNotFoundError) as error:
                    raise type(error)(f"row {index}: {error}") from error

    def _rows_at_once(self, batch_size: int | None = None) -> int:
        return 1 if self.device.type == "cpu" else batch_size or self._batch_size or _GPU_ROWS

    def _together(self, rows: Iterable[Any], kwargs: dict[str, Any]) -> list[dict[str, Any]] | None:
        """None if a row is faulty. Going one by one then tells which."""
        options = self._forward_params | self._sanitize_parameters(**kwargs)[1]
        with suppress(ValueError, OSError):
            return self._answer([self.preprocess(row) for row in rows], **options)
        return None

    def _sanitize_parameters(self, top_k: int | None = None, **others: Any) -> tuple[dict[str, Any], ...]:
        if misplaced := sorted({"text", "phrases", "targets"} & set(others)):
            raise ValueError(f'"{misplaced[0]}" belongs in the row, beside "image"')
        if "precision" in others:
            raise ValueError('precision is set once, as pipeline("grounded-fill-mask", precision=...)')
        if top_k is not None and (not isinstance(top_k, int) or top_k < 1):
            raise ValueError(f"top_k must be a whole number from 1 up, got {top_k!r}")
        return {}, {} if top_k is None else {"top_k": top_k}, {}

    def preprocess(self, row: Any) -> dict[str, Any]:
        return {"question": parse_row(self.processor, row), "photo": load_photo(row["image"])}

    def _forward(self, inputs: dict[str, Any], top_k: int = 5) -> dict[str, Any]:
        return self._answer([inputs], top_k)[0]

    def _answer(self, rows: list[dict[str, Any]], top_k: int = 5) -> list[dict[str, Any]]:
        photos = self.towers.photos([row["photo"] for row in rows])
        asked = [Asked(row["question"], photo, row["photo"].size) for row, photo in zip(rows, photos, strict=True)]
        return answer(self.model, self.processor, asked, top_k, self.towers.text, **self.towers.twins)

    def postprocess(self, result: dict[str, Any]) -> dict[str, Any]:
        return result

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        self.model.save_pretrained(save_directory, **kwargs)
        self.processor.save_pretrained(save_directory)
