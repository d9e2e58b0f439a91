"""Teach a model a word from a few photos, with no boxes."""

import argparse
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from hub_scripts.cli import add_device_flags, hide_weight_bars, one_line
from hub_scripts.row_files import numbered_lines, read_row

_NOT_PHOTOS = {".txt", ".json", ".jsonl", ".csv", ".md", ".db", ".ini", ".xmp", ".aae", ".mov", ".mp4"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("word", metavar="WORD")
    parser.add_argument(
        "--examples",
        type=Path,
        required=True,
        metavar="ROWS.jsonl",
        help='rows of {"image", "text"} whose text holds the word, or a folder of photos',
    )
    parser.add_argument("--output", type=Path, required=True, metavar="MODEL", help="a new folder")
    parser.add_argument("--model", help="the checkpoint to teach, which stays as it is (default: the shipped model)")
    parser.add_argument(
        "--method",
        choices=["binding", "paper"],
        default="binding",
        help="binding adds the word alone; paper fine-tunes the model, and forgets (default: %(default)s)",
    )
    parser.add_argument("--draw", type=Path, metavar="OUT.png", help="save the examples with their referents boxed")
    parser.add_argument("--json", action="store_true", help="print one line of JSON for each example")
    add_device_flags(parser)


def run(args: argparse.Namespace) -> int:
    rows = _rows(args.examples)

    from dataset_builder.folders import new_folder
    from modeling_octobert import DEFAULT_CHECKPOINT
    from modeling_octobert.checkpoints.budget import copy_budget
    from modeling_octobert.checkpoints.loading import check_outside, load_checkpoint
    from modeling_octobert.learning.teaching import teach
    from modeling_octobert.learning.word_examples import check_count, clean_word, read_example
    from modeling_octobert.model.predictor import Predictor
    from modeling_octobert.model.torch_backend import TorchBackend
    from modeling_octobert.utils.drawing import check_picture_name, draw_referents, save_picture

    hide_weight_bars()
    word, source = clean_word(args.word), args.model or DEFAULT_CHECKPOINT
    check_count(len(rows))
    check_outside(args.output, source)
    if args.draw:
        check_picture_name(args.draw)
    with new_folder(args.output) as folder:
        model, processor = load_checkpoint(source)
        examples, images, faults = [], [], []
        for place, read in rows:
            try:
                row = read()
                examples.append(read_example(processor, word, row))
                images.append(row["image"])
            except (ValueError, OSError) as error:
                faults.append(place + one_line(error))
        if faults:
            raise ValueError("; ".join(faults))
        if args.draw and args.draw.exists() and any(args.draw.samefile(image) for image in images):
            raise ValueError(f"{args.draw}: --draw would overwrite one of the photos")
        referents = teach(Predictor(TorchBackend(model, processor, args.precision)), word, examples, args.method)
        model.save_pretrained(folder)
        processor.save_pretrained(folder)
        if args.method == "binding":
            copy_budget(source, folder)

    for image, referent in zip(images, referents, strict=True):
        line = "{image}: box x {xmin}-{xmax}, y {ymin}-{ymax}, score {score:.2f}"
        found = {"image": str(image), **referent}
        print(json.dumps(found) if args.json else line.format(**found, **found["box"]))
    if args.draw:
        save_picture(draw_referents(word, images, referents), args.draw)
    if not args.json:
        print(f"Learned {word!r}. The model is in {args.output}")
    return 0


def _rows(source: Path) -> list[tuple[str, Callable[[], dict[str, Any]]]]:
    """Each example's place, for messages, and a way to read it."""
    rows: list[tuple[str, Callable[[], dict[str, Any]]]]
    if source.is_dir():
        files = (file for file in sorted(source.iterdir()) if file.is_file() and not file.name.startswith("."))
        rows = [("", partial(dict, image=file)) for file in files if file.suffix.lower() not in _NOT_PHOTOS]
    elif source.exists():
        rows = [(f"{source}, line {n}: ", partial(read_row, line, source.parent)) for n, line in numbered_lines(source)]
    else:
        raise FileNotFoundError(f"{source}: no such file or folder")
    if not rows:
        raise ValueError(f"{source}: has no examples")
    return rows
