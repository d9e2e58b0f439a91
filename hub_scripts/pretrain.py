"""Pre-train a model. Repeat the command to resume it."""

import argparse
import json
import os
import sys
from functools import partial

from hub_scripts.cli import hide_weight_bars, main
from hub_scripts.training_flags import add_training_flags, report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_training_flags(parser)
    parser.add_argument("--recipe", help="compact, naive or paper (default: that of --init_from, or else compact)")
    parser.add_argument("--init_from", metavar="MODEL", help="train it further; 'shipped' and 'naive' are ours")
    parser.add_argument("--no_grounding", action="store_true", help='train without the alignment loss ("w/o G")')
    parser.add_argument("--random_text_encoder", action="store_true", help="paper: do not start from RoBERTa's weights")
    parser.add_argument(
        "--no_augmentation", action="store_true", help="paper: no random crops; compact: no descriptions made by rule"
    )
    parser.add_argument("--image_size", type=int, help="default: 512 for compact, 224 for naive, 800 for paper")
    parser.add_argument(
        "--precision", choices=["float32", "bfloat16", "float16", "int8"], help="of cached towers (default: the run's)"
    )
    parser.add_argument(
        "--push_to_hub",
        nargs="?",
        const="true",
        choices=["true", "false"],
        type=str.lower,
        help="end with `octobert publish model`",
    )
    parser.add_argument("--hub_model_id", metavar="USER/NAME", help="where to push")
    parser.add_argument(
        "--hub_private_repo", nargs="?", const="true", default="true", choices=["true", "false"], type=str.lower
    )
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

    from modeling_octobert.checkpoints.loading import read_octobert_config
    from modeling_octobert.checkpoints.model_repo import OUTDATED, write_model
    from modeling_octobert.checkpoints.upload import own_repo, upload
    from modeling_octobert.training.arguments import set_threads
    from modeling_octobert.training.fresh_model import ModelSettings
    from modeling_octobert.training.pretraining import pretrain

    hide_weight_bars()
    set_threads(args.threads)
    repo = own_repo(args.hub_model_id or args.output_dir.resolve().name) if args.push_to_hub == "true" else None
    start = args.init_from
    recipe = args.recipe or (read_octobert_config(start).recipe if start else "compact")
    settings = ModelSettings(recipe, config, args.image_size, args.random_text_encoder)
    finished = pretrain(
        args.data,
        args.output_dir,
        settings,
        args.trainer_flags,
        args.cache_dir,
        not args.no_augmentation,
        args.overwrite,
        start,
        args.tune_photos,
        args.precision,
    )
    if finished and repo and os.environ.get("RANK", "0") == "0":
        write, public = partial(write_model, str(args.output_dir), name=repo), args.hub_private_repo == "false"
        print(f"The model is at {upload(write, repo, 'model', public, OUTDATED)} ({'public' if public else 'private'})")
    return report(finished, args.output_dir)


if __name__ == "__main__":
    sys.exit(main(["pretrain", *sys.argv[1:]]))
