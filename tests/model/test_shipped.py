"""The shipped checkpoint, with the real towers, and the docs' examples as written."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image
from transformers import pipeline

from dataset_builder.gova_words import PAPER_UNSEEN_WORDS, SUBSET_UNSEEN_WORDS
from modeling_octobert import DEFAULT_CHECKPOINT
from modeling_octobert.learning.sightings import sight
from modeling_octobert.learning.word_examples import read_example
from modeling_octobert.training.general_words import read_entries

ROOT = Path(__file__).parents[2]
NUMBER = r"\d+(?:\.\d+)?"


@pytest.fixture(scope="module")
def shipped():
    return pipeline("grounded-fill-mask")


@pytest.fixture
def beside_examples(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


def test_it_is_small():
    assert sum(file.stat().st_size for file in Path(DEFAULT_CHECKPOINT).iterdir()) <= 50e6


def test_it_names_and_boxes_what_it_sees(shipped):
    row = {"image": ROOT / "examples/astronaut.jpg", "text": "A woman in an <mask> suit.", "phrases": ["A woman"]}
    result = shipped(row)
    assert result["masks"][0]["words"][0]["word"] == "orange"
    assert list(result["phrases"][0]["boxes"][0]["box"].values()) == pytest.approx([20, 15, 365, 512], abs=40)


def test_held_out_words_are_listed_only_as_general_words(shipped):
    words, general = shipped.model.open_vocabulary.word_list, len(read_entries())
    captions = [shipped.processor.encode(f"The {word}").input_ids for word in PAPER_UNSEEN_WORDS + SUBSET_UNSEEN_WORDS]
    rows = [int(words.find(torch.tensor([ids]))[0, -3]) for ids in captions]
    assert 0 < max(rows) <= general < len(words.things)


def test_the_cat_is_a_cat(shipped):
    row = {"image": ROOT / "examples/cat.jpg", "text": "A photo of a <mask>."}
    assert shipped(row)["masks"][0]["words"][0]["word"] == "cat"
    chosen = shipped(row | {"candidates": ["dog", "fire truck", "house cat"]})["masks"][0]["words"]
    assert chosen[-1]["word"] == "fire truck"


def test_masks_side_by_side_get_whole_words(shipped):
    masks = shipped({"image": ROOT / "examples/photographer.jpg", "text": "A <mask> <mask> holds a camera."})["masks"]
    assert not {"camer", "aman"} & {word["word"] for mask in masks for word in mask["words"]}
    assert "man" in [word["word"] for word in masks[1]["words"]]


@pytest.mark.parametrize("text", ["flag", "FLAG", "helmet.flag.elephant"])
def test_a_bare_name_finds_the_flag(shipped, text):
    (found,) = shipped({"image": ROOT / "examples/astronaut.jpg", "text": text, "phrases": ["flag"]})["phrases"]
    box = found["boxes"][0]["box"]
    assert found["present"] > 0.5 and box["xmax"] < 140 and box["ymax"] - box["ymin"] > 300


@pytest.mark.parametrize("order", [("astronaut", "photographer"), ("photographer", "astronaut")])
def test_two_photos_side_by_side(shipped, order):
    both = Image.new("RGB", (1024, 512))
    for side, name in enumerate(order):
        with Image.open(ROOT / f"examples/{name}.jpg") as photo:
            both.paste(photo.resize((512, 512)), (512 * side, 0))

    def ask(text):
        return shipped({"image": both, "text": text, "phrases": [text]})["phrases"][0]

    wanted = {"on the left": 0, "on the right": 1, "in a black coat": order.index("photographer")}
    for words, side in wanted.items():
        found = ask(f"the person {words}")
        box = found["boxes"][0]["box"]
        assert found["present"] > 0.5 and box["ymax"] - box["ymin"] > 350
        assert 512 * side - 30 <= box["xmin"] < box["xmax"] <= 512 * side + 542
    assert ask("an elephant")["present"] < 0.5


def test_the_readme_shows_the_real_output(octobert, beside_examples):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    command = re.search(r"octobert (predict .*)", readme)[1]
    shown = re.search(r"```text\n(.*?)```", readme, re.DOTALL)[1]
    status, out, _ = octobert(*shlex.split(command), "--precision", "float32")
    assert status == 0
    assert re.sub(NUMBER, "", out) == re.sub(NUMBER, "", shown)
    actual, wanted = ([float(number) for number in re.findall(NUMBER, text)] for text in (out, shown))
    assert actual == pytest.approx(wanted, rel=0.01, abs=0.11)  # processors round differently


@pytest.mark.parametrize(
    ("page", "printed"), [("predicting", "'word': 'cat'"), ("evaluation", "1.693"), ("learning", "[{'word': 'toma'")]
)
def test_the_docs_python_runs(beside_examples, capsys, page, printed):
    for code in re.findall(r"```python\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(encoding="utf-8"), re.DOTALL):
        exec(code, {})
    assert printed in capsys.readouterr().out


def test_a_photo_without_a_caption_is_like_the_nouns_for_its_referent(shipped):
    def likeliest(**row):
        example = read_example(shipped.processor, "toma", {"image": str(ROOT / "examples/astronaut.jpg"), **row})
        tokens = sight(shipped.predictor, "toma", example).likely_tokens[:20]
        return [shipped.processor.tokenizer.decode(token).strip() for token in tokens]

    assert "Someone" not in (unmarked := likeliest())
    assert likeliest(box=[0, 0, 105, 510])[0] == "flag" != unmarked[0]
