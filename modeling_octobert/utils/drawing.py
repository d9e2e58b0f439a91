"""Draws a result's boxes on its photo."""

import math
import os
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from ..model.photos import load_photo

_COLOURS = ("#d55e00", "#0072b2", "#009e73", "#cc79a7", "#b07800", "#5d3a9b")
_TILE = 360
_MIN_SIDE = 480  # small photos are enlarged, so that labels stay legible


def draw(photo: Image.Image, result: dict[str, Any]) -> Image.Image:
    labelled = [(mask["words"][0]["word"] if mask["words"] else "?", mask["boxes"]) for mask in result["masks"]]
    labelled += [(" ".join(phrase["text"].split()), phrase["boxes"]) for phrase in result["phrases"]]
    zoom = max(1, -(-_MIN_SIDE // max(photo.size)))
    picture = photo.resize((photo.width * zoom, photo.height * zoom))
    pen, unit = ImageDraw.Draw(picture), max(2, max(picture.size) // 200)
    font = ImageFont.load_default(7 * unit)
    for (label, boxes), colour in zip(labelled, cycle(_COLOURS)):
        for found in boxes:
            x0, y0, x1, y1 = (zoom * found["box"][edge] for edge in ("xmin", "ymin", "xmax", "ymax"))
            pen.rectangle((x0, y0, x1 - 1, y1 - 1), outline=colour, width=unit)
            width = pen.textlength(label, font) + 2 * unit
            left = max(0, min(x0, picture.width - width))
            pen.rectangle((left, y0, left + width, y0 + 9 * unit), fill=colour)
            pen.text((left + unit, y0), label, fill="white", font=font)
    return picture


def draw_referents(word: str, images: Sequence[Any], referents: Sequence[dict[str, Any]]) -> Image.Image:
    """A sheet of the examples that a word was learned from."""
    columns = math.ceil(math.sqrt(len(images)))
    sheet = Image.new("RGB", (columns * _TILE, math.ceil(len(images) / columns) * _TILE), "white")
    for index, (image, referent) in enumerate(zip(images, referents, strict=True)):
        tile = draw(load_photo(image), {"masks": [], "phrases": [{"text": word, "boxes": [referent]}]})
        tile.thumbnail((_TILE - 8, _TILE - 8))
        sheet.paste(tile, (index % columns * _TILE + 4, index // columns * _TILE + 4))
    return sheet


def check_picture_name(file: Path) -> str:
    """Returns its format."""
    kind = Image.registered_extensions().get(file.suffix.lower())
    if kind is None or kind not in Image.SAVE:
        raise ValueError(f"{file}: a picture's name must end in a format that Pillow writes, such as .png or .jpg")
    return kind


def save_picture(picture: Image.Image, file: Path) -> None:
    kind = check_picture_name(file)
    file.parent.mkdir(parents=True, exist_ok=True)
    aside = file.with_name(f".{file.name}.{os.getpid()}")
    try:
        picture.save(aside, kind)
        aside.replace(file)
    finally:
        aside.unlink(missing_ok=True)
