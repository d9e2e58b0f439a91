"""Draws a caption under its photo, with each word shaded by what the photo adds."""

from typing import Any

from PIL import Image, ImageDraw, ImageOps

from .fonts import lettering

_WIDTH, _PHOTO_HEIGHT, _MARGIN, _LINE, _PAD = 720, 480, 16, 62, 7
_LIKELIER, _LESS_LIKELY = (86, 170, 233), (240, 140, 60)
_FULL_NATS = 5  # fixed, so that pictures can be compared
_LEGEND = (
    "Under each word: its surprisal from the text alone, less that with the photo, in nats.",
    f"Blue is likelier with the photo, and orange less likely. The shade is full at {_FULL_NATS} nats.",
)


def draw_surprisal(photo: Image.Image, result: dict[str, Any]) -> Image.Image:
    if any(word["text_surprisal"] is None for word in result["words"]):
        raise ValueError("this model's text tower cannot name words alone, so what the photo adds cannot be drawn")
    shown = ImageOps.pad(
        photo, (_WIDTH, max(1, min(_PHOTO_HEIGHT, _WIDTH * photo.height // photo.width))), color="white"
    )
    cells, x, y = [], _MARGIN, shown.height + _MARGIN
    for word in result["words"]:
        gain = word["text_surprisal"] - word["surprisal"]
        name, figure = lettering(" ".join(word["word"].split()), 24), lettering(f"{gain:+z.1f}", 14)
        width = int(max(name.width, figure.width)) + 2 * _PAD
        if x + width > _WIDTH - _MARGIN and x > _MARGIN:
            x, y = _MARGIN, y + _LINE
        cells.append((x, y, width, name, figure, _shade(gain)))
        x += width + 2

    picture = Image.new("RGB", (_WIDTH, y + _LINE + 20 * len(_LEGEND) + _MARGIN), "white")
    picture.paste(shown)
    pen = ImageDraw.Draw(picture)
    for left, top, width, name, figure, shade in cells:
        pen.rectangle((left, top, left + width - 1, top + _LINE - 7), fill=shade)
        for part, baseline in ((name, 27), (figure, 49)):
            pen.text((left + width / 2, top + baseline), part.text, fill="black", font=part.font, anchor="ms")
    for number, line in enumerate(lettering(text, 14) for text in _LEGEND):
        pen.text((_MARGIN, y + _LINE + 20 * number), line.text, fill="#444444", font=line.font)
    return picture


def _shade(gain: float) -> tuple[int, ...]:
    share = min(1, abs(gain) / _FULL_NATS)
    return tuple(round(255 + share * (full - 255)) for full in (_LIKELIER if gain > 0 else _LESS_LIKELY))
