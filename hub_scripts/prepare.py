"""Turn Flickr30K Entities into a folder of GOVA and grounded splits that load_dataset opens."""

import argparse
import re
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", type=Path, metavar="SOURCE", help="the folder with the annotations, split lists and photos"
    )
    parser.add_argument("--output", type=Path, required=True, metavar="DATA", help="a new folder")
    parser.add_argument("--images", type=Path, metavar="FOLDER", help="where the photos are, if not below SOURCE")
    parser.add_argument(
        "--held-out",
        nargs="*",
        metavar="WORD",
        help="words to keep out of pre-training (default: the paper's 31, and 12 more if the photos are few)",
    )
    parser.add_argument("--seed", type=int, default=0)


def run(args: argparse.Namespace) -> int:
    from dataset_builder import prepare

    held_out = None if args.held_out is None else re.findall(r"[^,;\s]+", " ".join(args.held_out))
    manifest = prepare(args.source, args.output, images=args.images, held_out=held_out, seed=args.seed)
    print(f"{'split':<22}{'photos':>8}{'captions':>10}{'boxed phrases':>15}{'cases':>8}{'words':>7}")
    for config, splits in manifest["counts"].items():
        for split, n in splits.items():
            name, words = f"{config}/{split}", len(n["cases_by_word"])
            print(f"{name:<22}{n['photos']:>8}{n['captions']:>10}{n['boxed_phrases']:>15}{n['cases']:>8}{words:>7}")
    print(f"Held out {len(manifest['held_out'])} words: {' '.join(manifest['held_out'])}")
    tested = manifest["counts"]["gova"]["unseen_test"]["cases_by_word"]
    if absent := [word for word in manifest["held_out"] if word not in tested]:
        print(f"These photos have no test case for: {' '.join(absent)}", file=sys.stderr)
    return 0
