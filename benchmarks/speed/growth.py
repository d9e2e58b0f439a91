"""How time and memory grow with the input."""

import json
import tempfile
from itertools import cycle
from pathlib import Path

from .cases import rows_by_photo
from .measuring import OCTOBERT, Cost, Setting, cost, table

_ROWS = (1_000, 10_000)
_ROWS_OF_A_PHOTO = 50


def growth(setting: Setting) -> str:
    with tempfile.TemporaryDirectory(dir=setting.work) as scratch:
        measured = _predict(setting, Path(scratch)) + _prepare(setting.flickr30k, Path(scratch))
    return (
        f"One run each, with start-up. `predict` meets a new photo every {_ROWS_OF_A_PHOTO} rows. For `prepare`, the "
        "photos at hand stand in for any that are missing.\n\n"
    ) + table(
        ["", "Rows or photos", "Time", "For each", "Peak memory"],
        [
            [name, f"{count:,}", f"{time:.0f} s", f"{1000 * time / count:.1f} ms", f"{memory:.2f} GB"]
            for name, count, (time, memory) in measured
        ],
    )


def _predict(setting: Setting, scratch: Path) -> list[tuple[str, int, Cost]]:
    photos, measured = rows_by_photo(setting), []
    texts = [row["text"] for rows in photos for row in rows]
    for count in _ROWS:
        rows = (photos[n // _ROWS_OF_A_PHOTO % len(photos)][0] | {"text": texts[n % len(texts)]} for n in range(count))
        (file := scratch / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        measured.append(("`predict --input`", count, cost(*OCTOBERT, "predict", "--input", file, "--json")))
    return measured


def _prepare(source: Path, scratch: Path) -> list[tuple[str, int, Cost]]:
    at_hand = {file.stem: file.resolve() for file in sorted((source / "flickr30k-images").glob("*.jpg"))}
    names = sorted(name for split in ("train", "val", "test") for name in (source / f"{split}.txt").read_text().split())
    measured = []
    for chosen in (names[::4], names):
        (images := scratch / f"photos-{len(chosen)}").mkdir()
        for name, stand_in in zip(chosen, cycle(at_hand.values())):
            (images / f"{name}.jpg").symlink_to(at_hand.get(name, stand_in))
        output = scratch / f"data-{len(chosen)}"
        measured.append(
            ("`prepare`", len(chosen), cost(*OCTOBERT, "prepare", source, "--images", images, "--output", output))
        )
    return measured
