"""Reads the user's rows of {"image", "text"} from JSON Lines, CSV, TSV, Excel or a folder of photos."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from dataset_builder.cells import cell_list, is_list
from dataset_builder.sheets import JSON_SUFFIXES, Row, read_rows

# All else in a folder is taken for a photo, so that one that cannot be read is reported.
_NOT_PHOTOS = {
    f".{kind}" for kind in "txt json jsonl csv tsv xls xlsx xml md pdf docx zip db ini xmp aae mov mp4".split()
}

Item = TypeVar("Item")


def user_rows(source: Path, required: Iterable[str] = ("image",), subfolders: bool = True) -> Iterator[Row]:
    """Each row as it is read. Its `fields()` are a row for the model, or raise its fault; its `place` is for messages.

    A sheet must have the `required` columns. A folder gives a row for each photo.
    """
    from dataset_builder.photo_files import as_typed, files_below

    if source.is_dir():
        files = files_below(source) if subfolders else sorted(source.iterdir())
        for number, file in enumerate((file for file in files if _is_photo(file, source)), 1):
            yield Row(number, str(file), {"image": file.relative_to(source).as_posix()}, {"image": file})
        return
    for row in read_rows(source, required=tuple(required)):
        known = dict(row.known)
        image = known.get("image")
        if isinstance(image, str):
            known["image"] = as_typed(image, source.parent, Path()) or image
        try:
            row = row._replace(known=known if source.suffix.lower() in JSON_SUFFIXES else _with_lists(known))
        except ValueError as error:
            row = row._replace(fault=str(error))
        yield row


def _is_photo(file: Path, folder: Path) -> bool:
    hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
    return file.is_file() and not hidden and file.suffix.lower() not in _NOT_PHOTOS


def _with_lists(known: dict[str, Any]) -> dict[str, Any]:
    candidates = known.get("candidates")
    if isinstance(candidates, str) and not is_list(candidates):
        known["candidates"] = candidates.replace(",", ";")  # a phrase may hold a comma, but a word does not
    for key in ("phrases", "targets", "candidates"):
        cell = known.get(key)
        if isinstance(cell, str):
            known[key] = cell_list(cell)
            if key != "targets" and not is_list(cell):  # a missing target keeps the place of its mask
                known[key] = [item for item in known[key] if item is not None]
    return known


def in_batches(rows: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """If reading fails, the rows before the fault still come."""
    batch = []
    try:
        for row in rows:
            batch.append(row)
            if len(batch) == size:
                yield batch
                batch = []
    except (ValueError, OSError):
        yield from filter(None, [batch])
        raise
    yield from filter(None, [batch])
