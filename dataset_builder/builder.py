"""The `datasets` builder for Flickr30K Entities."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets

from .flickr30k import read_splits
from .gova import default_held_out, gova_splits
from .records import FEATURES, Photo
from .words import clean_words

CONFIGS = ("gova", "grounded")


@dataclass
class Flickr30kEntitiesConfig(datasets.BuilderConfig):
    fingerprint: str = ""  # of the content; it names the builder's cache, which would otherwise ignore edits


class Flickr30kEntities(datasets.GeneratorBasedBuilder):
    """Flickr30K Entities, one row a photo, from local files.

    Args:
        source: annotations.zip, or the folder with it (or its unpacked folders) and the split lists.
        config_name: "gova" for pretrain, tune, seen_test, unseen_train and unseen_test; "grounded" for the
            official train, validation and test. A split that would be empty is left out.
        images: the folder of photos, if they are not below `source`.
        held_out: the words to keep out of pre-training.
        seed: decides the cases, and which photos go to tuning and to the unseen test.
    """

    BUILDER_CONFIG_CLASS = Flickr30kEntitiesConfig
    BUILDER_CONFIGS = [Flickr30kEntitiesConfig(name=name) for name in CONFIGS]  # noqa: RUF012

    def __init__(
        self,
        source: str | os.PathLike[str],
        config_name: str = "gova",
        *,
        images: str | os.PathLike[str] | None = None,
        held_out: Sequence[str] | None = None,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        if config_name not in CONFIGS:
            raise ValueError(f"config_name must be one of {CONFIGS}, got {config_name!r}")
        words = None if held_out is None else clean_words([held_out] if isinstance(held_out, str) else held_out)
        grounded = read_splits(Path(source), Path(images) if images else None)
        self.held_out = default_held_out(grounded["train"]) if words is None else words
        self.photos = gova_splits(grounded, self.held_out, seed) if config_name == "gova" else grounded
        super().__init__(config_name=config_name, fingerprint=_fingerprint(self.photos), **kwargs)

    def _info(self) -> datasets.DatasetInfo:
        return datasets.DatasetInfo(
            description="Photos with captions whose phrases are linked to boxes (Plummer et al., 2017).",
            license="The photos belong to their Flickr owners: non-commercial research and teaching only.",
            features=FEATURES,
        )

    def _split_generators(self, dl_manager: Any) -> list[datasets.SplitGenerator]:
        return [datasets.SplitGenerator(split, {"split": split}) for split, photos in self.photos.items() if photos]

    def _generate_examples(self, split: str) -> Iterator[tuple[str, dict[str, Any]]]:
        for photo in self.photos[split]:
            yield photo.photo_id, json.loads(_as_json(photo))


def _as_json(photo: Photo, **changes: Any) -> str:
    return json.dumps(vars(photo) | changes, default=vars)


def _fingerprint(splits: dict[str, list[Photo]]) -> str:
    digest = hashlib.sha256()
    for split, photos in splits.items():
        digest.update(split.encode())
        for photo in photos:
            digest.update(_as_json(photo).encode())  # with the path: the builder's cache holds paths, not pixels
    return digest.hexdigest()[:16]
