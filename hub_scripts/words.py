"""List the words that a model has learned, or write a copy without some."""

import argparse
from pathlib import Path

from hub_scripts.cli import hide_weight_bars


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a checkpoint's folder or Hub id")
    parser.add_argument("--remove", action="append", default=[], metavar="WORD", help="may be repeated")
    parser.add_argument("--output", type=Path, metavar="MODEL", help="with --remove: a new folder")


def run(args: argparse.Namespace) -> int:
    if bool(args.remove) != bool(args.output):
        raise ValueError("--remove and --output go together: the model itself is never changed")

    from dataset_builder.folders import new_folder
    from modeling_octobert.checkpoints.budget import copy_budget
    from modeling_octobert.checkpoints.loading import check_outside, load_checkpoint, read_octobert_config

    hide_weight_bars()
    config = read_octobert_config(args.model)
    if args.remove:
        check_outside(args.output, args.model)
        with new_folder(args.output) as folder:
            model, processor = load_checkpoint(args.model)
            for word in dict.fromkeys(args.remove):
                model.forget_word(word)
            model.save_pretrained(folder)
            processor.save_pretrained(folder)
            copy_budget(args.model, folder)
        config = model.config
    for word in config.learned_words:
        print(word)
    return 0
