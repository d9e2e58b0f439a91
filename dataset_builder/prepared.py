"""Prepared folders: Parquet files that plain `load_dataset` opens, and a manifest of how they were made."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import datasets
import pyarrow.parquet
from datasets.table import embed_table_storage
from huggingface_hub import DatasetCardData

from .builder import CONFIGS, Flickr30kEntities
from .folders import new_folder
from .records import Photo

FORMAT_VERSION = 1
MANIFEST = "octobert_data.json"

_CARD = """
# Flickr30K Entities, prepared for OctoBERT

One row a photo. `gova` has the splits for grounded word learning and `grounded` the official ones.
`{manifest}` has the held-out words, the seed and the counts.

The photos belong to their Flickr owners and are for non-commercial research and teaching only.
Credit: Plummer et al. 2017 (Flickr30K Entities) and Young et al. 2014 (Flickr30K).
"""


def prepare(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    images: str | os.PathLike[str] | None = None,
    held_out: Sequence[str] | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Write a prepared folder, whole or not at all, and return its manifest. See `Flickr30kEntities`."""
    with new_folder(output) as folder:
        scratch = str(folder.parent / "cache")
        configs, counts = [], {}
        for name in CONFIGS:
            builder = Flickr30kEntities(source, name, images=images, held_out=held_out, seed=seed, cache_dir=scratch)
            counts[name] = {split: _count(photos) for split, photos in builder.photos.items()}
            builder.download_and_prepare()
            files = [
                {"split": split, "path": _write_split(rows, folder, f"{name}/{split}")}
                for split, rows in builder.as_dataset().items()
            ]
            configs.append({"config_name": name, "default": name == CONFIGS[0], "data_files": files})
        manifest = {
            "format_version": FORMAT_VERSION,
            "fingerprint": hashlib.sha256(json.dumps(configs).encode()).hexdigest()[:16],
            "seed": seed,
            "held_out": builder.held_out,
            "counts": counts,
        }
        (folder / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")
        header = DatasetCardData(license="other", configs=configs).to_yaml()
        (folder / "README.md").write_text(f"---\n{header}\n---\n{_CARD.format(manifest=MANIFEST)}", encoding="utf-8")
    return manifest


def read_manifest(folder: str | os.PathLike[str]) -> dict[str, Any]:
    file = Path(folder, MANIFEST)
    if not file.is_file():
        raise FileNotFoundError(f"{folder}: not a prepared folder (no {MANIFEST}); make one with `octobert prepare`")
    try:
        manifest: dict[str, Any] = json.loads(file.read_bytes())
        version = manifest["format_version"]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{file}: damaged; prepare the data again") from error
    if version != FORMAT_VERSION:
        raise ValueError(f"{file}: has format {version}, and this release reads {FORMAT_VERSION}; upgrade octobert")
    return manifest


def data_identity(manifest: dict[str, Any]) -> dict[str, Any]:
    """What a model or a results folder records of its data."""
    return {key: manifest[key] for key in ("fingerprint", "seed", "held_out")}


def load_split(folder: str | os.PathLike[str], split: str, config: str = "gova") -> datasets.Dataset | None:
    """A split with its photos as undecoded bytes, or None if the split is empty."""
    if not read_manifest(folder)["counts"][config][split]["photos"]:
        return None
    try:
        rows = datasets.load_dataset(str(Path(folder).resolve()), config, split=split)
    except (datasets.exceptions.DatasetGenerationError, pyarrow.ArrowInvalid) as error:
        raise ValueError(f"{folder}: cannot read its Parquet files ({error.__cause__ or error})") from error
    return rows.cast_column("image", datasets.Image(decode=False))


def _write_split(rows: datasets.Dataset, folder: Path, stem: str) -> str:
    """Write the rows with their pixels. The name carries a digest, since `datasets` caches by name alone."""
    file = folder / f"{stem}.parquet"
    file.parent.mkdir(parents=True, exist_ok=True)
    with pyarrow.parquet.ParquetWriter(file, rows.features.arrow_schema) as writer:
        for batch in rows.with_format("arrow").iter(batch_size=100):
            writer.write_table(embed_table_storage(batch))
    with file.open("rb") as stream:
        name = f"{stem}-{hashlib.file_digest(stream, 'sha256').hexdigest()[:16]}.parquet"
    file.rename(folder / name)
    return name


def _count(photos: list[Photo]) -> dict[str, Any]:
    captions = [caption for photo in photos for caption in photo.captions]
    words = Counter(case.word for caption in captions for case in caption.cases)
    return {
        "photos": len(photos),
        "captions": len(captions),
        "boxed_phrases": sum(bool(phrase.boxes) for caption in captions for phrase in caption.phrases),
        "cases": words.total(),
        "cases_by_word": dict(sorted(words.items())),
    }
