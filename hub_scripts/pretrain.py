"""Pre-train a model. Repeat the command to resume it."""

import argparse
import json
import sys

from hub_scripts.cli import hide_weight_bars, main
from hub_scripts.training_flags import add_training_flags, report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_training_flags(parser)
    parser.add_argument("--recipe", choices=["compact", "paper"], default="compact")
    parser.add_argument("--init_from", metavar="MODEL", help="train this checkpoint further; 'shipped' is ours")
    parser.add_argument("--no_grounding", action="store_true", help='train without the alignment loss ("w/o G")')
    parser.add_argument("--random_text_encoder", action="store_true", help="paper: do not start from RoBERTa's weights")
    parser.add_argument("--no_augmentation", action="store_true", help="paper: no random resizing or cropping")
    parser.add_argument("--image_size", type=int, help="default: 512 for compact, 800 for paper")
    parser.add_argument(
        "--model_config",
        default="{}",
        metavar="JSON",
        help="fields of OctoBertConfig, such as '{\"hidden_size\": 256}'",
    )


def run(args: argparse.Namespace) -> int:
    try:
        config = {**json.loads(args.model_config)}
    except (ValueError, TypeError) as error:
        raise ValueError(f"--model_config must be a JSON object, got {args.model_config!r}") from error
    if args.no_grounding:
        config["grounding"] = False

    from modeling_octobert import DEFAULT_CHECKPOINT
    from modeling_octobert.training.arguments import set_threads
    from modeling_octobert.training.fresh_model import ModelSettings
    from modeling_octobert.training.pretraining import pretrain

    hide_weight_bars()
    set_threads(args.threads)
    settings = ModelSettings(args.recipe, config, args.image_size, args.random_text_encoder)
    finished = pretrain(
        args.data,
        args.output_dir,
        settings,
        args.trainer_flags,
        args.cache_dir,
        not args.no_augmentation,
        args.overwrite,
        DEFAULT_CHECKPOINT if args.init_from == "shipped" else args.init_from,
        args.tune_photos,
    )
    return report(finished, args.output_dir)


if __name__ == "__main__":
    sys.exit(main(["pretrain", *sys.argv[1:]]))
