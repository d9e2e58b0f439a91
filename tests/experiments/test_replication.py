"""The arithmetic of benchmarks/replication, on results whose truth is known."""

import random

import numpy as np
import pytest
from scipy import stats

from benchmarks.replication import page
from benchmarks.replication.figures import Figure, verdict
from benchmarks.replication.runs import FINE_TUNED, GROUNDED, SEEDS
from modeling_octobert.evaluation.intervals import Estimate
from modeling_octobert.evaluation.results import write_results


def test_an_interval_holds_the_spread_of_seeds_and_of_photos():
    seeds = np.array([[1.0], [1.2], [1.7]])
    expected = stats.ttest_1samp(seeds[:, 0], 0).confidence_interval()
    assert Figure(seeds).estimate() == pytest.approx((1.3, *expected))
    both = Figure(seeds + np.concatenate([[0], np.linspace(-1, 1, 2001)])).estimate()
    assert both.high - 1.3 == pytest.approx(np.hypot(0.95, expected.high - 1.3))


@pytest.mark.parametrize(
    ("low", "high", "sign", "expected"),
    [
        (1, 3, 1, "replicates"),
        (1, 3, -1, "fails"),
        (-1, 3, 1, "undecided"),
        (-1, 1, 0, "replicates"),
        (1, 3, 0, "undecided"),
        (-4, -3, 0, "fails"),
    ],
)
def test_a_verdict_follows_the_interval(low, high, sign, expected):
    assert verdict(Estimate((low + high) / 2, low, high), sign, margin=2) == expected


def test_the_page_gets_what_was_run_and_says_what_was_not(tmp_path):
    for kind, iou, log_ppl in ((GROUNDED, 0.6, 2.0), (FINE_TUNED, 0.4, 1.0)):
        for seed in SEEDS:
            rng = random.Random(0)
            cases = [
                {"split": split, "photo_id": str(photo), "word": "dog", "rank": 1, "log_ppl": log_ppl + seed / 10}
                | {"boxes": [[0, 0, 1, 1], [0, 0, 2, 2]], "gold_boxes": [[0, 0, 2, 2]]}
                | dict.fromkeys(["iou_all", "iou_any"], iou + rng.uniform(-0.3, 0.3))
                for split in ("seen_test", "unseen_test")
                for photo in range(20)
            ]
            (folder := tmp_path / f"results/{kind}-{seed}").mkdir(parents=True)
            write_results(folder, {"system": {"name": kind}, "data": {"fingerprint": "toy"}}, cases)
    page.write_page(tmp_path / "page.md", tmp_path)
    lines = (tmp_path / "page.md").read_text().replace("\\", "").splitlines()

    def row(start):
        return next(line for line in lines if line.startswith(f"| {start}"))

    assert row("It helps to locate them").endswith("| 20.0 [20.0, 20.0] | replicates |")
    assert row("It helps to name them").endswith("| 2.10 against 1.10 | 1.00 [1.00, 1.00] | fails |")
    assert row("naive |").endswith("| 25.0 [25.0, 25.0] |")
    assert row("Unseen words are located").endswith("| not run |") and row("By binding").endswith("| not run |")
