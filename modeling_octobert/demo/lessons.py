"""The photos that a visitor taught a word from, and the sheet that shows its referents."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from PIL import Image

from ..model.photos import load_photo
from ..utils.drawing import draw
from .asking import lines

MAX_PHOTOS = 24  # of one word

_COLUMNS, _TILE, _GAP = 2, 480, 8

Row = dict[str, Any]


class Lesson(NamedTuple):
    word: str
    rows: list[Row]  # as `learn_word` takes them
    sheet: Image.Image


def example_rows(photos: Sequence[str], captions: str) -> list[Row]:
    texts = lines(captions)
    if len(texts) not in (0, 1, len(photos)):
        raise ValueError(f"got {len(texts)} captions for {len(photos)} photos; give one for each, one for all or none")
    return [{"image": photo, "text": texts[i % len(texts)] if texts else None} for i, photo in enumerate(photos)]


def draw_sheet(word: str, rows: Sequence[Row], referents: Sequence[dict[str, Any]]) -> Image.Image:
    columns = min(_COLUMNS, len(rows))
    sheet = Image.new("RGB", (columns * _TILE, -(-len(rows) // columns) * _TILE), "white")
    for index, (row, referent) in enumerate(zip(rows, referents, strict=True)):
        photo = load_photo(row["image"])
        tile = draw(photo, {"masks": [], "phrases": [{"text": word, "boxes": [referent]}]})
        left, top, width, height = _place(index, photo.size)
        sheet.paste(tile.resize((width, height)), (left, top))
    return sheet


def _place(index: int, size: tuple[int, int]) -> tuple[int, int, int, int]:
    """Of a photo on the sheet: left, top, width and height."""
    width, height = (max(1, side * (_TILE - _GAP) // max(size)) for side in size)
    row, column = divmod(index, _COLUMNS)
    return column * _TILE + (_TILE - width) // 2, row * _TILE + (_TILE - height) // 2, width, height
