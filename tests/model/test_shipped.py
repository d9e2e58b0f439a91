"""The shipped checkpoint, with the real towers, and the docs' examples as written."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from transformers import pipeline

from dataset_builder.gova_words import PAPER_UNSEEN_WORDS, SUBSET_UNSEEN_WORDS, in_any_number
from modeling_octobert import DEFAULT_CHECKPOINT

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
    assert sum(file.stat().st_size for file in Path(DEFAULT_CHECKPOINT).iterdir()) <= 25e6


def test_it_names_and_boxes_what_it_sees(shipped):
    row = {"image": ROOT / "examples/astronaut.jpg", "text": "A woman in an <mask> suit.", "phrases": ["A woman"]}
    result = shipped(row)
    assert result["masks"][0]["words"][0]["word"] == "orange"
    assert list(result["phrases"][0]["boxes"][0]["box"].values()) == pytest.approx([20, 15, 365, 512], abs=40)


def test_its_hints_know_no_held_out_word(shipped):
    tokens = shipped.model.embeddings.concept_of_token.nonzero()[:, 0].tolist()
    words = {shipped.tokenizer.decode([token]).strip().lower() for token in tokens}
    assert "dog" in words
    assert not words & in_any_number(PAPER_UNSEEN_WORDS + SUBSET_UNSEEN_WORDS)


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
