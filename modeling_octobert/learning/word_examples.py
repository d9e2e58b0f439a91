"""Checks what a word is taught from."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from PIL import Image

from ..model.captions import MASK, Span
from ..model.photos import load_photo
from ..model.processing import OctoBertProcessor

MAX_EXAMPLES = 1000
MAX_WORD_CHARACTERS = 100


class WordExample(NamedTuple):
    photo: bytes | Image.Image
    size: tuple[int, int]
    text: str | None
    spans: list[Span]  # of the word in `text`


def clean_word(word: Any) -> str:
    if not isinstance(word, str) or not re.search(r"\w", word) or MASK.search(word):
        raise ValueError(f"the word to learn must have letters or digits, and no mask, got {word!r}")
    if len(word) > MAX_WORD_CHARACTERS:
        raise ValueError(f"the word has {len(word)} characters, and the limit is {MAX_WORD_CHARACTERS}")
    return " ".join(word.split())


def word_spans(word: str, text: str) -> list[Span]:
    """Where the word stands whole, in any letter case."""
    pieces = ("['\u2019]".join(map(re.escape, re.split("['\u2019]", piece))) for piece in word.split())
    return [match.span() for match in re.finditer(r"(?<!\w)" + r"\s+".join(pieces) + r"(?!\w)", text, re.IGNORECASE)]


def read_example(processor: OctoBertProcessor, word: str, row: Any) -> WordExample:
    """From {"image", "text"}. With no text, the photo alone shows the word."""
    if not isinstance(row, Mapping):
        raise ValueError(f'an example must be {{"image": ..., "text": ...}}, got {type(row).__name__}')
    for key in row:
        meant = str(key).strip().lower().replace("caption", "text")
        if meant in ("image", "text") and meant not in row:
            raise ValueError(f'the key "{key}" should be "{meant}"')
    if row.get("image") is None:
        raise ValueError('the row has no "image"')
    text, spans = row.get("text"), []
    if isinstance(text, str) and not text.strip():
        text = None
    if text is not None:
        if processor.encode(text).masks:
            raise ValueError(f"the caption has a mask; write {word!r} in its place")
        if not (spans := word_spans(word, text)):
            raise ValueError(f"the caption {text!r} lacks the word {word!r}, in just that form")
    photo = load_photo(row["image"])
    return WordExample(
        processor.resize(photo), photo.size, text, spans
    )  # a folder of phone photos would fill the memory


def check_count(count: int) -> None:
    if not count:
        raise ValueError("there are no examples to learn from")
    if count > MAX_EXAMPLES:
        raise ValueError(f"there are {count} examples, and the limit is {MAX_EXAMPLES}")
