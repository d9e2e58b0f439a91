"""`octobert analyze` and `octobert curves`, on toy words whose scores are planted."""

import json
import math
import os
import random
import re
import shutil
import sys
from collections import Counter
from types import SimpleNamespace

import pandas as pd
import pytest
import toys
from PIL import Image

from dataset_builder import prepare
from dataset_builder.gova_words import SEEN_WORDS, WORD
from dataset_builder.prepared import load_split
from hub_scripts.cli import main
from modeling_octobert.evaluation import System, evaluate_system
from modeling_octobert.evaluation.results import read_results
from modeling_octobert.evaluation.systems.masked_lm import MaskedLM
from modeling_octobert.evaluation.systems.sources import load_model
from modeling_octobert.experiments.analysis import report
from modeling_octobert.experiments.analysis.columns import OUTCOMES, PREDICTORS
from modeling_octobert.experiments.analysis.corpus import covered_share
from modeling_octobert.experiments.analysis.curves import acquisition_order
from modeling_octobert.experiments.analysis.language_model import text_log_ppl

SEEN = [*SEEN_WORDS[:23], "gray"]
WORDS = [*SEEN, "kite", "true"]
_rng = random.Random(0)
RATINGS = {word: [round(_rng.uniform(1, 7), 2) for _ in range(3)] for word in WORDS}
WIDTHS = {word: _rng.randrange(8, 90) for word in WORDS}
NUISANCE = "=1+1 <img src=x onerror=alert(1)> &amp;"


class Planted(System):
    """Familiar words are harder to name, and wide ones easier to locate."""

    name = "<b>Planted</b>"

    def answer(self, photo, cases):
        return [
            {
                "log_ppl": RATINGS[case.word][0] + random.Random(case.word).random(),
                "rank": 1 + (RATINGS[case.word][0] > 4),
                "boxes": [[0, 0, toys.WIDTH, 32]] if case.word != "ball" else [],
            }
            for case in cases
        ]


@pytest.fixture(scope="module")
def world(tmp_path_factory, towers):
    """Each word has a caption in five test photos."""
    folder, rng = tmp_path_factory.mktemp("world"), random.Random(1)
    for photo in range(14):
        words = rng.choices(WORDS, k=20) if photo < 4 else WORDS[photo % 2 :: 2]
        boxes = {n: [(0, 0, WIDTHS[word], 32 + n % 3)] for n, word in enumerate(words, 1)}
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
    (folder / "norms.csv").write_text("\n".join(["word,fam,conc,imag", *rows[1:]]))
    flags = ["--data", folder / "data", "--roberta", towers / "roberta", "--precision", "float32"]
    flags += ["--cache_dir", folder / "cache"]
    return SimpleNamespace(data=folder / "data", results=folder / "results", norms=folder / "norms.csv", flags=flags)


@pytest.fixture(scope="module")
def analysis(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("analysis")
    assert (
        main(list(map(str, ["analyze", world.results, *world.flags, "--norms", world.norms, "--output", folder]))) == 0
    )
    return folder


@pytest.fixture
def no_pictures(monkeypatch):
    for name in ("heat_map", "scatter_plots"):
        monkeypatch.setattr(report, name, lambda study: b"")


def sheet(file):
    return pd.read_csv(file, converters={"word": str})


@pytest.mark.parametrize(("prefix", "tested"), [("", SEEN), ("wide_", WORDS)])
def test_planted_effects_come_out(analysis, prefix, tested):
    words, table = sheet(analysis / f"{prefix}words.csv"), sheet(analysis / f"{prefix}regression.csv")
    assert set(words["word"]) == set(tested) - {"baby", "dog"}
    assert sheet(analysis / f"{prefix}left_out.csv").values.tolist() == [
        ["baby", "familiarity concreteness imageability"],
        ["dog", "imageability"],
    ]
    assert len(table) == 24
    assert {*table["outcome"], *table["predictor"]} == {*OUTCOMES, *PREDICTORS} <= set(words)
    assert words["word"][words["log_gppl_any"].isna()].tolist() == ["ball"]
    fits = table.set_index(["outcome", "predictor"])
    for planted in (("log_ppl", "familiarity"), ("iou_any", "box_size")):
        assert fits.loc[planted, "beta"] > 0.6 and fits.loc[planted, "p_holm"] < 0.01
    findings = (analysis / "findings.md").read_text()
    assert re.search(r"3\. Familiarity raises log PPL( \| [^|]* replicates){2} \|", findings)


def test_predictors_by_hand(world, analysis, towers, tmp_path):
    row = sheet(analysis / "words.csv").set_index("word").loc["gray"]
    assert [row["rated_as"], row["familiarity"], row["concreteness"], row["imageability"]] == ["grey", *RATINGS["gray"]]
    assert row["box_size"] == pytest.approx(WIDTHS["gray"] * 32 / (toys.WIDTH * toys.HEIGHT))
    assert row["cooccurring_objects"] == len({(WIDTHS[word], n % 3) for n, word in enumerate(WORDS[1::2])}) + 4
    cases = [case for case in read_results(world.results).sets["seen_test"] if case["word"] == "gray"]
    assert row["cooccurring_phrases"] == pytest.approx(1 + sum(case["text"].endswith("by it") for case in cases) / 5)
    texts = [caption["text"] for photo in load_split(world.data, "pretrain") for caption in photo["captions"]]
    counts = Counter(WORD.findall(" ".join(texts)))
    assert math.exp(-row["unigram_log_ppl"]) == pytest.approx((counts["gray"] + 1) / (counts.total() + len(counts) + 1))
    alone = evaluate_system(load_model(str(towers / "roberta"), "float32"), world.data, tmp_path, ["seen_test"])
    assert row["roberta_log_ppl"] == pytest.approx(
        alone["scores"]["seen_test"]["per_word"]["gray"]["log_ppl"], abs=1e-4
    )


def test_overlapping_boxes_cover_their_area_once():
    assert covered_share([[0, 0, 6, 5], [4, 0, 10, 5], [4, 1, 5, 2], [10, 8, 25, 10]], 20, 10) == pytest.approx(0.35)


def test_cached_perplexities_belong_to_their_model(towers, tmp_path, monkeypatch):
    cases = [{"text": "A <mask> ball.", "word": word} for word in ("red", "pizza", "red")]
    first = text_log_ppl(cases, str(towers / "roberta"), "float32", tmp_path)
    assert text_log_ppl(cases, str(towers / "bert"), "float32", tmp_path) != first
    with pytest.raises(ValueError, match="reads text alone"):
        text_log_ppl(cases, str(towers / "vilt"), "float32", tmp_path)
    monkeypatch.delattr(MaskedLM, "answer")
    assert text_log_ppl(cases, str(towers / "roberta"), "float32", tmp_path) == first


def test_the_gallery_sorts_cases_and_keeps_captions_text(analysis):
    cases = sheet(analysis / "gallery.csv")
    assert cases["text"].str.startswith(f"'{NUISANCE}").all()
    misnamed, missed = (cases[cases["kind"] == kind] for kind in ("Located but misnamed", "Named but not located"))
    assert misnamed["rank"].min() > 1 and misnamed["iou_any"].min() >= 0.5
    assert missed["rank"].max() == 1 and missed["iou_any"].max() < 0.5
    assert cases[cases["kind"] == "Worst"]["word"].iloc[0] == "ball"


def test_the_page_in_a_browser(analysis, tmp_path):
    webdriver = pytest.importorskip("selenium.webdriver")
    if not ((binary := shutil.which("chromium")) and (driver := shutil.which("chromedriver"))):
        pytest.skip("needs chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    for flag in [*flags.split(), "disable-sync", f"user-data-dir={tmp_path}/user", *["no-sandbox"] * (not os.getuid())]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        browser.get(shutil.copy(analysis / "report.html", tmp_path / "alone.html").as_uri())

        def read(selector, value="textContent"):
            return browser.execute_script(f"return [...document.querySelectorAll('{selector}')].map(e => e.{value})")

        assert read("h1") == ["<b>Planted</b>: word learning"]
        assert {caption[: len(NUISANCE)] for caption in read(".caption")} == {NUISANCE}
        assert [width > 0 for width in read("img", "naturalWidth")] == [True] * 4
        assert len(read("rect.gold")) == len(read("figure")) > len(read("rect.predicted")) > 0
        headings = read("#seen_test-words button")
        by_familiarity = sorted(SEEN[1:], key=lambda word: RATINGS[word][0])
        for heading, expected in (("Familiarity", by_familiarity), ("Familiarity", by_familiarity[::-1])):
            browser.find_elements("css selector", "#seen_test-words button")[headings.index(heading)].click()
            assert read("#seen_test-words td:first-child") == [*expected, "baby"]  # unrated
        browser.find_elements("css selector", "#seen_test-words button")[headings.index("log G-PPL")].click()
        assert read("#seen_test-words td:first-child")[-1] == "ball"  # infinite


def test_without_norms_and_boxes(octobert, world, tmp_path, no_pictures):
    system = Planted()
    system.answer = lambda photo, cases: [{"log_ppl": RATINGS[case.word][0], "rank": 2} for case in cases]
    evaluate_system(system, world.data, tmp_path / "results", ["seen_test"])
    status, printed, _ = octobert("analyze", tmp_path / "results", *world.flags, "--output", tmp_path / "out")
    assert status == 0 and "other five predictors" in printed and "no wide_test" in printed
    table = sheet(tmp_path / "out/regression.csv")
    assert (set(table["outcome"]), table["predictor"].tolist()) == ({"log_ppl"}, list(PREDICTORS)[3:])
    assert len(sheet(tmp_path / "out/words.csv")) == len(SEEN)


def test_refusals_leave_nothing(octobert, world, data, tmp_path, monkeypatch):
    (tmp_path / "few.csv").write_text("\n".join(world.norms.read_text().splitlines()[:6]))
    command = ("analyze", world.results, *world.flags, "--output", tmp_path / "out")
    assert "seen_test: too few words: 5, " in octobert(*command, "--norms", tmp_path / "few.csv")[2]
    assert "evaluated on other data" in octobert(*command, "--data", data)[2]
    monkeypatch.setitem(sys.modules, "statsmodels", None)
    assert "pip install statsmodels" in octobert(*command)[2]
    assert [file.name for file in tmp_path.iterdir()] == ["few.csv"]


def test_a_word_is_acquired_once_it_stays_right():
    shares = {"dips": [0.9, 0.4, 0.5, 0.6], "early": [0, 0.5, 1, 1], "lost": [1, 1, 1, 0.2]}
    rows = [(word, 10 * (n + 1), 9, share) for word in shares for n, share in enumerate(shares[word])]
    order = acquisition_order(pd.DataFrame(rows, columns=["word", "step", "cases", "hr_at_1"]))
    assert order.values.tolist() == [["early", 9, 20], ["dips", 9, 30], ["lost", 9, math.inf]]


def test_curves_score_each_checkpoint_once(octobert, pretrain_flags, data, tmp_path):
    run, output = tmp_path / "run", tmp_path / "curves"
    assert octobert("pretrain", *pretrain_flags("compact", run, "--save_steps", 2, "--save_total_limit", 0))[0] == 0
    (run / "checkpoint-6").mkdir()  # being written
    flags = ("--data", data, "--cache_dir", tmp_path / "cache", "--precision", "float32")
    assert octobert("evaluate", *flags, "--model", run / "checkpoint-2", "--output", tmp_path / "early")[0] == 0
    shutil.copytree(tmp_path / "early", output / "step-2")
    command = ("curves", run, *flags, "--output", output)
    assert "not an empty folder" in octobert(*command)[2]
    shutil.rmtree(output)

    assert octobert(*command)[0] == 0
    curves = sheet(output / "curves.csv").set_index(["step", "word"])
    expected = json.loads((tmp_path / "early/scores.json").read_text())["scores"]["seen_test"]["per_word"]
    assert curves.loc[2, "log_ppl"].to_dict() == pytest.approx({word: s["log_ppl"] for word, s in expected.items()})
    assert (curves.loc[2, "log_ppl"] != curves.loc[4, "log_ppl"]).all()
    assert set(sheet(output / "order.csv")["word"]) == set(expected)
    Image.open(output / "curves.png").verify()

    written = (output / "step-2/scores.json").stat().st_mtime_ns
    assert octobert(*command)[0] == 0 and (output / "step-2/scores.json").stat().st_mtime_ns == written
    assert "another test" in octobert(*command, "--split", "tune")[2]
    assert "no checkpoint at step 3; it has [2, 4]" in octobert(*command, "--steps", 3)[2]
    assert "needs two checkpoints" in octobert("curves", run / "checkpoint-2", *command[2:])[2]
    shutil.copy(run / "checkpoint-4/model.safetensors", run / "checkpoint-2")
    assert "other weights" in octobert(*command)[2]
