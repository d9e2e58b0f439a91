"""The statistics, on synthetic words with planted effects and with none."""

import math
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from modeling_octobert.experiments.analysis.columns import OUTCOMES, PREDICTORS, SCENE
from modeling_octobert.experiments.analysis.findings import verdict
from modeling_octobert.experiments.analysis.plots import heat_map
from modeling_octobert.experiments.analysis.regression import is_clear, regress
from modeling_octobert.experiments.analysis.studies import Study


@pytest.fixture(autouse=True)
def quick_holm(monkeypatch):
    monkeypatch.setattr("gc.collect", lambda: 0)  # statsmodels calls it for each correction, and torch makes it slow


def noise(count, seed=0):
    values = np.random.default_rng(seed).normal(size=(count, len(PREDICTORS) + len(OUTCOMES)))
    return pd.DataFrame(values, columns=[*PREDICTORS, *OUTCOMES], index=[f"w{n}" for n in range(count)])


def fit(words, outcomes=OUTCOMES):
    return regress(words, list(PREDICTORS), list(outcomes))[:2]


def test_planted_effects_are_found_and_their_correlates_are_not():
    words = noise(2000, seed=1)
    words["imageability"] = 0.8 * words["concreteness"] + 0.6 * words["imageability"]
    words["log_ppl"] = 0.6 * words["concreteness"] + 0.8 * words["log_ppl"]
    words["iou_any"] = 5 - 0.08 * words["box_size"] + 0.06 * words["iou_any"]
    words["box_size"] = 1000 * words["box_size"] + 7  # units must not matter
    table, notes = fit(words)
    clear = {(row.outcome, row.predictor): row.beta for row in table.itertuples() if is_clear(row)}
    assert clear == pytest.approx({("log_ppl", "concreteness"): 0.6, ("iou_any", "box_size"): -0.8}, abs=0.1)
    assert (len(table), notes) == (24, [])
    correlate = table.set_index(["outcome", "predictor"]).loc["log_ppl", "imageability"]
    assert (correlate["r"], correlate["vif"]) == pytest.approx((0.48, 1 / 0.36), rel=0.2)


def test_noise_is_rejected_at_the_stated_rate():
    tables = [fit(noise(150, seed))[0] for seed in range(15)]
    for column in ("p", "p_robust"):
        assert 0.02 < (pd.concat(tables)[column] < 0.05).mean() < 0.09
    assert sum(any(map(is_clear, table.itertuples())) for table in tables) <= 2


def test_p_is_the_papers_likelihood_ratio():
    words = noise(30)
    table, notes = fit(words)

    def rss(outcome, names):
        return np.linalg.lstsq(words[names].assign(one=1), words[outcome])[1][0]

    for row in table.itertuples():
        others = [name for name in PREDICTORS if name != row.predictor]
        chi2 = 30 * math.log(rss(row.outcome, others) / rss(row.outcome, list(PREDICTORS)))
        assert row.p == pytest.approx(math.erfc(math.sqrt(chi2 / 2)))
        assert row.beta_low < row.beta < row.beta_high
    assert table["p_holm"].min() == pytest.approx(min(1, 24 * table["p"].min()))
    assert "30 words are few" in notes[0]


def test_a_word_that_was_never_located_leaves_one_fit_only():
    words = noise(90)
    words.loc["w3", "log_gppl_any"] = math.inf
    table, notes = fit(words)
    assert dict(zip(table["outcome"], table["words"], strict=True)) == {
        "log_gppl_any": 89,
        "log_ppl": 90,
        "iou_any": 90,
    }
    assert table.notna().all(axis=None)
    assert notes[0].endswith("lacks them: w3.")


@pytest.mark.parametrize(("bare", "naming"), [(10, (80, 8)), (60, (90, 5))])
def test_words_without_gold_boxes_cost_the_lesser_of_words_and_predictors(bare, naming):
    words = noise(90)
    words.loc[words.index[:bare], [*SCENE, "iou_any", "log_gppl_any"]] = math.nan
    table, notes, fitted = regress(words, list(PREDICTORS), list(OUTCOMES))
    sizes = {outcome: (rows["words"].max(), len(rows)) for outcome, rows in table.groupby("outcome")}
    assert sizes == {"log_ppl": naming, "iou_any": (90 - bare, 8), "log_gppl_any": (90 - bare, 8)}
    assert len(fitted) == naming[0] and table.notna().all(axis=None)
    assert any("no gold box, so the fit of log PPL" in note for note in notes)
    assert not any("infinite" in note for note in notes)


def test_red_is_harder_in_every_row_of_the_heat_map():
    words = noise(90).assign(fitted=True)
    for outcome in OUTCOMES:
        words[outcome] += 2 * words["box_size"]
    axes = heat_map(Study("seen_test", words, fit(words)[0], []), "$a_$").axes[0]
    red, _, blue, _ = axes.images[0].to_rgba(axes.images[0].get_array())[:, -1].T
    assert dict(zip((label.get_text() for label in axes.get_yticklabels()), red > blue, strict=True)) == {
        "log G-PPL Any\n+ is harder": True,
        "log PPL\n+ is harder": True,
        "IoU Any\n+ is easier": False,
    }


def test_what_cannot_be_fitted_is_named():
    with pytest.raises(ValueError, match="too few words: 17, and a fit of 8 predictors needs at least 18"):
        fit(noise(17))
    words = noise(90)
    with pytest.raises(ValueError, match="Concreteness and Imageability determine each other"):
        fit(words.assign(imageability=2 * words["concreteness"] + 1))
    table, notes = fit(words.assign(box_size=0.1, iou_any=0.0, log_gppl_any=math.inf))
    assert (set(table["outcome"]), len(table)) == ({"log_ppl"}, 7)
    assert {"Box size is the same for every word, so it is left out."} <= set(notes)
    assert {"IoU Any was not fitted: IoU Any is the same for every word."} <= set(notes)


@pytest.mark.parametrize(
    ("beta", "p_holm", "p_robust", "sign", "expected"),
    [
        (0.5, 0.01, 0.01, 1, "replicates"),
        (-0.5, 0.01, 0.01, -1, "replicates"),
        (0.5, 0.01, 0.01, -1, "contradicted"),
        (0.5, 0.01, 0.2, 1, "undecided"),
        (0.5, 0.2, 0.01, 1, "undecided"),
        (0.05, 1, 0.5, 0, "replicates"),
        (0.15, 1, 0.5, 0, "undecided"),
        (0.5, 0.01, 0.01, 0, "contradicted"),
    ],
)
def test_verdicts(beta, p_holm, p_robust, sign, expected):
    row = SimpleNamespace(beta=beta, beta_low=beta - 0.1, beta_high=beta + 0.1, p_holm=p_holm, p_robust=p_robust)
    assert verdict(row, sign) == expected
