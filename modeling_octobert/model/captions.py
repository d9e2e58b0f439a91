"""Turns a caption into tokens, and keeps the way back to the user's own characters."""

import re
from dataclasses import dataclass
from typing import Any

from .limits import MAX_CHARACTERS, MAX_MASKS, MAX_TOKENS

MASK = re.compile(r"<mask>|\[mask\]", re.IGNORECASE)

Span = tuple[int, int]

_PLAIN_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_NEEDLESS_SPACE = re.compile(
    r"""^\s+ | \s+$ | (?<=[($\#])\s+
    | \s+(?=[.,;:!?%)](?!\w) | (?:'(?:s|re|m|ll|ve|d)|n't)\b)
    | (?<=s)\s+(?='\s)
    | (?<=\s)\s+""",
    re.IGNORECASE | re.VERBOSE,
)
_QUOTED = re.compile(r'"([^"]*)"')


@dataclass(frozen=True)
class Mask:
    span: Span  # in the user's caption
    position: int  # among the tokens
    after_space: bool  # the mask token swallows the space, so the word in its place brings it back
    capital: bool  # the word in its place would be given a capital


@dataclass(frozen=True)
class Caption:
    text: str
    input_ids: list[int]
    spans: list[Span]  # of each token in `text`; empty for <s>, </s> and anything added
    masks: list[Mask]

    def positions(self, start: int, end: int) -> list[int]:
        """The tokens that hold any of `text[start:end]`."""
        return [i for i, (low, high) in enumerate(self.spans) if max(low, start) < min(high, end)]


def _tidied(text: str) -> tuple[str, list[int]]:
    """One spelling for "a dog 's ball" and "A dog's  ball.", and where in `text` each character came from."""
    text = re.sub(r"\s", " ", text.translate(_PLAIN_QUOTES))
    dropped = {i for match in _NEEDLESS_SPACE.finditer(text) for i in range(*match.span())}
    for match in _QUOTED.finditer(text):
        (start, end), quoted = match.span(1), match[1]
        dropped.update(range(start, end - len(quoted.lstrip())), range(start + len(quoted.rstrip()), end))
    origins = [i for i in range(len(text)) if i not in dropped]
    tidy = "".join(text[i] for i in origins)
    return capitalized(tidy) + ("" if tidy.endswith((".", "!", "?", '"')) else "."), origins


def capitalized(text: str) -> str:
    return text[:1].upper()[:1] + text[1:]


def _tokenize(tokenizer: Any, text: str) -> Any:
    # A "</s>" that a user typed is text, not a control token.
    return tokenizer(
        text, add_special_tokens=False, return_offsets_mapping=True, split_special_tokens=True, verbose=False
    )


def check_length(tokens: int, what: str) -> None:
    if tokens > MAX_TOKENS:
        raise ValueError(f"{what} has {tokens} tokens, and the limit is {MAX_TOKENS}; shorten it")


def _without_shouting(text: str) -> str:
    """A caption in capitals, in lower case. Every character keeps its place."""
    return "".join(letter.lower()[:1] for letter in text) if MASK.sub("", text).isupper() else text


def encode_caption(tokenizer: Any, text: str, tidy: bool, any_typing: bool = False) -> Caption:
    if not isinstance(text, str) or not text.strip():
        raise ValueError(f"text must be a caption, got {text!r}")
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"the caption has {len(text)} characters, far past the limit of {MAX_TOKENS} tokens")
    if re.search("[\ud800-\udfff]", text):
        raise ValueError("the caption is not valid Unicode text")
    if (count := len(MASK.findall(text))) > MAX_MASKS:
        raise ValueError(f"the caption has {count} masks, and the limit is {MAX_MASKS}")
    plain = _without_shouting(text) if any_typing else text
    plain, origins = _tidied(plain) if tidy else (plain, list(range(len(text))))

    def original(start: int, end: int) -> Span:
        kept = origins[start:end]
        return (kept[0], kept[-1] + 1) if kept else (0, 0)

    ids, spans, masks, cursor = [tokenizer.cls_token_id], [(0, 0)], [], 0
    for match in [*MASK.finditer(plain), None]:
        piece = plain[cursor : match.start()] if match else plain[cursor:]
        tokens = _tokenize(tokenizer, piece.rstrip() if match else piece)
        ids += tokens.input_ids
        spans += [original(cursor + start, cursor + end) for start, end in tokens.offset_mapping]
        if match:
            span = original(*match.span())
            masks.append(Mask(span, len(ids), piece[-1:].isspace(), tidy and match.start() == 0))
            ids.append(tokenizer.mask_token_id)
            spans.append(span)
            cursor = match.end()
    check_length(len(ids) + 1, "the caption")
    return Caption(text, [*ids, tokenizer.sep_token_id], [*spans, (0, 0)], masks)


def word_ids(tokenizer: Any, word: str, mask: Mask) -> list[int]:
    """The tokens that `word` would have in the mask's place."""
    if len(word) > MAX_CHARACTERS:
        raise ValueError(f"a target has {len(word)} characters, far past the limit of {MAX_TOKENS} tokens")
    word = " ".join(word.split())
    return _tokenize(tokenizer, " " * mask.after_space + (capitalized(word) if mask.capital else word)).input_ids
