"""A prepared dataset's repository, with or without its photos."""

import shutil
from pathlib import Path

import datasets
import pyarrow.parquet

from dataset_builder.builder import CONFIGS
from dataset_builder.prepared import MANIFEST, open_parquet, read_card, read_manifest

# Without photos the manifest has another name, so that no command of any release takes the folder for a prepared one.
_MANIFEST_WITHOUT_PHOTOS = "octobert_annotations.json"
OUTDATED = (MANIFEST, _MANIFEST_WITHOUT_PHOTOS, *(f"{config}/*.parquet" for config in CONFIGS))

_NOTE = """
**Annotations only: the photos are left out.** `photo_id` names each row's photo. To train or evaluate, get the photos
and their source's annotations, and run `octobert prepare` on them.
"""


def write_dataset(source: Path, folder: Path, with_photos: bool) -> None:
    """Only the files that the card lists are taken, whatever else lies in `source`."""
    read_manifest(source)
    card, splits = read_card(source)
    for split in splits.values():
        file = source / split["path"]
        if not with_photos:  # `datasets` caches by name alone, so other content needs another name
            split["path"] = split["path"].removesuffix(".parquet") + "-no-photos.parquet"
        (folder / split["path"]).parent.mkdir(parents=True, exist_ok=True)
        try:
            with open_parquet(file) as rows:
                if with_photos:
                    shutil.copyfile(file, folder / split["path"])
                else:
                    _write_without_photos(rows, folder / split["path"])
        except pyarrow.ArrowInvalid as error:
            raise ValueError(f"{file}: damaged; prepare the data again") from error
    shutil.copyfile(source / MANIFEST, folder / (MANIFEST if with_photos else _MANIFEST_WITHOUT_PHOTOS))
    if not with_photos:
        card.text = _NOTE + card.text.replace(MANIFEST, _MANIFEST_WITHOUT_PHOTOS)
    card.save(folder / "README.md")


def _write_without_photos(rows: pyarrow.parquet.ParquetFile, file: Path) -> None:
    features = datasets.Features.from_arrow_schema(rows.schema_arrow)
    del features["image"]
    pyarrow.parquet.write_table(rows.read(columns=list(features)).cast(features.arrow_schema), file)
