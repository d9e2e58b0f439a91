"""Times learning one word from 8 photos against the taught model's `predict` on them, in turns, on an idle machine."""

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


def compare(
    title: str, options: argparse.Namespace, learn: Callable[[int], Any], predict: Callable[[int], Any]
) -> None:
    clock = time.process_time if options.cpu_time else time.perf_counter
    seconds: tuple[list[float], list[float]] = [], []
    for turn in range(options.repeats):
        for job, times in zip((learn, predict), seconds, strict=True):
            start = clock()
            job(turn)
            times.append(clock() - start)
    learned, asked = (f"{median(times):.2f} s [{min(times):.2f}, {max(times):.2f}]" for times in seconds)
    print(f"{title}: predict {asked}, learn {learned}, ratio {median(seconds[0]) / median(seconds[1]):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder from `octobert prepare`")
    parser.add_argument("--word", default="bird", help="a held-out word")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cpu_time", action="store_true", help="for a busy machine; leaves out the commands")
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

        if not options.cpu_time:
            compare(
                "Commands",
                options,
                lambda turn: command(
                    "learn", options.word, "--examples", f"{scratch}/examples.jsonl", "--output", f"{scratch}/{turn}"
                ),
                lambda turn: command(
                    "predict", "--input", f"{scratch}/questions.jsonl", "--model", f"{scratch}/{turn}"
                ),
            )

        loaded = pipeline("grounded-fill-mask")
        model, processor = loaded.model, loaded.processor
        learn_word(model, processor, options.word, examples[:1])  # loads DINOv2
        for title, others in (("first", 0), ("hundredth", 99)):
            for number in range(others):
                model.lexicon.add(model.lexicon.entry(options.word)._replace(word=f"copy{number}"), processor.tokenizer)
            # Each side gets a new pipeline's start: towers not yet in 16 or 8 bits, and no photo remembered.
            compare(
                f"Python, model loaded, the {title} word",
                options,
                lambda turn: learn_word(model, processor, options.word, examples),
                lambda turn: type(loaded)(model=model, processor=processor, device=model.device)(questions),
            )
        print(f"{processor_name(model.device)}, {loaded.predictor.backend.precision}")


if __name__ == "__main__":
    main()
