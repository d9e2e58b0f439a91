"""Times learning one word from 8 photos against `predict` on the same photos, in turns, on an idle machine."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

from transformers import pipeline

from modeling_octobert import learn_word
from modeling_octobert.checkpoints.budget import processor_name
from modeling_octobert.experiments.fewshot.cases import FewShotData


def compare(title: str, repeats: int, predict: Callable[[int], Any], learn: Callable[[int], Any]) -> None:
    seconds: tuple[list[float], list[float]] = [], []
    for turn in range(repeats):
        for job, times in zip((predict, learn), seconds, strict=True):
            start = time.perf_counter()
            job(turn)
            times.append(time.perf_counter() - start)
    asked, learned = (f"{median(times):.2f} s [{min(times):.2f}, {max(times):.2f}]" for times in seconds)
    print(f"{title}: predict {asked}, learn {learned}, ratio {median(seconds[1]) / median(seconds[0]):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder from `octobert prepare`")
    parser.add_argument("--word", default="bird", help="a held-out word")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        examples, questions = [], []
        for item in FewShotData(options.data, [options.word]).shots(options.word, 8, seed=0):
            (photo := Path(scratch, f"{item.photo_id}.jpg")).write_bytes(item.photo.file)
            text, (start, end) = item.caption["text"], item.span
            examples.append({"image": str(photo), "text": text})
            questions.append({"image": str(photo), "text": f"{text[:start]}<mask>{text[end:]}"})
        for name, rows in (("examples", examples), ("questions", questions)):
            Path(scratch, f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

        def command(*arguments: str) -> None:
            subprocess.run([sys.executable, "-m", "hub_scripts.cli", *arguments], check=True, capture_output=True)

        compare(
            "Commands",
            options.repeats,
            lambda turn: command("predict", "--input", f"{scratch}/questions.jsonl"),
            lambda turn: command(
                "learn", options.word, "--examples", f"{scratch}/examples.jsonl", "--output", f"{scratch}/{turn}"
            ),
        )

        loaded = pipeline("grounded-fill-mask")
        model, processor = loaded.model, loaded.processor
        # Each side gets a new pipeline's start: towers not yet in 16 bits, and no photo remembered.
        compare(
            "Python, model loaded",
            options.repeats,
            lambda turn: type(loaded)(model=model, processor=processor, device=model.device)(questions),
            lambda turn: learn_word(model, processor, options.word, examples),
        )
        print(f"{processor_name(model.device)}, {loaded.predictor.backend.precision}")


if __name__ == "__main__":
    main()
