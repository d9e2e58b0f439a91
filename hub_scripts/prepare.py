"""Turn your annotations, MDETR's or Flickr30K Entities into a folder of splits to train and evaluate on."""

import argparse
import sys
from pathlib import Path
from typing import Any

from dataset_builder.faults import FaultyRecords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        type=Path,
        metavar="SOURCE",
        help="a .jsonl file of captions with boxes, a .json file of MDETR's, or the folder of Flickr30K Entities",
    )
    parser.add_argument("--output", type=Path, required=True, metavar="DATA", help="a new folder")
    parser.add_argument("--images", type=Path, metavar="FOLDER", help="where the photos are, if not with SOURCE")
    parser.add_argument("--validation", type=Path, metavar="FILE", help="annotations of the validation photos")
    parser.add_argument("--test", type=Path, metavar="FILE", help="annotations of the test photos")
    parser.add_argument(
        "--seen",
        nargs="+",
        metavar="WORD",
        help="words of the seen test, or a file of them (default: the 60 commonest; for Flickr30K, the paper's)",
    )
    parser.add_argument(
        "--held-out",
        nargs="*",
        metavar="WORD",
        help="words to keep out of pre-training, or a file of them "
        "(default: none; for Flickr30K, the paper's 31, and 12 more if the photos are few)",
    )
    parser.add_argument("--skip-faulty", action="store_true", help="list faulty records, and go on without them")
    parser.add_argument("--seed", type=int, default=0, help="decides the cases, and the splits that SOURCE leaves open")


def run(args: argparse.Namespace) -> int:
    from dataset_builder import prepare

    options = ("images", "validation", "test", "seen", "held_out", "seed", "skip_faulty")
    try:
        manifest = prepare(args.source, args.output, **{name: getattr(args, name) for name in options})
    except FaultyRecords as error:
        if len(faults := str(error).split("\n")) == 1:
            raise
        print(error, file=sys.stderr)
        raise ValueError(f"{len(faults)} faults, listed above; nothing was written") from error
    _print_counts(manifest)
    return 0


def _print_counts(manifest: dict[str, Any]) -> None:
    print(f"{'split':<22}{'photos':>8}{'captions':>10}{'boxed phrases':>15}{'cases':>8}{'words':>7}")
    for config, splits in manifest["counts"].items():
        for split, n in splits.items():
            name, kinds = f"{config}/{split}", len(n["cases_by_word"])
            print(f"{name:<22}{n['photos']:>8}{n['captions']:>10}{n['boxed_phrases']:>15}{n['cases']:>8}{kinds:>7}")
    for title, key, split in (("Seen", "seen", "seen_test"), ("Held out", "held_out", "unseen_test")):
        if words := manifest[key]:
            print(f"{title} {len(words)} word{'s' * (len(words) > 1)}: {' '.join(words)}")
        if absent := [word for word in words if word not in manifest["counts"]["gova"][split]["cases_by_word"]]:
            print(f"These photos have no case in {split} for: {' '.join(absent)}", file=sys.stderr)
