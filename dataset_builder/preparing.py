"""Writes a prepared folder from any source."""

import hashlib
import json
import logging
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import datasets
import pyarrow.parquet
from datasets.table import embed_table_storage
from huggingface_hub import DatasetCardData

from .annotations import read_annotations
from .builder import GroundedPhotos
from .entries import TEMPLATE
from .flickr30k import read_splits
from .folders import new_folder
from .gova import commonest_words, default_held_out, gova_splits, paper_seen_words
from .gova_words import WORD
from .prepared import FORMAT_VERSION, MANIFEST, digest
from .records import WORDS_ALONE, AnnotatedPhoto
from .sources import Source, identify
from .word_lists import Words, read_words

_GROUP_ROWS = 100  # of a Parquet row group, which is read whole; fewer where photos are large
_GROUP_BYTES = 200_000_000

_CARD = """
# {title}, prepared for OctoBERT

One row a photo. `gova` has the splits for grounded word learning and `grounded` the source's own.
`{manifest}` has the seen and held-out words, the seed and the counts.

{terms}
"""
_FLICKR = {
    "title": "Flickr30K Entities",
    "terms": "The photos belong to their Flickr owners and are for non-commercial research and teaching only.\n"
    "Credit: Plummer et al. 2017 (Flickr30K Entities) and Young et al. 2014 (Flickr30K).",
}
_OTHER = {"title": "Grounded captions", "terms": "The photos and captions keep the terms of their source."}

logger = logging.getLogger(__name__)


def prepare(
    source: Source,
    output: str | os.PathLike[str],
    *,
    images: str | os.PathLike[str] | None = None,
    validation: Source | None = None,
    test: Source | None = None,
    seen: Words | None = None,
    held_out: Words | None = None,
    seed: int = 0,
    skip_faulty: bool = False,
    subset: str | None = None,
    template: str = TEMPLATE,
    dataset_config: str | None = None,
) -> dict[str, Any]:
    """Write a prepared folder, whole or not at all, and return its manifest.

    Args:
        source: a .csv, .tsv, .xlsx or .jsonl file of captions; a .json file of MDETR's; a COCO folder; a folder with
            one for each class; a `datasets` Dataset or its Hub id; or Flickr30K Entities (see `Flickr30kEntities`).
        images: the folder of photos, if they are not beside the annotations.
        validation, test: further sources, for those splits.
        seen, held_out: the words to test, and those to keep out of pre-training too; or files of them.
        seed: decides the cases, and each split that the source does not state.
        skip_faulty: log faulty records and go on without them. Otherwise one ValueError lists them all.
        subset: "8k" takes just the Flickr30K photos that our figures come from.
        template: the caption of a photo that has only a class, with {} for its name.
        dataset_config: which configuration of a dataset to load.
    """
    kind, source = identify(source)
    photos = Path(images) if images else None
    given = {None: source} | {
        name: s for name, s in (("validation", validation), ("test", test)) if s not in (None, "")
    }
    flickr = kind == "flickr30k"
    if flickr and len(given) > 1:
        raise ValueError(f"{source}: Flickr30K Entities has its own splits; --validation and --test go with a file")
    if subset and not flickr:
        raise ValueError("--subset goes with the folder of Flickr30K Entities")
    if photos and kind in ("coco", "classes"):
        raise ValueError(f"{source}: has its photos in its own folders; --images goes with a file")
    seen, held_out = (None if words is None else read_words(words) for words in (seen, held_out))
    with new_folder(output) as folder:
        if flickr:
            grounded = read_splits(source, photos, skip_faulty, subset)
            held_out = default_held_out(grounded["train"]) if held_out is None else held_out
            seen = paper_seen_words(held_out) if seen is None else seen
        else:
            grounded = read_annotations(
                given,
                photos,
                seed,
                skip_faulty,
                template=template,
                dataset_config=dataset_config,
                scratch=folder.parent,
            )
            held_out = held_out or []
            seen = commonest_words(grounded, held_out) if seen is None else seen
        splits = {"gova": gova_splits(grounded, held_out, seed, seen, typed=not flickr), "grounded": grounded}
        configs = _write_configs(splits, folder)
        manifest: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "fingerprint": hashlib.sha256(json.dumps(configs).encode()).hexdigest()[:16],
            "source": kind,
            "seed": seed,
            "seen": seen,
            "held_out": held_out,
            "counts": {name: {split: _count(rows) for split, rows in splits[name].items()} for name in splits},
        }
        captions = [caption for rows in grounded.values() for photo in rows for caption in photo.captions]
        if kind == "coco" or any(WORDS_ALONE in phrase.types for caption in captions for phrase in caption.phrases):
            manifest["linked_captions"] = sum(any(p.boxes for p in caption.phrases) for caption in captions)
        (folder / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")
        header = DatasetCardData(license="other", configs=configs).to_yaml()
        card = _CARD.format(manifest=MANIFEST, **(_FLICKR if flickr else _OTHER))
        (folder / "README.md").write_text(f"---\n{header}\n---\n{card}", encoding="utf-8")
    _note_untrained(splits["gova"]["pretrain"], manifest["counts"]["gova"]["seen_test"]["cases_by_word"])
    return manifest


def _note_untrained(pretrain: list[AnnotatedPhoto], tested: Iterable[str]) -> None:
    trained = {word for photo in pretrain for caption in photo.captions for word in WORD.findall(caption.text.lower())}
    untrained = [word for word in tested if word not in trained]
    if not pretrain:
        logger.warning("No caption is left for pre-training, so this data can only be evaluated on")
    elif untrained:
        logger.warning("Tested as seen, but in no pre-training caption: %s", " ".join(untrained))


def _write_configs(splits: dict[str, dict[str, list[AnnotatedPhoto]]], folder: Path) -> list[dict[str, Any]]:
    """Returns the card's description of the files."""
    largest = max(os.path.getsize(str(photo.image)) for photos in splits["grounded"].values() for photo in photos)
    group_rows = max(1, min(_GROUP_ROWS, _GROUP_BYTES // largest))
    configs: list[dict[str, Any]] = []
    for name, photos in splits.items():
        if any(photos.values()):
            builder = GroundedPhotos(photos, name, cache_dir=str(folder.parent / "cache"))
            builder.download_and_prepare()
            files = [
                {"split": split, "path": _write_split(rows, folder, f"{name}/{split}", group_rows)}
                for split, rows in builder.as_dataset().items()
            ]
            configs.append({"config_name": name, "default": not configs, "data_files": files})
    return configs


def _write_split(rows: datasets.Dataset, folder: Path, stem: str, group_rows: int) -> str:
    """Write the rows with their pixels. The name carries a digest, since `datasets` caches by name alone."""
    file = folder / f"{stem}.parquet"
    file.parent.mkdir(parents=True, exist_ok=True)
    with pyarrow.parquet.ParquetWriter(file, rows.features.arrow_schema) as writer:
        for batch in rows.with_format("arrow").iter(batch_size=group_rows):
            writer.write_table(embed_table_storage(batch))
    name = f"{stem}-{digest(file)}.parquet"
    file.rename(folder / name)
    return name


def _count(photos: list[AnnotatedPhoto]) -> dict[str, Any]:
    captions = [caption for photo in photos for caption in photo.captions]
    words = Counter(case.word for caption in captions for case in caption.cases)
    return {
        "photos": len(photos),
        "captions": len(captions),
        "boxed_phrases": sum(bool(phrase.boxes) for caption in captions for phrase in caption.phrases),
        "cases": words.total(),
        "cases_by_word": dict(sorted(words.items())),
    }
