"""Prints modeling_octobert/model/usual_look.py: DINOv2's mean states over some pre-training photos."""

import argparse
import random
import textwrap
from collections.abc import Iterable
from pathlib import Path

import torch

from dataset_builder.prepared import load_split
from modeling_octobert import DEFAULT_CHECKPOINT
from modeling_octobert.checkpoints.loading import load_checkpoint
from modeling_octobert.model.torch_backend import TorchBackend

PHOTOS = 128

_FILE = '''"""DINOv2-small's mean state of a photo, then of a patch, over {count} training photos of Flickr30K.

benchmarks/usual_look.py prints this file. Stored words are measured from it, so a change needs a new format.
"""

_VALUES = """
{values}
"""
USUAL_LOOK = tuple(map(float, _VALUES.split()))'''


def as_file(photos: Iterable[torch.Tensor]) -> str:
    states = torch.stack(list(photos)).float()
    values = torch.cat([states[:, 0].mean(dim=0), states[:, 1:].mean(dim=(0, 1))]).tolist()
    return _FILE.format(count=len(states), values=textwrap.fill(" ".join(f"{value:.2f}" for value in values), 120))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder from `octobert prepare`")
    rows = load_split(parser.parse_args().data, "pretrain") or []
    backend = TorchBackend(*load_checkpoint(DEFAULT_CHECKPOINT))
    files = (rows[index]["image"]["bytes"] for index in random.Random(0).sample(range(len(rows)), PHOTOS))
    print(as_file(backend.model.look_at(backend.pixels(file), "int8") for file in files))


if __name__ == "__main__":
    main()
