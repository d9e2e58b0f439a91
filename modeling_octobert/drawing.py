"""Draws a result's boxes on its photo."""

import os
from itertools import cycle
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

_COLOURS = ("#d55e00", "#0072b2", "#009e73", "#cc79a7", "#b07800", "#5d3a9b")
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


def save_picture(picture: Image.Image, file: Path) -> None:
    kind = Image.registered_extensions().get(file.suffix.lower())
    if kind not in Image.SAVE:
        raise ValueError(f"{file}: a picture's name must end in a format that Pillow writes, such as .png or .jpg")
    file.parent.mkdir(parents=True, exist_ok=True)
    aside = file.with_name(f".{file.name}.{os.getpid()}")
    try:
        picture.save(aside, kind)
        aside.replace(file)
    finally:
        aside.unlink(missing_ok=True)
