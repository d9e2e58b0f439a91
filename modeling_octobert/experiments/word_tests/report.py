"""Runs the chosen tests, and writes their table and every trial."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from dataset_builder.folders import new_folder
from dataset_builder.sheets import write_sheet

from ...checkpoints.budget import processor_name
from ...evaluation.intervals import Estimate, estimates, photo_weights
from ...evaluation.systems.sources import load_backend
from ...evaluation.table_formats import Table, markdown
from ...features.cached_backend import DEFAULT_CACHE
from ...model.predictor import Predictor
from ..cached_looks import cache_looks
from .things import Thing
from .trials import NAME_SHOTS, Tests, Trial

_COLUMNS = {"trials": "Trials", "hits": "Percent", "chance": "Chance"}
_PREFACE = (
    "{things} objects under made-up names, taught from {shots} of their photos with no captions, and tested on others; "
    "seed {seed}, in {precision} on {device}. In brackets are 95% intervals, from resampling the objects. "
    "For mutual exclusivity the percentage is how often the thing with no name is chosen."
)


def run_tests(
    things: Sequence[Thing],
    output: Path,
    source: str,
    tests: Collection[str],
    *,
    shots: int,
    rounds: int,
    scene_sizes: Sequence[int],
    alike: Sequence[str] = (),
    seed: int = 0,
    cache: Path | None = None,
    precision: str = "auto",
) -> str:
    """Returns the table, as Markdown."""
    chosen = [thing for thing in things if thing.folder in alike]
    if alike and (
        len(chosen) != len(set(alike)) or len(chosen) < 3 or min(len(t.photos) for t in chosen) <= NAME_SHOTS
    ):
        raise ValueError(f"--alike needs three of the subfolders or more, each with {NAME_SHOTS + 1} photos or more")
    with new_folder(output) as folder:
        cache_looks(backend := load_backend(source, precision, cache or DEFAULT_CACHE))
        runner = Tests(Predictor(backend), things, shots, rounds, seed)
        trials = list(_trials(runner, tests, scene_sizes, chosen))
        device = processor_name(backend.model.device)
        preface = _PREFACE.format(
            things=len(things), shots=shots, seed=seed, precision=backend.precision, device=device
        )
        table = markdown([summary(trials)], preface)
        (folder / "table.md").write_text(table, encoding="utf-8")
        words = {thing.folder: thing.word for thing in things}
        write_sheet(folder / "trials.csv", (trial._asdict() | {"word": words[trial.thing]} for trial in trials))
    return table


def _trials(runner: Tests, tests: Collection[str], sizes: Sequence[int], alike: Sequence[Thing]) -> Iterator[Trial]:
    if "naming" in tests:
        yield from runner.naming()
    yield from runner.one_name(alike)
    for size in sizes if "cross-situational" in tests else ():
        yield from runner.cross_situational(size)
    if "exclusivity" in tests:
        yield from runner.exclusivity()


def summary(trials: Iterable[Trial]) -> Table:
    by_test = defaultdict(list)
    for trial in trials:
        by_test[trial.test].append(trial)
    rows = [
        (test, {"trials": str(len(some)), "hits": _share(some), "chance": some[0].chance or ""})
        for test, some in by_test.items()
    ]
    return Table("Word learning", "", _COLUMNS, list(rows))


def _share(trials: Sequence[Trial]) -> Estimate:
    weights, things = photo_weights([{"photo_id": trial.thing} for trial in trials])
    hits = np.bincount(things, [trial.hit for trial in trials])
    return estimates({"hits": weights @ hits / (weights @ np.bincount(things))})["hits"]
