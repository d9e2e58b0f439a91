"""Which photos teach and test each word, under its real name or a made-up one."""

import os
import random
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dataset_builder.gova_words import PAPER_UNSEEN_WORDS, SUBSET_UNSEEN_WORDS, clean_words
from dataset_builder.prepared import load_split, read_manifest

from ...evaluation.fingerprints import sample
from ...evaluation.interface import Photo

TUNING_SHOTS = 16  # photos of a word that may teach it while tuning; its others test it


class PhotoCase(NamedTuple):
    """One case, with its caption and photo."""

    photo_id: str
    photo: Photo
    size: tuple[int, int]
    caption: dict[str, Any]
    case: dict[str, Any]

    @property
    def span(self) -> tuple[int, int]:
        return self.case["start"], self.case["end"]


def photo_cases(data: str | os.PathLike[str], split: str, words: Sequence[str] | None = None) -> list[PhotoCase]:
    return [
        PhotoCase(row["photo_id"], photo, (row["width"], row["height"]), caption, case)
        for row in load_split(data, split) or []
        for photo in [Photo(row["image"]["bytes"])]
        for caption in row["captions"]
        for case in caption["cases"]
        if words is None or case["word"] in words
    ]


def chosen_words(data: str | os.PathLike[str], wanted: Sequence[str] | None) -> list[str]:
    """By default the subset words where the data holds them out, and else all that it does."""
    held_out = read_manifest(data)["held_out"]
    if not wanted:
        wanted = SUBSET_UNSEEN_WORDS if set(SUBSET_UNSEEN_WORDS) <= set(held_out) else held_out
    words = clean_words(PAPER_UNSEEN_WORDS if list(wanted) == ["paper"] else wanted)
    if others := [word for word in words if word not in held_out]:
        raise ValueError(f"{data}: does not hold out {', '.join(others)}")
    if not words:
        raise ValueError(f"{data}: holds out no word")
    return words


class FewShotData:
    """With `tuning`, nothing comes from a test split. `seen_photos` draws so many for the seen cases."""

    def __init__(
        self, data: str | os.PathLike[str], words: Sequence[str], tuning: bool = False, seen_photos: int | None = None
    ) -> None:
        self.words = list(words)
        self._pool: dict[str, dict[str, list[PhotoCase]]] = {word: defaultdict(list) for word in words}
        for item in (training := photo_cases(data, "unseen_train", words)):
            self._pool[item.case["word"]][item.photo_id].append(item)
        if tuning:
            for word, photos in self._pool.items():
                kept = random.Random(word).sample(sorted(photos), min(TUNING_SHOTS, len(photos) // 2))
                self._pool[word] = {photo_id: photos[photo_id] for photo_id in kept}
            teaching = {photo_id for photos in self._pool.values() for photo_id in photos}
            self.new, self.seen = (
                [item for item in training if item.photo_id not in teaching],
                photo_cases(data, "tune"),
            )
        else:
            self.new, self.seen = photo_cases(data, "unseen_test", words), photo_cases(data, "seen_test")
        drawn = sample({item.photo_id for item in self.seen}, seen_photos)
        self.seen = [item for item in self.seen if item.photo_id in drawn]
        if not self.seen:
            raise ValueError(f"{data}: has no cases of seen words to measure forgetting on")
        if untested := sorted(set(words) - {item.case["word"] for item in self.new}):
            raise ValueError(f"{data}: has no test case for {', '.join(untested)}; choose others with --words")

    def check_shots(self, shots: int) -> None:
        if short := [f"{word} ({len(photos)})" for word, photos in self._pool.items() if len(photos) < shots]:
            raise ValueError(f"too few training photos for {shots} shots of {', '.join(short)}; see --shots, --words")

    def shots(self, word: str, count: int, seed: int) -> list[PhotoCase]:
        """One caption each of different photos. More shots add to fewer."""
        rng, photos = random.Random(f"{seed}/{word}"), self._pool[word]
        return [rng.choice(photos[photo_id]) for photo_id in rng.sample(sorted(photos), len(photos))][:count]


def made_up_names(words: Sequence[str]) -> dict[str, str]:
    """Three syllables each, such as "zubopi"."""
    syllables = [consonant + vowel for consonant in "bdfgkpvz" for vowel in "aiou"]
    return {word: "".join(random.Random(word).sample(syllables, 3)) for word in words}


def renamed(item: PhotoCase, names: Mapping[str, str]) -> PhotoCase:
    """Every one of the words in the caption changes, not only the case's."""
    if not names:
        return item
    text, pattern = item.caption["text"], re.compile(rf"\b(?:{'|'.join(map(re.escape, names))})\b", re.IGNORECASE)
    growth = [(match.end(), len(names[match[0].lower()]) - len(match[0])) for match in pattern.finditer(text)]

    def moved(span: Mapping[str, Any]) -> dict[str, Any]:
        edges = {edge: span[edge] + sum(more for end, more in growth if end <= span[edge]) for edge in ("start", "end")}
        return {**span, **edges}

    caption = {
        "text": pattern.sub(lambda match: names[match[0].lower()], text),
        "phrases": list(map(moved, item.caption["phrases"])),
    }
    return item._replace(caption=caption, case=moved(item.case) | {"word": names[item.case["word"]]})
