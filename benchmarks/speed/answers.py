"""The shipped models against the peer: one photo, one more caption, the whole seen test, and the first answer."""

import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

from transformers import pipeline

from modeling_octobert.evaluation.results import read_results

from .cases import spread_sample
from .measuring import OCTOBERT, Setting, cost, seconds, spread, table
from .models import SHIPPED, exported
from .peer import Peer

_PHOTOS = 30
_STARTS = 3


def answers(setting: Setting) -> str:
    warm_up, *sample = spread_sample(setting, _PHOTOS)
    peer, ours = Peer(), {name: pipeline("grounded-fill-mask", model=source) for name, source in SHIPPED.items()}
    for ask in (peer, *ours.values()):
        ask(warm_up[0])
    times = defaultdict(list)
    for first, *others in sample:
        times["The peer"].append(seconds(peer, first))
        for name, ask in ours.items():
            times[f"A new photo, `{name}`"].append(seconds(ask, first))
            times[f"A further caption, `{name}`"] += [seconds(ask, row) for row in others]
    case, precision = median(times["The peer"]), ours["compact"].predictor.backend.precision
    del peer, ours, ask

    with tempfile.TemporaryDirectory() as scratch:
        some = ["--photos", str(setting.photos)] if setting.photos else []
        test = cost(*OCTOBERT, "evaluate", "--data", setting.data, "--splits", "seen_test", "--output", scratch, *some)
        cases = read_results(scratch).sets["seen_test"]
    each, photos = test.seconds / len(cases), len({record["photo_id"] for record in cases})
    return (
        f"Default settings, which here mean {precision}. All rows but the last take turns on {len(sample)} photos of "
        f"the seen test, with the models loaded. The last is {len(cases):,} cases on {photos} photos, run once by "
        f"`evaluate`, with its start-up; it took {test.gigabytes:.2f} GB at most.\n\n"
    ) + table(
        ["", "Time for a case", "Times the peer's speed"],
        [
            *([name, spread(taken), f"{case / median(taken):.1f}"] for name, taken in times.items()),
            ["The seen test, `compact`", f"{1000 * each:.0f} ms", f"{case / each:.1f}"],
        ],
    )


def start_up(setting: Setting) -> str:
    row = spread_sample(setting, 1)[0][0]
    predict, export = [*OCTOBERT, "predict", row["image"], row["text"]], exported(setting, "compact")
    commands = {
        "The peer": [sys.executable, Path(__file__).with_name("peer.py"), row["image"], row["text"]],
        "`octobert predict`": predict,
        "with `compact` exported": [*predict, "--model", export],
        "with `compact` exported, in float32": [*predict, "--model", export, "--precision", "float32"],
        "with `naive` exported": [*predict, "--model", exported(setting, "naive")],
    }
    turns = [[cost(*command) for command in commands.values()] for _ in range(1 + _STARTS)][1:]
    times = [[one.seconds for one in costs] for costs in zip(*turns, strict=True)]
    peaks = [max(one.gigabytes for one in costs) for costs in zip(*turns, strict=True)]
    return (
        f"From a new process to its first answer and its end, {_STARTS} times each after one that fills the system's "
        "file cache.\n\n"
    ) + table(
        ["", "Time", "Times the peer's speed", "Peak memory"],
        [
            [name, spread(taken), f"{median(times[0]) / median(taken):.1f}", f"{peak:.2f} GB"]
            for name, taken, peak in zip(commands, times, peaks, strict=True)
        ],
    )
