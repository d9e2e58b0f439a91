"""CPU time and memory of each reader of `prepare`, on a COCO folder's content and on ten times as much. Linux only."""

import argparse
import json
import logging
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import datasets

from dataset_builder.annotations import read_annotations
from dataset_builder.coco import coco_splits
from dataset_builder.gova_words import in_any_number
from dataset_builder.records import AnnotatedPhoto
from dataset_builder.sheets import write_sheet

SOURCES = {
    "JSON Lines": "rows.jsonl",
    "CSV, a box a row": "rows.csv",
    "MDETR": "mdetr.json",
    "COCO": "coco",
    "folders by class": "classes",
    "saved Dataset": "dataset",
}


def write_coco(source: Path, folder: Path, times: int) -> None:
    """Each copy of a photo has other bytes after its end, so that no reader can take two for one."""
    (folder / "annotations").mkdir(parents=True)
    for split in coco_splits(source):
        (folder / split).mkdir()
        for kind in ("captions", "instances"):
            content = json.loads((source / f"annotations/{kind}_{split}.json").read_bytes())
            images, annotations = content["images"], content["annotations"]
            content["images"] = [
                image | {"id": f"{n}-{image['id']}", "file_name": f"{n}-{image['file_name']}"}
                for n in range(times)
                for image in images
            ]
            content["annotations"] = [
                a | {"image_id": f"{n}-{a['image_id']}"} for n in range(times) for a in annotations
            ]
            (folder / f"annotations/{kind}_{split}.json").write_text(json.dumps(content))
        for file in (source / split).glob("*.jpg"):
            for n in range(times):
                (folder / split / f"{n}-{file.name}").write_bytes(file.read_bytes() + str(n).encode())


def write_others(photos: list[AnnotatedPhoto], folder: Path) -> None:
    rows: list[dict[str, Any]] = [
        {
            "image": photo.image,
            "text": caption.text,
            "phrases": [{"start": p.start, "end": p.end, "boxes": p.boxes} for p in caption.phrases if p.boxes],
        }
        for photo in photos
        for caption in photo.captions
    ]
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    boxes = [(n, p["start"], p["end"], box) for n, row in enumerate(rows) for p in row["phrases"] for box in p["boxes"]]
    flat = [rows[n] | {"phrases": None, "start": start, "end": end, "box": box} for n, start, end, box in boxes]
    write_sheet(folder / "rows.csv", flat + [row | {"phrases": None} for row in rows if not row["phrases"]])
    images = [{"id": n, "file_name": row["image"], "caption": row["text"]} for n, row in enumerate(rows)]
    annotations = [
        {"image_id": n, "tokens_positive": [[start, end]], "bbox": [x0, y0, x1 - x0, y1 - y0]}
        for n, start, end, (x0, y0, x1, y1) in boxes
    ]
    (folder / "mdetr.json").write_text(json.dumps({"images": images, "annotations": annotations}))
    for n, photo in enumerate(photos):
        (kind := folder / "classes" / ("cat", "dog")[n % 2]).mkdir(parents=True, exist_ok=True)
        (kind / f"{n}.jpg").hardlink_to(str(photo.image))
    columns = {"image": [photo.image for photo in photos], "text": [[c.text for c in p.captions] for p in photos]}
    datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image()).save_to_disk(folder / "dataset")


def measure(folder: Path, name: str) -> tuple[int, int, float, float]:
    """Photos, captions, seconds, and the megabytes by which the peak grew."""
    start, memory = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    splits = read_annotations({None: folder / name}, scratch=folder)
    seconds, grown = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - memory
    photos = [photo for split in splits.values() for photo in split]
    if name == "coco":
        write_others(photos, folder)
    return len(photos), sum(len(photo.captions) for photo in photos), seconds, grown / 1000


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path)
    source = parser.parse_args().coco
    logging.disable(logging.WARNING)
    datasets.disable_progress_bars()
    in_any_number(["dog"])  # imports are not counted
    found: dict[str, list[tuple[int, int, float, float]]] = {name: [] for name in SOURCES.values()}
    for times in (1, 10):
        with tempfile.TemporaryDirectory() as scratch:
            apart(write_coco, source, Path(scratch, "coco"), times)
            for name in sorted(found, key="coco".__ne__):  # the others are made from it
                found[name].append(apart(measure, Path(scratch), name))
    print("| Reader | Photos | Captions | CPU time | at ten times | Memory | at ten times |\n|---" + "|--:" * 6 + "|")
    for title, name in SOURCES.items():
        (photos, captions, seconds, memory), (*_, more_seconds, more_memory) = found[name]
        costs = f"{seconds:.1f} s | {more_seconds:.1f} s | {memory:.0f} MB | {more_memory:.0f} MB"
        print(f"| {title} | {photos:,} | {captions:,} | {costs} |")


if __name__ == "__main__":
    main()
