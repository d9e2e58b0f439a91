"""A prepared dataset's repository, with or without its photos."""

import shutil
from pathlib import Path

import datasets
import pyarrow.parquet
import yaml
from huggingface_hub import DatasetCard

from dataset_builder.builder import CONFIGS
from dataset_builder.prepared import MANIFEST, read_manifest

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
    card, splits = _read_card(source / "README.md")
    for split in splits:
        file = source / split["path"]
        if not with_photos:  # `datasets` caches by name alone, so other content needs another name
            split["path"] = split["path"].removesuffix(".parquet") + "-no-photos.parquet"
        (folder / split["path"]).parent.mkdir(parents=True, exist_ok=True)
        try:
            with pyarrow.parquet.ParquetFile(file) as rows:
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


def _read_card(file: Path) -> tuple[DatasetCard, list[dict[str, str]]]:
    """The card, and the entry in its header of each split."""
    try:
        card = DatasetCard(file.read_text(encoding="utf-8-sig"))
        splits = [split for config in card.data["configs"] for split in config["data_files"]]
        paths = [Path(split["path"]) for split in splits]
    except UnicodeDecodeError as error:
        raise ValueError(f"{file}: is not UTF-8 text; save it as UTF-8") from error
    except (KeyError, TypeError, ValueError, yaml.YAMLError) as error:
        raise ValueError(f"{file}: its header no longer lists the data files; prepare the data again") from error
    if outside := [path for path in paths if path.anchor or ".." in path.parts]:
        raise ValueError(f"{file}: lists {outside[0]}, which is outside the folder")
    return card, splits


def _write_without_photos(rows: pyarrow.parquet.ParquetFile, file: Path) -> None:
    features = datasets.Features.from_arrow_schema(rows.schema_arrow)
    del features["image"]
    pyarrow.parquet.write_table(rows.read(columns=list(features)).cast(features.arrow_schema), file)
