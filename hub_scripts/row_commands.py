"""What `predict` and `surprisal` share: a photo or many rows in, and lines, JSON, a picture or a CSV file out.

What an export needs too is imported through `octobert_onnx`, which brings no torch.
"""

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from dataset_builder.folders import new_file
from dataset_builder.sheets import Row
from hub_scripts.cli import add_device_flags, hide_weight_bars, one_line, runs_export
from hub_scripts.result_sheets import Record, write_results
from hub_scripts.row_files import in_batches, user_rows
from hub_scripts.row_sharing import Answer, follow, is_first_process, joined, leading, process_count

Result = dict[str, Any]


class RowCommand(NamedTuple):
    asked: dict[str, Any]  # what flags add to the row of PHOTO and TEXT
    answer: Callable[[Any, list[Any]], list[Any]]  # from a `Predictor` and rows: each one's result, or its fault
    readable: Callable[[Result], str]
    records: Callable[[Result], list[Record]]
    draw: Callable[[Any, Result], Any]


def add_row_arguments(parser: argparse.ArgumentParser, text: str, picture: str) -> None:
    parser.add_argument("photo", nargs="?", metavar="PHOTO", help="a photo, or a folder of photos")
    parser.add_argument("text", nargs="?", metavar="TEXT", help=f'a caption, such as "{text}"')
    parser.add_argument(
        "--input",
        type=Path,
        metavar="ROWS",
        help="a CSV, TSV or JSON Lines file of image and text, in place of PHOTO and TEXT; or a folder, for PHOTO",
    )
    parser.add_argument("--output", type=Path, metavar="OUT.csv", help="save the results beside your own columns")
    parser.add_argument("--draw", type=Path, metavar="OUT.png", help=f"save the photo with {picture}")
    parser.add_argument("--json", action="store_true", help="print one line of JSON for each row")
    parser.add_argument("--model", help="a checkpoint's folder or Hub id (default: the shipped model)")
    parser.add_argument(
        "--image-size",
        type=int,
        metavar="N",
        help="the side in pixels that photos are resized to (default: the model's)",
    )
    add_device_flags(parser)


def run_rows(args: argparse.Namespace, command: RowCommand) -> int:
    if not (args.input and process_count() > 1):
        return _run(args, command, lambda: partial(command.answer, _predictor(args)))
    with joined(args.device), ExitStack() as stack:
        answer = partial(command.answer, predictor := _predictor(args))
        settings = {flag: getattr(args, flag, None) for flag in ("command", "image_size", "top_k", "drop_absent")}
        settings |= {"model": _model_digest(args, predictor), "precision": predictor.backend.precision}
        if is_first_process():
            return _run(args, command, lambda: stack.enter_context(leading(answer, settings)), process_count())
        follow(answer, settings)
        return 0


def _model_digest(args: argparse.Namespace, predictor: Any) -> str:
    if runs_export(args):
        return str(predictor.backend.folder["model_digest"])
    from modeling_octobert.checkpoints.loading import model_digest

    return model_digest(predictor.backend.model.name_or_path)


def _run(args: argparse.Namespace, command: RowCommand, start: Callable[[], Answer], processes: int = 1) -> int:
    """`start` loads the model, once the arguments have been checked."""
    if args.input and args.input.is_dir() and args.text is None:
        args.photo, args.text, args.input = args.input, args.photo, None
    if args.input and (args.photo or any(command.asked.values())):
        raise ValueError("a file given as --input takes the place of PHOTO, TEXT and the flags that add to them")
    if args.input is None and args.text is None:
        raise ValueError("give PHOTO and TEXT, a folder of photos and TEXT, or --input with a file of rows")
    source = args.input or Path(args.photo)
    many = bool(args.input) or source.is_dir()
    if args.draw and many:
        raise ValueError("--draw takes one PHOTO and TEXT, not a file of rows or a folder")
    if args.output and args.output.suffix.lower() != ".csv":
        raise ValueError(f"{args.output}: --output writes CSV, so its name must end in .csv; --json prints JSON Lines")
    for flag, file in (("--draw", args.draw), ("--output", args.output)):
        if file and file.exists() and source.exists() and file.samefile(source):
            raise ValueError(f"{file}: {flag} would overwrite the {'rows' if many else 'photo'} that it is made from")

    with ExitStack() as stack:
        sheet = args.output and stack.enter_context(new_file(args.output))  # a bad place is found before the work
        kept, failed = [], 0
        answered = _many(args, command, source, start, processes) if many else _one(args, command, source, start)
        for row, result in answered:
            failed += "error" in result
            if sheet:
                kept.append((row.cells, [result] if "error" in result else command.records(result)))
        if sheet and failed == len(kept):
            raise ValueError(f"no row could be answered, so {args.output} was not written")
        if sheet:
            write_results(sheet, kept)
    if sheet and not args.json:
        print(f"Answered {len(kept) - failed} of {len(kept)} rows. The results are in {args.output}")
    return int(failed > 0)


def _one(
    args: argparse.Namespace, command: RowCommand, file: Path, start: Callable[[], Answer]
) -> Iterator[tuple[Row, Result]]:
    from octobert_onnx.model.photos import load_photo
    from octobert_onnx.utils.drawing import check_picture_name, save_picture

    if args.draw:
        check_picture_name(args.draw)
    try:
        photo = load_photo(file)
        (result,) = start()([{"image": photo, "text": args.text} | command.asked])
        if isinstance(result, Exception):
            raise result
    except (ValueError, OSError) as error:
        if args.json:
            print(json.dumps({"error": one_line(error)}))
        raise
    print(json.dumps(result) if args.json else command.readable(result))
    if args.draw:
        save_picture(command.draw(photo, result), args.draw)
    yield Row(1, "", {"image": args.photo, "text": args.text}, {}), result


def _many(
    args: argparse.Namespace, command: RowCommand, source: Path, start: Callable[[], Answer], processes: int
) -> Iterator[tuple[Row, Result]]:
    rows, folder = user_rows(source, ("image", "text")), source.is_dir()  # read once, since it may be a pipe
    if not (first := next(rows, None)):
        raise ValueError(f"{source}: has no {'photos' if folder else 'rows'}")

    from octobert_onnx.model.predictor import BATCH_ROWS

    answer, text = start(), {"text": args.text} if folder else {}
    asked = text | command.asked if folder else {}
    size = processes * BATCH_ROWS if folder or source.is_file() else 1  # a pipe's writer may await the answer
    for batch in in_batches(chain([first], rows), size):
        answers = iter(answer([row.known | asked for row in batch if not row.fault]))
        for row in batch:
            result = ValueError(row.fault) if row.fault else next(answers)
            if isinstance(result, Exception):
                result = {"error": f"{row.place}: {one_line(result).removeprefix(f'{row.place}: ')}"}
                print(f"octobert {args.command}: error: {result['error']}", file=sys.stderr)
            if args.json:
                print(json.dumps(row.cells | result if folder else result), flush=True)
            elif "error" not in result and not args.output:
                print(row.place if folder else f"line {row.number}", command.readable(result), sep="\n", flush=True)
            yield row._replace(cells=row.cells | text), result


def _predictor(args: argparse.Namespace) -> Any:
    return _exported_predictor(args) if runs_export(args) else _torch_predictor(args)


def _exported_predictor(args: argparse.Namespace) -> Any:
    from octobert_onnx import ExportedModel

    if args.device not in (None, "cpu"):
        raise ValueError(f"{args.model}: an export runs on the CPU, not on --device {args.device}")
    predictor = ExportedModel(args.model, args.precision).predictor
    if args.image_size not in (None, size := predictor.processor.image_size):
        raise ValueError(f"{args.model}: was exported for --image-size {size}; export it again for another")
    return predictor


def _torch_predictor(args: argparse.Namespace) -> Any:
    from modeling_octobert.checkpoints.loading import DEFAULT_CHECKPOINT, load_checkpoint
    from modeling_octobert.model.predictor import Predictor
    from modeling_octobert.model.torch_backend import TorchBackend

    hide_weight_bars()
    backend = TorchBackend(*load_checkpoint(args.model or DEFAULT_CHECKPOINT, args.image_size), args.precision)
    backend.free_vision_weights()
    return Predictor(backend)
