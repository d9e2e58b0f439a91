"""Pre-train a model. Repeat the command to resume it."""

import argparse
import json
import os
import sys
from pathlib import Path

from hub_scripts.cli import hide_weight_bars, main

STOPPED = 143  # as a shell reports SIGTERM


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Other flags go to transformers.TrainingArguments, on top of the recipe's values: --max_steps, "
        "--learning_rate, --per_device_train_batch_size, --gradient_accumulation_steps, --activation_checkpointing, "
        "--bf16, --seed, --save_steps, --eval_steps and so on."
    )
    parser.set_defaults(trainer_flags=[])
    parser.add_argument("--recipe", choices=["compact", "paper"], default="compact")
    parser.add_argument("--data", type=Path, required=True, help="a folder from `octobert prepare`")
    parser.add_argument("--output_dir", "--output", type=Path, required=True, metavar="MODEL")
    parser.add_argument("--cache_dir", type=Path, help="for the towers' outputs (default: $HF_HOME/octobert)")
    parser.add_argument("--overwrite", action="store_true", help="replace a finished or different run in the folder")
    parser.add_argument("--no_grounding", action="store_true", help='train without the alignment loss ("w/o G")')
    parser.add_argument("--random_text_encoder", action="store_true", help="paper: do not start from RoBERTa's weights")
    parser.add_argument("--no_augmentation", action="store_true", help="paper: no random resizing or cropping")
    parser.add_argument("--threads", type=int, help="CPU threads for each process (default: its share of the cores)")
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

    from modeling_octobert.training.arguments import set_threads
    from modeling_octobert.training.fresh_model import ModelSettings
    from modeling_octobert.training.pretraining import pretrain

    hide_weight_bars()
    set_threads(args.threads)
    settings = ModelSettings(args.recipe, config, args.image_size, args.random_text_encoder)
    if pretrain(
        args.data,
        args.output_dir,
        settings,
        args.trainer_flags,
        args.cache_dir,
        not args.no_augmentation,
        args.overwrite,
    ):
        if os.environ.get("RANK", "0") == "0":
            print(f"The model is in {args.output_dir}")
        return 0
    print("Stopped by a signal, after saving. The same command resumes.", file=sys.stderr)
    return STOPPED


if __name__ == "__main__":
    sys.exit(main(["pretrain", *sys.argv[1:]]))
