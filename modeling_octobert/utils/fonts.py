"""Finds a font that has a text's letters."""

from contextlib import suppress
from functools import cache, lru_cache
from typing import NamedTuple

from noto_cjk_sans_jp_regular import FONT_PATH
from PIL import ImageFont

# The first has Western Latin, Cyrillic, Chinese, Japanese and Korean. Pillow seeks the others among the system's.
_FILES = (str(FONT_PATH), "DejaVuSans.ttf", "Arial Unicode.ttf", "segoeui.ttf", "arial.ttf", "Nirmala.ttf")


class Lettering(NamedTuple):
    text: str
    font: ImageFont.FreeTypeFont

    @property
    def width(self) -> float:
        return self.font.getlength(self.text)


def lettering(text: str, size: int) -> Lettering:
    """A character that the best font lacks is spelt as its code, which tells more than an empty square."""
    file = min(_FILES, key=lambda file: sum(not _has(file, character) for character in text))
    shown = "".join(character if _has(file, character) else ascii(character)[1:-1] for character in text)
    return Lettering(shown, _font(file, size))


@lru_cache(32)
def _font(file: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)


@cache
def _probe(file: str) -> ImageFont.FreeTypeFont | None:
    with suppress(OSError):
        return ImageFont.truetype(file, 16, layout_engine=ImageFont.Layout.BASIC)
    return None


@lru_cache(4096)
def _has(file: str, character: str) -> bool:
    font = _probe(file)
    return font is not None and bytes(font.getmask(character)) != bytes(font.getmask("\U0010ffff"))
