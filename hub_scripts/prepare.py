"""Turn your captions, a COCO folder, folders by class, a dataset or Flickr30K Entities into a folder of splits."""

import argparse
import sys
from pathlib import Path
from typing import Any

from dataset_builder.faults import FaultyRecords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        metavar="SOURCE",
        help="a .csv, .tsv, .xlsx or .jsonl file of captions, with or without boxes; a .json file of MDETR's; "
        "a COCO folder; a folder with one for each class; a dataset's Hub id or folder; or Flickr30K Entities' folder",
    )
    parser.add_argument("--output", type=Path, required=True, metavar="DATA", help="a new folder")
    parser.add_argument("--images", type=Path, metavar="FOLDER", help="where the photos are, if not with SOURCE")
    parser.add_argument("--validation", metavar="SOURCE", help="the validation photos, if SOURCE does not mark them")
    parser.add_argument("--test", metavar="SOURCE", help="the test photos, if SOURCE does not mark them")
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
    parser.add_argument("--subset", choices=["8k"], help="of Flickr30K, just the photos that our figures come from")
    parser.add_argument(
        "--template",
        metavar="TEXT",
        help="the caption of a photo that has only a class (default: 'A photo of the {}.')",
    )
    parser.add_argument("--dataset-config", metavar="NAME", help="which configuration of a dataset to load")
    parser.add_argument("--skip-faulty", action="store_true", help="list faulty records, and go on without them")
    parser.add_argument("--seed", type=int, default=0, help="decides the cases, and the splits that SOURCE leaves open")


def run(args: argparse.Namespace) -> int:
    from dataset_builder import prepare

    names = "images validation test seen held_out seed skip_faulty subset template dataset_config".split()
    options = {name: value for name, value in vars(args).items() if name in names and value is not None}
    try:
        manifest = prepare(args.source, args.output, **options)
    except FaultyRecords as error:
        faults = str(error).split("\n")
        if len(faults) == 1:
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
    linked = manifest.get("linked_captions")
    if linked is not None:
        captions = sum(n["captions"] for n in manifest["counts"]["grounded"].values())
        print(
            f"{linked} of {captions} captions ({linked / captions:.0%}) are linked to boxes; "
            "cases without boxes are tested for words alone"
        )
    for title, key, split in (("Seen", "seen", "seen_test"), ("Held out", "held_out", "unseen_test")):
        words = manifest[key]
        if words:
            print(f"{title} {len(words)} word{'s' * (len(words) > 1)}: {' '.join(words)}")
        absent = [word for word in words if word not in manifest["counts"]["gova"][split]["cases_by_word"]]
        if absent:
            print(f"These photos have no case in {split} for: {' '.join(absent)}", file=sys.stderr)
