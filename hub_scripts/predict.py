"""Name the masked words of a caption, and locate them and any phrases in a photo."""

import argparse
from typing import Any

from hub_scripts.result_sheets import Record, referent_cells
from hub_scripts.row_commands import Result, RowCommand, add_row_arguments, run_rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--phrase", action="append", default=[], help="words of the caption to locate; may be repeated")
    parser.add_argument("--target", action="append", default=[], help="a word to score; one for each mask, in order")
    parser.add_argument(
        "--candidates",
        action="append",
        nargs="+",
        metavar="WORD",
        help="rank just these words; give it after TEXT, once for each mask, in order",
    )
    parser.add_argument("--top-k", type=int, default=5, metavar="K", help="words for each mask (default: 5)")
    parser.add_argument(
        "--drop-absent",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="what is not in the photo gets no box; --no-drop-absent gives the best guess for it",
    )
    add_row_arguments(parser, "A <mask> on a sofa.", "the boxes")


def run(args: argparse.Namespace) -> int:
    if args.top_k < 1:
        raise ValueError(f"--top-k must be at least 1, got {args.top_k}")
    if args.candidates and args.text is None and not (args.input and args.photo):
        raise ValueError("--candidates goes after PHOTO and TEXT; a file of rows has a column of candidates instead")
    asked = {"phrases": args.phrase, "targets": args.target, "candidates": args.candidates}

    def answer(predictor: Any, rows: list[Any]) -> list[Any]:
        return predictor.predict(rows, top_k=args.top_k, drop_absent=args.drop_absent)

    return run_rows(args, RowCommand(asked, answer, _readable, _records, _draw))


def _draw(photo: Any, result: Result) -> Any:
    from octobert_onnx.utils.drawing import draw

    return draw(photo, result)


def _readable(result: Result) -> str:
    lines = []
    for number, mask in enumerate(result["masks"], 1):
        lines.append(
            f"mask {number}: " + ", ".join(f"{word['word']} {_percent(word['score'])}" for word in mask["words"])
        )
        if target := mask.get("target"):
            tokens = f"{target['tokens']} token" + "s" * (target["tokens"] > 1)
            lines.append(f"  target {target['word']}: log PPL {target['log_ppl']:.2f}, rank {target['rank']}, {tokens}")
        lines += _referent_lines(mask)
    for phrase in result["phrases"]:
        lines += [f'phrase "{phrase["text"]}":', *_referent_lines(phrase)]
    return "\n".join(lines)


def _percent(score: float) -> str:
    """Unlikely candidates must not all read 0.0%."""
    return f"{score:.1%}" if score >= 0.001 else f"{100 * score:.1g}%"


def _referent_lines(referent: dict[str, Any]) -> list[str]:
    from octobert_onnx.utils.drawing import ABSENT, is_absent

    line = "  box x {xmin}-{xmax}, y {ymin}-{ymax}, score {score:.2f}"
    boxes = [line.format(score=found["score"], **found["box"]) for found in referent["boxes"]]
    if is_absent(referent):
        return [f"  {ABSENT} (present {referent['present']:.0%})", *boxes]
    return boxes or ["  no box"]


def _records(result: Result) -> list[Record]:
    """One for each mask and each phrase."""
    records = []
    for number, found in [*enumerate(result["masks"], 1), *((None, phrase) for phrase in result["phrases"])]:
        words, target = found.get("words") or [{}], found.get("target", {})
        record = {"mask": number, "phrase_text": found.get("text"), "start": found["start"], "end": found["end"]}
        record |= {"word": words[0].get("word"), "score": words[0].get("score")}
        record |= {f"target_{key}": target.get(key) for key in ("word", "log_ppl", "rank", "tokens")}
        record |= referent_cells(found)
        for place, word in enumerate(words[1:], 2):
            record |= {f"word_{place}": word["word"], f"score_{place}": word["score"]}
        records.append(record)
    return records
