"""The right noun with a wrong colour: is "a red dog" called absent where the dog is black?"""

import random
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dataset_builder.records import Box
from grounded_perplexity.scores import CORRECT_IOU, as_boxes, box_iou

from .intervals import Records, auroc, resampled
from .phrases import as_phrase, verdict_shares
from .plan import Ask
from .scoring import Column, Layout, Samples, Scoring

COLOURS = "colours"
TUNE_COLOURS = "tune_colours"

_COLOUR = re.compile(r"\b(?:black|white|red|green|yellow|blue|brown|orange|pink|purple|gr[ae]y)\b", re.IGNORECASE)
_LAST_ARTICLE = re.compile(r"\ban?(?=\s+$)")
_PEOPLE = "people"  # Of people, "black" and "white" seldom name a colour.


class Mention(NamedTuple):
    """A phrase of a caption, in lower case."""

    text: str
    colours: list[str]
    boxes: list[Box]
    types: list[str]


def swapped_colours(rows: Sequence[Mapping[str, Any]]) -> list[list[Ask]]:
    """For each photo: its phrases that name one colour before a noun, and each of them with another colour.

    The other colour is drawn as often as the true phrases have it, so that a rare colour gives nothing away.
    """
    mentions = [_mentions(row) for row in rows]
    tested = [{mention.text: mention for mention in found if _is_tested(mention)} for found in mentions]
    counts = Counter(mention.colours[0] for found in tested for mention in found.values())
    asked = []
    for row, all_mentions, chosen in zip(rows, mentions, tested, strict=True):
        asks = []
        for mention in chosen.values():
            given = {colour for other in all_mentions if _same_thing(mention, other) for colour in other.colours}
            others = sorted(counts.keys() - given)
            if not others:
                continue
            draw = random.Random(f"{row['photo_id']}/{mention.text}")
            colour = draw.choices(others, [counts[other] for other in others])[0]
            asks.append({"form": "true", **as_phrase(mention.text)})
            asks.append({"form": "swapped", **as_phrase(_with_colour(mention.text, colour))})
        asked.append(asks)
    return asked


def _mentions(row: Mapping[str, Any]) -> list[Mention]:
    mentions = []
    for caption in row["captions"]:
        for phrase in caption["phrases"]:
            text = caption["text"][phrase["start"] : phrase["end"]].lower().strip()
            colours = [colour.replace("grey", "gray") for colour in _COLOUR.findall(text)]
            if colours:
                mentions.append(Mention(text, colours, phrase["boxes"], phrase["types"]))
    return mentions


def _is_tested(mention: Mention) -> bool:
    if len(mention.colours) != 1 or not mention.boxes or _PEOPLE in mention.types:
        return False
    after = _COLOUR.split(mention.text)[1]
    return bool(re.match(r"\s+\w", after))


def _same_thing(first: Mention, second: Mention) -> bool:
    """Another thing of the same name counts too, since it would make the false phrase true."""
    if first.text.split()[-1].removesuffix("s") == second.text.split()[-1].removesuffix("s"):
        return True
    return bool((box_iou(as_boxes(first.boxes), as_boxes(second.boxes)) >= CORRECT_IOU).any())


def _with_colour(text: str, colour: str) -> str:
    before, after = _COLOUR.split(text)
    article = "an" if colour[0] in "aeiou" else "a"
    return _LAST_ARTICLE.sub(article, before) + colour + after


def _samples(records: Records) -> Samples:
    return {"auroc": auroc(records, "true", "swapped")} | resampled(records, verdict_shares(records))


def _scoring(title: str) -> Scoring:
    note = "Each phrase that names a colour, against the same phrase with a colour that no caption gives that thing."
    columns = [
        Column("AUROC", "auroc"),
        Column("No box, true", "true_no_box"),
        Column("No box, swapped", "swapped_no_box"),
    ]
    return Scoring("phrases", _samples, [Layout(title, note, columns)], of_presence=True)


SCORINGS = {COLOURS: _scoring("A wrong colour"), TUNE_COLOURS: _scoring("A wrong colour, on the tuning split")}
