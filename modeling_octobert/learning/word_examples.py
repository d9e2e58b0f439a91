"""Checks what a word is taught from."""

import logging
import math
import re
import reprlib
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

from PIL import Image

from ..model.captions import MASK, Span
from ..model.limits import MAX_EXAMPLES, MAX_WORD_CHARACTERS
from ..model.photos import load_photo
from ..model.plurals import plural
from ..model.processing import OctoBertProcessor

logger = logging.getLogger(__name__)

KEYS = ("image", "text", "word", "counter", "box", "point")

_NEGATION = r"(?:\b(?:not|no|never|neither|nor|without|non|cannot|isnt|unlike|instead of)\b|n\s?['\u2019]t\b)"
_FILLERS = "a an the any my our your this that really even quite real actually called named like of be".split()
_DENIAL = re.compile(rf"{_NEGATION}(?:\s+(?:{'|'.join(_FILLERS)}))*[\s\"'\u201c-]*$", re.IGNORECASE)
_DOUBT = re.compile(rf"{_NEGATION}[^.,;:!?]*$", re.IGNORECASE)
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class WordExample(NamedTuple):
    photo: bytes | Image.Image
    size: tuple[int, int]
    text: str | None = None
    spans: Sequence[Span] = ()  # of the word in `text`
    counter: bool = False  # it shows what the word does not name
    box: tuple[float, ...] | None = None  # of the referent, as cx, cy, w, h in 0..1
    point: tuple[float, ...] | None = None  # on the referent, as x, y in 0..1


def clean_word(word: Any) -> str:
    if word is None or (isinstance(word, str) and not word.strip()):
        raise ValueError("the word to learn is missing")
    if not isinstance(word, str) or not re.search(r"\w", word) or MASK.search(word):
        raise ValueError(f"the word to learn must have letters or digits, and no mask, got {reprlib.repr(word)}")
    if len(word) > MAX_WORD_CHARACTERS:
        raise ValueError(f"the word has {len(word)} characters, and the limit is {MAX_WORD_CHARACTERS}")
    return " ".join(word.split())


def word_spans(word: str, text: str) -> list[Span]:
    """Where the word or its plural stands whole, in any letter case."""

    def pattern(form: str) -> str:
        return r"\s+".join("['\u2019]".join(map(re.escape, re.split("['\u2019]", piece))) for piece in form.split())

    forms = "|".join(map(pattern, filter(None, [word, plural(word)])))
    return [match.span() for match in re.finditer(rf"(?<!\w)(?:{forms})(?!\w)", text, re.IGNORECASE)]


def row_word(row: Any, word: str | None) -> str:
    """The word that a row teaches. `word` is the one given for all rows, if any."""
    if not isinstance(row, Mapping):
        raise ValueError(f'an example must be {{"image": ..., "text": ...}}, got {type(row).__name__}')
    for key in row:
        meant = str(key).strip().lower().replace("caption", "text")
        if meant in KEYS and meant not in row:
            raise ValueError(f'the key "{key}" should be "{meant}"')
    own = clean_word(word if row.get("word") is None else row["word"])
    if word is not None and own.casefold() != word.casefold():
        raise ValueError(f"the row is an example of {own!r}, and the word to learn is {word!r}")
    return word or own


def warn_of_keys(keys: set[Any]) -> None:
    if unknown := sorted(map(str, keys - set(KEYS))):
        logger.warning("Examples have keys that are ignored: %s. The known ones are %s", unknown, ", ".join(KEYS))


def read_example(processor: OctoBertProcessor, word: str, row: Any) -> WordExample:
    """From a row with some of `KEYS`. With no text, the photo alone shows the word."""
    row_word(row, word)
    if row.get("image") is None:
        raise ValueError('the row has no "image"')
    text, counter, spans = row.get("text"), _truth(row.get("counter")), []
    if isinstance(text, str) and not text.strip():
        text = None
    if text is not None:
        if processor.encode(text).masks:
            raise ValueError(f"the caption has a mask; write {word!r} in its place")
        if not (spans := word_spans(word, text)) and not counter:
            raise ValueError(f"the caption {text!r} lacks the word {word!r}")
        if counter is None:
            spans, counter = _affirmed(word, text, spans)
    photo = load_photo(row["image"])
    place = _box(row.get("box"), photo.size), _point(row.get("point"), photo.size)
    if all(place):
        raise ValueError('the row has a "box" and a "point"; give one')
    # Resized, since a folder of phone photos would fill the memory.
    return WordExample(processor.resize(photo), photo.size, text, spans, bool(counter), *place)


def _affirmed(word: str, text: str, spans: list[Span]) -> tuple[list[Span], bool]:
    """The mentions that count, and whether the caption denies the word."""
    affirmed = [span for span in spans if not _DENIAL.search(text[: span[0]])]
    if not affirmed:
        logger.warning('%r denies %r, so it is a counter-example. To settle it, give "counter"', text, word)
    elif all(_DOUBT.search(text[:start]) for start, _ in affirmed):
        logger.warning('%r may deny %r, but is taken as an example of it. To settle it, give "counter"', text, word)
    return affirmed or spans, not affirmed


def _truth(value: Any) -> bool | None:
    if value is not None and (value := str(value).strip().lower()) not in _TRUTHS:
        raise ValueError(f'"counter" must be true or false, got {reprlib.repr(value)}')
    return _TRUTHS.get(value)


def _shares(value: Any, key: str, names: tuple[str, ...], size: tuple[int, int]) -> list[float]:
    """Pixels of the upright photo, as a list or by name, to shares of its sides."""
    numbers = [value.get(name) for name in names] if isinstance(value, Mapping) else value
    numbers = numbers.tolist() if hasattr(numbers, "tolist") else numbers
    if not (
        isinstance(numbers, list | tuple)
        and len(numbers) == len(names)
        and all(isinstance(number, Real) and math.isfinite(number) for number in numbers)
    ):
        raise ValueError(f'"{key}" must be {", ".join(names)} in pixels, got {reprlib.repr(value)}')
    if max(numbers) <= 1 and any(isinstance(number, float) and number > 0 for number in numbers):
        raise ValueError(f'"{key}" is in pixels, and {list(numbers)} looks like fractions')
    shares = [number / side for number, side in zip(numbers, size * 2, strict=False)]
    if not all(0 <= share <= 1 for share in shares):
        raise ValueError(f"the {key} {list(numbers)} is not inside the photo of {size[0]} x {size[1]}")
    return shares


def _point(value: Any, size: tuple[int, int]) -> tuple[float, ...] | None:
    return None if value is None else tuple(_shares(value, "point", ("x", "y"), size))


def _box(value: Any, size: tuple[int, int]) -> tuple[float, ...] | None:
    if value is None:
        return None
    x0, y0, x1, y1 = _shares(value, "box", _CORNERS, size)
    if x1 <= x0 or y1 <= y0:
        raise ValueError(f"the box {reprlib.repr(value)} is empty; it must be {', '.join(_CORNERS)}")
    return (x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0


def check_count(count: int) -> None:
    if not count:
        raise ValueError("there are no examples to learn from")
    if count > MAX_EXAMPLES:
        raise ValueError(f"there are {count} examples of one word, and the limit is {MAX_EXAMPLES}")
