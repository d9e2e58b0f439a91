"""Toy words whose scores are planted, and their analysis, for the tests of `octobert analyze`."""

import random
from functools import cache
from types import SimpleNamespace

import pandas as pd
import toys

from dataset_builder import prepare
from dataset_builder.gova_words import SEEN_WORDS
from hub_scripts.cli import main
from modeling_octobert.evaluation import System, evaluate_system

SEEN = [*SEEN_WORDS[:23], "gray"]
WORDS = [*SEEN, "kite", "true"]
_rng = random.Random(0)
RATINGS = {word: [round(_rng.uniform(1, 7), 2) for _ in range(3)] for word in WORDS}
WIDTHS = {word: _rng.randrange(8, 90) for word in WORDS} | {"ball": 7}
NUISANCE = "=1+1 <img src=x onerror=alert(1)> &amp;"


class Planted(System):
    """Familiar words are harder to name, and wide ones easier to locate."""

    name = "<b>Planted</b>"

    def __init__(self, keys=("log_ppl", "rank", "boxes")):
        self.keys = keys

    def answer(self, photo, cases):
        answers = [
            {
                "log_ppl": RATINGS[case.word][0] + random.Random(case.word).random(),
                "rank": 1 + (RATINGS[case.word][0] > 4),
                "boxes": [[0, 0, toys.WIDTH, 32]] if case.word != "ball" else [],
            }
            for case in cases
        ]
        return [{key: answer[key] for key in self.keys} for answer in answers]


@cache
def make_world(base, towers):
    """Each word has a caption in five test photos."""
    folder, rng = base / "planted", random.Random(1)
    for photo in range(14):
        words = rng.choices(WORDS, k=20) if photo < 4 else WORDS[photo % 2 :: 2]
        boxes = {n: [(0, 0, WIDTHS[word], 7 if word == "ball" else 32 + n % 3)] for n, word in enumerate(words, 1)}
        boxes |= {99: [(x, 40, x + 5, 50) for x in range(1 + 3 * (photo % 2))]}
        captions = [
            f"{NUISANCE} [/EN#{n}/other a {word}]" + " by [/EN#99/other it]" * rng.choice([n == 1, True])
            for n, word in enumerate(words, 1)
        ]
        toys.write_photo(folder / "source", photo, captions, boxes)
    for split, ids in {"train": range(4), "val": range(4, 8), "test": range(8, 14)}.items():
        (folder / f"source/{split}.txt").write_text("".join(f"{photo}\n" for photo in ids))
    prepare(folder / "source", folder / "data")
    evaluate_system(Planted(), folder / "data", folder / "results", ["seen_test", "wide_test"])
    rows = [f"{word.replace('gray', 'grey')},{f},{c},{i * (word != 'dog')}" for word, (f, c, i) in RATINGS.items()]
    (folder / "norms.csv").write_text("\n".join(["word,fam,conc,imag", *rows[1:], "Total,99,99,99"]))
    flags = ["--data", folder / "data", "--roberta", towers / "roberta", "--precision", "float32"]
    flags += ["--cache_dir", folder / "cache"]
    world = SimpleNamespace(flags=flags, norms=folder / "norms.csv")
    world.data, world.results, world.analysis = folder / "data", folder / "results", folder / "analysis"
    analyze(world.results, *flags, "--norms", world.norms, "--output", world.analysis)
    return world


def analyze(*arguments):
    assert main(["analyze", *map(str, arguments)]) == 0


def sheet(file):
    return pd.read_csv(file, converters={"word": str})
