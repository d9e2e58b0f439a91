"""`pipeline("grounded-fill-mask")`."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

from PIL import Image
from transformers import Pipeline

from .answers import Asked, answer
from .photos import load_photo
from .processing import OctoBertProcessor
from .questions import parse_row
from .towers import Towers

BATCH_ROWS = 32

_RECENT_PHOTOS = BATCH_ROWS  # a batch with a faulty row is gone through again
_GPU_PHOTOS = 16
_RECENT_FILES = 4
_FILE_BYTES = 2**25  # larger ones are not remembered


def _decode(processor: OctoBertProcessor, content: bytes) -> tuple[Image.Image, tuple[int, int]]:
    photo = load_photo(content)
    return processor.resize(photo), photo.size


class GroundedFillMaskPipeline(Pipeline):
    """Names and locates the masked words of a caption, and locates its phrases.

    A row is {"image", "text"}, with optional "phrases" (each words of the caption or a [start, end] span) and
    "targets" (a word to score for each mask). One row gives one result, and a list a list; any other iterable,
    such as a dataset, gives an iterator. `top_k` is the number of words for each mask.

    `precision` is that of the towers: "float32" is exact, and "auto" takes 16 or 8 bits where the device is faster
    with them. Recent photos are remembered, so make a new pipeline after changing the towers' weights.

    `batch_size` rows are read at once: by default 32, or 1 of a generator, whose next row may wait for this answer.
    On a CPU each row gets the answer that it would get alone.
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
        self._decode = lru_cache(_RECENT_FILES)(partial(_decode, self.processor))

    def __call__(self, inputs: Any, **kwargs: Any) -> Any:
        if isinstance(inputs, Mapping | str | bytes) or not isinstance(inputs, Iterable):
            return super().__call__(inputs, **kwargs)
        results = self._each(inputs, kwargs)
        return list(results) if isinstance(inputs, list | tuple) else results

    def _each(self, rows: Iterable[Any], kwargs: dict[str, Any]) -> Iterator[dict[str, Any]]:
        size = kwargs.get("batch_size") or self._batch_size or (BATCH_ROWS if isinstance(rows, Sized) else 1)
        numbered = enumerate(rows)
        while batch := dict(islice(numbered, size)):
            if len(batch) > 1 and (results := self._together(batch.values(), kwargs)):
                yield from results
                continue
            for index, row in batch.items():
                try:
                    yield super().__call__(row, **kwargs)
                except (ValueError, FileNotFoundError) as error:
                    raise type(error)(f"row {index}: {error}") from error

    def _together(self, rows: Iterable[Any], kwargs: dict[str, Any]) -> list[dict[str, Any]] | None:
        """None if a row is faulty. Going one by one then tells which."""
        options = self._forward_params | self._sanitize_parameters(**kwargs)[1]
        with suppress(ValueError, OSError):
            return self._answer(map(self.preprocess, rows), **options)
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
        question = parse_row(self.processor, row)
        photo, size = self._open(row["image"])
        return {"question": question, "photo": photo, "size": size}

    def _open(self, image: Any) -> tuple[Image.Image, tuple[int, int]]:
        """The photo, perhaps resized, and its own size. Decoding a phone's photo takes longer than a caption does."""
        if isinstance(image, str | os.PathLike) and os.path.isfile(image) and os.path.getsize(image) <= _FILE_BYTES:
            with suppress(ValueError, OSError):  # raised again below, with the file's name
                return self._decode(Path(image).read_bytes())
        photo = load_photo(image)
        return photo, photo.size

    def _forward(self, inputs: dict[str, Any], top_k: int = 5) -> dict[str, Any]:
        return self._answer(iter([inputs]), top_k)[0]

    def _answer(self, rows: Iterator[dict[str, Any]], top_k: int = 5) -> list[dict[str, Any]]:
        asked: list[Asked] = []
        while some := list(islice(rows, 1 if self.device.type == "cpu" else _GPU_PHOTOS)):  # decoded photos are large
            photos = self.towers.photos([row["photo"] for row in some])
            asked += [Asked(row["question"], photo, row["size"]) for row, photo in zip(some, photos, strict=True)]
        return answer(self.model, self.processor, asked, top_k, **self.towers.answering())

    def postprocess(self, result: dict[str, Any]) -> dict[str, Any]:
        return result

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        self.model.save_pretrained(save_directory, **kwargs)
        self.processor.save_pretrained(save_directory)
