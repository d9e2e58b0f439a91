"""The shipped model against the peer: one photo, one more caption, the whole seen test, and the first answer."""

import json
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from unittest.mock import patch

from transformers import pipeline

from .cases import rows_by_photo
from .measuring import AVX2_ONLY, OCTOBERT, Setting, cost, seconds, spread, table
from .peer import Peer

_PHOTOS = 30
_STARTS = 3


def avx2_only(setting: Setting) -> str:
    with patch.dict(os.environ, AVX2_ONLY), ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        measured = fresh.submit(answers, setting).result()
    return f"The same, with both sides held to AVX2 by {', '.join(f'`{name}`' for name in AVX2_ONLY)}. {measured}"


def answers(setting: Setting) -> str:
    photos = rows_by_photo(setting)
    sample = [rows for rows in photos if len(rows) > 1]
    warm_up, *sample = sample[:: max(1, len(sample) // _PHOTOS)][: _PHOTOS + 1]
    peer, ours = Peer(), pipeline("grounded-fill-mask")
    peer(warm_up[0]), ours(warm_up)
    theirs, new, further = [], [], []
    for first, *others in sample:
        theirs.append(seconds(peer, first))
        new.append(seconds(ours, first))
        further += [seconds(ours, row) for row in others]
    case, precision = median(theirs), ours.predictor.backend.precision
    del peer, ours

    rows = [row for rows in photos for row in rows]
    with tempfile.TemporaryDirectory() as scratch:
        test = cost(*OCTOBERT, "evaluate", "--data", setting.data, "--splits", "seen_test", "--output", scratch)
        Path(scratch, "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        listed = cost(*OCTOBERT, "predict", "--input", Path(scratch, "rows.jsonl"), "--json")
    whole = {"`evaluate`": test, "`predict --input`": listed}
    return (
        f"Default settings, which here mean {precision}. The first three rows take turns on {len(sample)} photos of "
        f"the seen test, with the models loaded. The whole test is {len(rows):,} cases on {len(photos)} photos, run "
        "once by each command, with its start-up.\n\n"
    ) + table(
        ["", "Time for a case", "Times the peer's speed", "Target", "Peak memory"],
        [
            ["The peer", spread(theirs), 1, "", ""],
            ["A new photo", spread(new), f"{case / median(new):.1f}", 4, ""],
            ["A further caption", spread(further), f"{case / median(further):.1f}", 20, ""],
            *(
                [
                    f"The whole test, by {name}",
                    f"{1000 * t / len(rows):.0f} ms",
                    f"{case * len(rows) / t:.1f}",
                    15,
                    f"{memory:.2f} GB",
                ]
                for name, (t, memory) in whole.items()
            ),
        ],
    )


def start_up(setting: Setting) -> str:
    row = rows_by_photo(setting)[0][0]
    commands = {
        "`octobert --help`": [*OCTOBERT, "--help"],
        "`octobert predict`": [*OCTOBERT, "predict", row["image"], row["text"]],
        "The peer": [sys.executable, Path(__file__).with_name("peer.py"), row["image"], row["text"]],
        "Importing transformers' pipelines alone": [sys.executable, "-c", "from transformers import pipeline"],
    }
    turns = [[cost(*command) for command in commands.values()] for _ in range(1 + _STARTS)][1:]
    return f"From a new process to its first answer, {_STARTS} times each, with the weights on disk.\n\n" + table(
        ["", "Time", "Peak memory"],
        [
            [name, spread([one.seconds for one in costs]), f"{max(one.gigabytes for one in costs):.2f} GB"]
            for name, costs in zip(commands, zip(*turns, strict=True), strict=True)
        ],
    )
