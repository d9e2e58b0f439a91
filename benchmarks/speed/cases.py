"""The seen-word test as rows for a pipeline."""

from typing import Any

from dataset_builder.prepared import load_split
from modeling_octobert.evaluation.cloze import as_cloze

from .measuring import Setting


def rows_by_photo(setting: Setting) -> list[list[dict[str, Any]]]:
    folder, photos = setting.work / "photos", []
    folder.mkdir(exist_ok=True)
    for row in load_split(setting.data, "seen_test") or []:
        (file := folder / f"{row['photo_id']}.jpg").write_bytes(row["image"]["bytes"])
        texts = [as_cloze(caption, case).text for caption in row["captions"] for case in caption["cases"]]
        photos.append([{"image": str(file), "text": text} for text in texts])
    return [rows for rows in photos if rows]


def spread_sample(setting: Setting, count: int) -> list[list[dict[str, Any]]]:
    """Photos with several rows, from all over the test. One more comes first, to warm up on."""
    photos, count = [rows for rows in rows_by_photo(setting) if len(rows) > 1], min(count, setting.photos or count)
    return photos[:: max(1, len(photos) // (count + 1))][: count + 1]
