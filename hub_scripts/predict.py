"""Name the masked words of a caption, and locate them and any phrases in a photo."""

import argparse
import json
import sys
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from hub_scripts.cli import add_device_flags, hide_weight_bars, one_line
from hub_scripts.row_files import in_batches, numbered_lines, read_row


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("photo", nargs="?", type=Path, metavar="PHOTO")
    parser.add_argument("text", nargs="?", metavar="TEXT", help='a caption, such as "A <mask> on a sofa."')
    parser.add_argument("--phrase", action="append", default=[], help="words of the caption to locate; may be repeated")
    parser.add_argument("--target", action="append", default=[], help="a word to score; one for each mask, in order")
    parser.add_argument("--draw", type=Path, metavar="OUT.png", help="save the photo with the boxes")
    parser.add_argument(
        "--input", type=Path, metavar="ROWS.jsonl", help='rows of {"image", "text"} in place of PHOTO and TEXT'
    )
    parser.add_argument("--json", action="store_true", help="print one line of JSON for each row")
    parser.add_argument("--top-k", type=int, default=5, metavar="K", help="words for each mask (default: 5)")
    parser.add_argument("--model", help="a checkpoint's folder or Hub id (default: the shipped model)")
    add_device_flags(parser)


def run(args: argparse.Namespace) -> int:
    if args.input is None and args.text is None:
        raise ValueError("give PHOTO and TEXT, or --input")
    if args.input and (args.photo or args.phrase or args.target or args.draw):
        raise ValueError("--input takes the place of PHOTO, TEXT, --phrase and --target, and cannot --draw")
    if args.top_k < 1:
        raise ValueError(f"--top-k must be at least 1, got {args.top_k}")
    if args.input:
        return _run_file(args)
    if args.draw and args.draw.resolve() == args.photo.resolve():
        raise ValueError(f"{args.draw}: --draw would overwrite the photo itself")

    from modeling_octobert.model.photos import load_photo
    from modeling_octobert.utils.drawing import draw, save_picture

    try:
        photo = load_photo(args.photo)
        row = {"image": photo, "text": args.text, "phrases": args.phrase, "targets": args.target}
        result = _predictor(args).predict_one(row, top_k=args.top_k)
    except (ValueError, OSError) as error:
        if args.json:
            print(json.dumps({"error": one_line(error)}))
        raise
    print(json.dumps(result) if args.json else _readable(result))
    if args.draw:
        save_picture(draw(photo, result), args.draw)
    return 0


def _predictor(args: argparse.Namespace) -> Any:
    from modeling_octobert.checkpoints.loading import DEFAULT_CHECKPOINT, load_checkpoint
    from modeling_octobert.model.predictor import Predictor
    from modeling_octobert.model.torch_backend import TorchBackend

    hide_weight_bars()
    backend = TorchBackend(*load_checkpoint(args.model or DEFAULT_CHECKPOINT), args.precision)
    backend.free_vision_weights()
    return Predictor(backend)


def _run_file(args: argparse.Namespace) -> int:
    lines = numbered_lines(args.input)  # read once, since it may be a pipe
    if not (first := next(lines, None)):
        raise ValueError(f"{args.input}: has no rows")

    from modeling_octobert.model.predictor import BATCH_ROWS

    predict, failed = partial(_predictor(args).predict, top_k=args.top_k), False
    size = BATCH_ROWS if args.input.is_file() else 1  # a pipe's writer may be waiting for the answer
    for batch in in_batches(chain([first], lines), size):
        for (number, _), result in zip(batch, _results(predict, args.input, batch), strict=True):
            if "error" in result:
                failed = True
                print(f"octobert predict: error: {result['error']}", file=sys.stderr)
            if args.json:
                print(json.dumps(result), flush=True)
            elif "error" not in result:
                print(f"line {number}\n{_readable(result)}", flush=True)
    return int(failed)


def _results(predict: Any, file: Path, lines: list[tuple[int, Any]]) -> list[dict[str, Any]]:
    """A faulty line gives an error, and spoils no other."""
    rows: dict[int, Any] = {}
    results: dict[int, Any] = {}
    for number, line in lines:
        try:
            rows[number] = read_row(line, file.parent)
        except (ValueError, OSError) as error:
            results[number] = error
    results |= zip(rows, predict(list(rows.values())), strict=True)
    return [
        {"error": f"{file}, line {number}: {one_line(result)}"} if isinstance(result, Exception) else result
        for number, result in sorted(results.items())
    ]


def _readable(result: dict[str, Any]) -> str:
    lines = []
    for number, mask in enumerate(result["masks"], 1):
        lines.append(f"mask {number}: " + ", ".join(f"{word['word']} {word['score']:.1%}" for word in mask["words"]))
        if target := mask.get("target"):
            lines.append(f"  target {target['word']}: log PPL {target['log_ppl']:.2f}, rank {target['rank']}")
        lines += _box_lines(mask["boxes"])
    for phrase in result["phrases"]:
        lines += [f'phrase "{phrase["text"]}":', *_box_lines(phrase["boxes"])]
    return "\n".join(lines)


def _box_lines(boxes: list[dict[str, Any]]) -> list[str]:
    line = "  box x {xmin}-{xmax}, y {ymin}-{ymax}, score {score:.2f}"
    return [line.format(score=found["score"], **found["box"]) for found in boxes] or ["  no box"]
