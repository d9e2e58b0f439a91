"""`pipeline("grounded-fill-mask")`."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from transformers import Pipeline

from .answers import answer
from .photos import load_photo
from .processing import OctoBertProcessor
from .questions import parse_row
from .towers import Towers

_RECENT_PHOTOS = 16


class GroundedFillMaskPipeline(Pipeline):
    """Names and locates the masked words of a caption, and locates its phrases.

    A row is {"image", "text"}, with optional "phrases" (each words of the caption or a [start, end] span) and
    "targets" (a word to score for each mask). One row gives one result, and a list a list; any other iterable,
    such as a dataset, gives an iterator. `top_k` is the number of words for each mask.

    `precision` is that of the towers: "float32" is exact, and "auto" takes 16 bits where the device is faster with
    them. Recent photos are remembered, so make a new pipeline after changing the towers' weights.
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
        # Rows run one by one, whatever `batch_size` is, so that none depends on its neighbours.
        for index, row in enumerate(rows):
            try:
                yield super().__call__(row, **kwargs)
            except (ValueError, FileNotFoundError) as error:
                raise type(error)(f"row {index}: {error}") from error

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
        features, size = self.towers.photo(inputs["photo"]), inputs["photo"].size
        return answer(self.model, self.processor, features, size, [inputs["question"]], top_k, self.towers.text)[0]

    def postprocess(self, result: dict[str, Any]) -> dict[str, Any]:
        return result

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        self.model.save_pretrained(save_directory, **kwargs)
        self.processor.save_pretrained(save_directory)
