"""From what a visitor typed about a photo to an answer in words and a picture."""

import re
from typing import Any

from PIL import Image

from ..measures.surprisals import caption_surprisal
from ..model.captions import MASK
from ..model.photos import load_photo
from ..model.predictor import Predictor
from ..utils.drawing import ABSENT, draw, is_absent
from ..utils.shading import draw_surprisal

_SHOWN = (1280, 1280)  # the largest picture sent to the browser


def name_and_locate(
    predictor: Predictor, photo: str | None, text: str, phrases: str = "", candidates: str = ""
) -> tuple[str, Image.Image]:
    """`phrases` has one on each line, and `candidates` a line for each mask."""
    row = _row(photo, text)
    result = predictor.predict_one(row | {"phrases": lines(phrases), "candidates": _candidates(text, candidates)})
    return in_words(result), _shown(draw(row["image"], result))


def surprisals(predictor: Predictor, photo: str | None, text: str) -> tuple[str, Image.Image]:
    result = caption_surprisal(predictor, row := _row(photo, text))
    scores = ", ".join(f'"{word["word"]}" {word["surprisal"]:.1f}' for word in result["words"])
    comparable = all(word["text_surprisal"] is not None for word in result["words"])
    picture = draw_surprisal(row["image"], result) if comparable else _shown(row["image"])
    return f"Surprisal with the photo, in nats. The higher, the less it expected the word.\n{scores}", picture


def in_words(result: dict[str, Any]) -> str:
    answer = []
    for number, mask in enumerate(result["masks"], 1):
        words = ", ".join(f"{word['word']} {_percent(word['score'])}" for word in mask["words"])
        answer.append(f"Mask {number}: {words}" + f" ({ABSENT})" * is_absent(mask))
    for phrase in result["phrases"]:
        boxes = {0: "no box", 1: "1 box"}.get(count := len(phrase["boxes"]), f"{count} boxes")
        answer.append(f'"{phrase["text"]}": {ABSENT if is_absent(phrase) else boxes}')
    return "\n".join(answer)


def preview(photo: str) -> Image.Image:
    return _shown(load_photo(photo))


def lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def _row(photo: str | None, text: str) -> dict[str, Any]:
    if not photo:
        raise ValueError("add a photo first")
    if not text.strip():
        raise ValueError("type a caption first")
    return {"image": load_photo(photo), "text": text}


def _candidates(text: str, typed: str) -> list[list[str]]:
    """A mask whose line is empty or missing has a free choice. A lone mask takes all lines."""
    masks = len(MASK.findall(text))
    groups = [typed] if masks == 1 else typed.rstrip().splitlines()
    if len(groups) > masks:
        raise ValueError(f"give at most one line of words to choose among for each <mask>; the caption has {masks}")
    return [lines(re.sub("[,;]", "\n", group)) for group in groups + [""] * (masks - len(groups))]


def _percent(score: float) -> str:
    return f"{score:.1%}" if score >= 0.001 else "under 0.1%"


def _shown(picture: Image.Image) -> Image.Image:
    picture.thumbnail(_SHOWN)
    return picture
