"""Measures OctoBERT beside its peer on an idle machine, and rewrites those sections of its page in docs/tables."""

import argparse
from importlib.metadata import version
from pathlib import Path

import torch

from modeling_octobert.checkpoints.budget import processor_name
from modeling_octobert.checkpoints.loading import best_device

from .accuracy import accuracy
from .answers import answers, start_up
from .back_ends import back_ends
from .growth import growth
from .measuring import Setting
from .paper import paper
from .stages import stages
from .training import training

PARTS = {
    "Answers": answers,
    "Back ends": back_ends,
    "Where the time goes": stages,
    "The cost of the fast path": accuracy,
    "Start-up": start_up,
    "Growth": growth,
    "The paper recipe": paper,
    "Training": training,
}
INSTRUCTIONS = torch.backends.cpu.get_cpu_capability()
PAGE = Path(__file__).parents[2] / f"docs/tables/speed-{INSTRUCTIONS.lower()}.md"
_PREFACE = (
    f"# Speed with {INSTRUCTIONS}\n\nFrom `python -m benchmarks.speed`, on the 8k subset. [Speed](../speed.md) "
    "explains the tables. Times with brackets are medians and quartiles. Under each section are its machine "
    "and release.\n"
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flickr30k", type=Path, required=True, help="the folder of Flickr30K Entities")
    parser.add_argument("--data", type=Path, required=True, help="that folder after `octobert prepare`")
    parser.add_argument("--work", type=Path, required=True, help="long parts resume from here; empty it to redo them")
    parser.add_argument("--coco", type=Path, help="a COCO folder, for the cost of the fast path there too")
    parser.add_argument(
        "--photos", type=int, help="take at most this many, for answers, back ends, stages and accuracy"
    )
    parser.add_argument("--only", nargs="+", choices=[part.__name__ for part in PARTS.values()])
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    setting = Setting(
        options.flickr30k.resolve(), options.data.resolve(), options.work.resolve(), options.coco, options.photos
    )

    machine = f"{processor_name(best_device())} ({INSTRUCTIONS}), threads: {torch.get_num_threads()}"
    machine += "".join(f"; {name} {version(name)}" for name in ("octobert", "torch", "transformers", "onnxruntime"))
    for title, part in PARTS.items():
        if not options.only or part.__name__ in options.only:
            print(section := f"{title}\n\n{part(setting)}\n\n<sub>{machine}</sub>\n", flush=True)
            _put(title, section)


def _put(title: str, section: str) -> None:
    kept = PAGE.read_text(encoding="utf-8").split("\n## ")[1:] if PAGE.exists() else []
    sections = {text.partition("\n")[0]: text for text in kept} | {title: section}
    PAGE.parent.mkdir(exist_ok=True)
    PAGE.write_text("\n## ".join([_PREFACE, *(sections[name] for name in PARTS if name in sections)]), encoding="utf-8")


if __name__ == "__main__":
    main()
