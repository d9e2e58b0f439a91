"""The photos that a visitor taught a word from, and the sheet that shows its referents."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from PIL import Image, ImageDraw

from ..model.photos import load_photo
from ..utils.drawing import draw
from ..utils.fonts import lettering
from .asking import lines

MAX_PHOTOS = 24  # of one word

_COLUMNS, _TILE, _GAP, _TITLE = 2, 480, 8, 44

Row = dict[str, Any]


class Lesson(NamedTuple):
    word: str
    rows: list[Row]  # as `learn_word` takes them
    sheet: Image.Image


def example_rows(photos: Sequence[str], captions: str, counters: Sequence[str]) -> list[Row]:
    texts = lines(captions) if photos else []
    if len(texts) not in (0, 1, len(photos)):
        raise ValueError(f"got {len(texts)} captions for {len(photos)} photos; give one for each, one for all or none")
    rows = [{"image": photo, "text": texts[i % len(texts)] if texts else None} for i, photo in enumerate(photos)]
    if both := set(photos) & set(counters):
        raise ValueError(f"{min(both)}: is both an example and a counter-example; remove one")
    return [*rows, *({"image": photo, "counter": True} for photo in counters)]


def draw_sheet(word: str, rows: Sequence[Row], referents: Sequence[dict[str, Any]]) -> Image.Image:
    columns = min(_COLUMNS, len(rows))
    sheet = Image.new("RGB", (columns * _TILE, -(-len(rows) // columns) * _TILE), "white")
    for index, (row, referent) in enumerate(zip(rows, referents, strict=True)):
        photo, name = load_photo(row["image"]), "not " * referent["counter"] + word
        tile = draw(photo, {"masks": [], "phrases": [{"text": name, "boxes": [referent]}]})
        left, top, width, height = _place(index, photo.size)
        sheet.paste(tile.resize((width, height)), (left, top))
        title = lettering(name[:24], 28)
        ImageDraw.Draw(sheet).text((left, top - _GAP), title.text, fill="black", font=title.font, anchor="ls")
    return sheet


def pointed_at(rows: Sequence[Row], x: int, y: int) -> list[Row]:
    """The rows, with a click on their sheet as the "point" of one."""
    if (index := y // _TILE * _COLUMNS + x // _TILE) < len(rows):
        photo = load_photo(rows[index]["image"])
        left, top, width, height = _place(index, photo.size)
        if left <= x < left + width and top <= y < top + height:
            point = (x - left) * photo.width // width, (y - top) * photo.height // height
            return [*rows[:index], rows[index] | {"point": point}, *rows[index + 1 :]]
    raise ValueError("click inside one of the photos, on the thing that you mean")


def _place(index: int, size: tuple[int, int]) -> tuple[int, int, int, int]:
    """Of a photo on the sheet: left, top, width and height."""
    scale = min((_TILE - 2 * _GAP) / size[0], (_TILE - _TITLE - _GAP) / size[1])
    width, height = (max(1, round(side * scale)) for side in size)
    row, column = divmod(index, _COLUMNS)
    return column * _TILE + _GAP, row * _TILE + _TITLE, width, height
