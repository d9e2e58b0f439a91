"""Checks what a user asks about a photo: a caption, phrases to locate, and target words to score."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from .captions import Caption, Span, check_length, word_ids


@dataclass(frozen=True)
class Question:
    caption: Caption
    phrases: list[Span]
    targets: list[str | None]  # one for each mask


def parse_row(processor: Any, row: Any) -> Question:
    """From {"image", "text"} with optional "phrases" and "targets". Other keys are the user's own, and ignored."""
    if not isinstance(row, Mapping):
        raise ValueError(f'a row must be {{"image": ..., "text": ...}}, got {type(row).__name__}')
    for key in row:
        meant = str(key).strip().lower()
        meant += "s" if meant in ("phrase", "target") else ""
        if meant in ("image", "text", "phrases", "targets") and meant not in row:
            raise ValueError(f'the key "{key}" should be "{meant}"')
    for key in ("image", "text"):
        if row.get(key) is None:
            raise ValueError(f'the row has no "{key}"')
    return ask(processor, row["text"], _as_list(row, "phrases"), _as_list(row, "targets"))


def ask(processor: Any, text: str, phrases: Sequence[Any] = (), targets: Sequence[Any] = ()) -> Question:
    caption = processor.encode(text)
    if not caption.masks and not phrases:
        raise ValueError("the caption has no <mask> and no phrase was given, so there is nothing to name or locate")
    if targets and len(targets) != len(caption.masks):
        raise ValueError(f"give one target for each mask: got {len(targets)} for {len(caption.masks)}")
    scored: list[str | None] = [None] * len(caption.masks)
    for index, word in enumerate(targets):
        if word is None:
            continue
        if not isinstance(word, str) or not word.strip():
            raise ValueError(f"a target must be a word, got {word!r}")
        ids = word_ids(processor.tokenizer, word, caption.masks[index])
        check_length(len(caption.input_ids) + len(ids) - 1, f"the caption with its target {word[:40]!r}")
        scored[index] = word.strip()
    return Question(caption, [_find(caption, phrase) for phrase in phrases], scored)


def _as_list(row: Mapping[str, Any], key: str) -> Sequence[Any]:
    value = row.get(key)
    if value is None or isinstance(value, list | tuple):
        return value or ()
    if isinstance(value, str):
        return [value]
    raise ValueError(f'"{key}" must be a list, got {value!r}')


def _find(caption: Caption, phrase: Any) -> Span:
    """A span as given, or the first place where the words stand whole, whatever their case and spacing."""
    if isinstance(phrase, str) and phrase.strip():
        pieces = ["['\u2019]" if piece in "'\u2019" else re.escape(piece) for piece in re.findall(r"\w+|\S", phrase)]
        pattern = r"\s*".join(pieces)
        if not (match := re.search(rf"(?<!\w){pattern}(?!\w)", caption.text, re.IGNORECASE)):
            raise ValueError(f"the phrase {phrase!r} is not in the caption")
        return match.span()
    if not (isinstance(phrase, list | tuple) and len(phrase) == 2 and all(isinstance(i, Integral) for i in phrase)):
        raise ValueError(f"a phrase must be words of the caption or a [start, end] span, got {phrase!r}")
    start, end = map(int, phrase)
    if not (0 <= start < end <= len(caption.text) and caption.positions(start, end)):
        raise ValueError(
            f"the span [{start}, {end}] holds no word of the caption, which has {len(caption.text)} characters"
        )
    return start, end
