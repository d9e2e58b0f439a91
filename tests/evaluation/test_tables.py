"""Intervals, comparisons and the three formats."""

import csv
import math

import numpy as np
import pytest
from scipy import stats

from grounded_perplexity.scores import case_values
from modeling_octobert.evaluation import System, evaluate_system
from modeling_octobert.evaluation.intervals import intervals, paired_differences
from modeling_octobert.evaluation.paper_figures import paper_rows
from modeling_octobert.evaluation.results import read_results
from modeling_octobert.evaluation.systems.controls import WholePhoto
from modeling_octobert.evaluation.tables import by_authors_rules

ODD_NAME = "=A|b <i>& 5%_"


def cases(log_ppls, each=1):
    return [
        {"photo_id": str(photo), "log_ppl": value, "rank": 1, "iou_all": 0.5, "iou_any": 0.0}
        for photo, value in enumerate(log_ppls)
        for _ in range(each)
    ]


def test_intervals_count_photos_and_agree_with_theory():
    values = np.random.default_rng(0).normal(5, 1, 300)
    found = intervals(cases(values), case_values)
    low, high = stats.norm.interval(0.95, values.mean(), stats.sem(values))
    assert found["log_ppl"] == pytest.approx((values.mean(), low, high), abs=0.012)
    assert found["log_gppl_all"] == pytest.approx([end + math.log(2) for end in found["log_ppl"]])
    assert found["log_gppl_any"] == (math.inf,) * 3
    assert intervals(cases(values, each=9), case_values)["log_ppl"] == pytest.approx(found["log_ppl"])


def test_pairing_finds_a_small_steady_difference_in_any_order():
    values = np.random.default_rng(0).normal(5, 1, 50)
    difference = paired_differences(cases(values + 0.01), cases(values)[::-1], case_values)
    assert difference["log_ppl"] == pytest.approx((0.01, 0.01, 0.01))


def test_the_authors_any_averages_over_predicted_boxes():
    case = cases([1.0])[0] | {"iou_any": 1.0, "gold_boxes": [[0, 0, 2, 2]], "boxes": [[0, 0, 2, 2], [0, 0, 2, 8]]}
    values = by_authors_rules(case | {"authors": {"log_ppl": 3.0, "hit": False}})
    assert [values[key] for key in ("iou_any", "iou_all", "log_ppl", "hr_at_1")] == [0.625, 0.5, 3.0, 0]


@pytest.mark.parametrize("test", ["seen_test", "unseen_test"])
def test_the_papers_figures_fit_their_formula(test):
    for row in (row for row in paper_rows(test).values() if "log_gppl_all" in row):
        assert row["log_gppl_all"] == pytest.approx(row["log_ppl"] - math.log(row["iou_all"]), abs=0.015)


class HalfRight(WholePhoto):
    name = ODD_NAME

    def answer(self, photo, cases):
        rank = 1 + len(photo.file) % 2
        return [{"log_ppl": rank, "rank": rank, "boxes": [[0, 0, 48, 64 / rank]]}] * len(cases)


class Namer(System):
    def answer(self, photo, cases):
        return [{"log_ppl": 3, "rank": 3}] * len(cases)


@pytest.fixture(scope="module")
def folders(data, tmp_path_factory):
    folder, tests = tmp_path_factory.mktemp("results"), ["seen_test", "unseen_test", "seen_shuffled", "phrases"]
    evaluate_system(HalfRight(), data, folder / "a", tests)
    evaluate_system(WholePhoto(), data, folder / "b", tests[:2] + tests[3:])
    evaluate_system(Namer(), data, folder / "c")
    return [folder / name for name in "abc"]


def test_the_table_holds_the_saved_scores(octobert, folders, tmp_path):
    assert octobert("table", *folders, "--against", folders[2], "--against", folders[1], "--output", tmp_path)[0] == 0
    with (tmp_path / "results.csv").open() as file:
        figures = {(row["table"], row["row"], row["score"]): row["value"] for row in csv.DictReader(file)}
    first, control = read_results(folders[0]), read_results(folders[1])
    scores, name = first.report["scores"], f"'{ODD_NAME}"
    wrong = [
        b["iou_all"]
        for a, b in zip(first.sets["unseen_test"], control.sets["unseen_test"], strict=True)
        if a["rank"] > 1
    ]
    assert 0 < len(wrong) < len(first.sets["unseen_test"])
    expected = {
        ("Seen words", name, "log_gppl_all"): scores["seen_test"]["log_gppl_all"],
        ("Seen words", "W2W (paper)", "iou_all"): 0.588,
        ("Phrase grounding", name, "recall_at_1_any_box"): scores["phrases"]["recall_at_1_any_box"],
        (f"{name} minus unnamed", "Seen words", "log_ppl"): scores["seen_test"]["log_ppl"] - 3,
        (f"{name} minus Whole photo", "Phrase grounding", "recall_at_1_any_box"): 0,
        ("Word-agnostic grounding", "Whole photo", "iou_all"): np.mean(wrong),
        ("Does the photo matter?", f"{name}, seen words", "log_ppl_other"): scores["seen_shuffled"]["log_ppl"],
    }
    assert {key: float(figures[key]) for key in expected} == pytest.approx(expected, abs=1e-5)
    assert ("Seen words", "unnamed", "iou_all") not in figures
    assert r"| =A\|b \<i\>\& 5%\_ |" in (tmp_path / "results.md").read_text()
    assert r"=A\textbar{}b \textless{}i\textgreater{}\& 5\%\_ &" in (tmp_path / "results.tex").read_text()


def test_results_that_cannot_stand_together_are_refused(octobert, folders, tmp_path):
    assert "two systems are named" in octobert("table", folders[0], folders[0], "--output", tmp_path / "t")[2]
    other = tmp_path / "other"
    other.mkdir()
    for file in folders[1].iterdir():
        (other / file.name).write_text(file.read_text().replace('"unseen_test": "', '"unseen_test": "0'))
    assert (
        "not asked the same cases in unseen_test" in octobert("table", folders[0], other, "--output", tmp_path / "t")[2]
    )
    assert not (tmp_path / "t").exists()
