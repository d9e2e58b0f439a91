"""What commit 796159a stored opens whole, and what it answered stays."""

import json
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from datasets import load_dataset
from torch.utils._pytree import tree_map_only
from transformers import pipeline

from modeling_octobert import learn_word

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
EXACT = ("--precision", "float32")


@pytest.fixture
def stored(tmp_path, monkeypatch):
    with tarfile.open(HERE / "version-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)  # the thin checkpoints name their towers from here
    return tmp_path


def as_then(now, then):
    """Without the keys that later releases added."""
    if isinstance(then, dict):
        return {key: as_then(now[key], value) for key, value in then.items()}
    return [as_then(*pair) for pair in zip(now, then, strict=True)] if isinstance(then, list) else now


def assert_same(now, then):
    def near(number):  # another processor's rounding moves a rank of billions by thousands
        return pytest.approx(number, rel=2e-3, abs=1e-5) if isinstance(number, float) or number > 10**6 else number

    assert as_then(now, then) == tree_map_only((float, int), near, then)


def read(file):
    return json.loads(Path(file).read_text(encoding="utf-8"))


@pytest.mark.parametrize("model", ["compact", "paper", "taught"])
def test_a_checkpoint_keeps_its_answers_also_when_saved_again(stored, model):
    pipeline("grounded-fill-mask", model=model).save_pretrained("again")
    for folder in (model, "again"):
        ask = pipeline("grounded-fill-mask", model=folder, precision="float32", device="cpu")
        for pinned in read("answers.json")[model]:
            assert_same(ask(pinned["row"]), pinned["result"])


def test_its_shipped_model_keeps_its_answers(tmp_path, monkeypatch):
    command = ["git", "-C", ROOT, "archive", "--output", tmp_path / "old.tar", "796159a:modeling_octobert/pretrained"]
    if not shutil.which("git") or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("needs the git history, which holds the released weights")
    with tarfile.open(tmp_path / "old.tar") as archive:
        archive.extractall(tmp_path / "model", filter="data")
    monkeypatch.chdir(ROOT)
    ask = pipeline("grounded-fill-mask", model=str(tmp_path / "model"), precision="float32", device="cpu")
    for pinned in map(json.loads, (HERE / "shipped-answers.jsonl").read_text().splitlines()):
        assert_same(ask(pinned["row"]), pinned["result"])


def test_a_taught_checkpoint_learns_and_forgets_another_word(stored):
    ask = pipeline("grounded-fill-mask", model="taught", precision="float32", device="cpu")
    learn_word(ask.model, ask.processor, "blicket", [{"image": "photo.jpg"}], precision="float32")
    assert ask.model.config.learned_words == ["toma", "blicket"]
    ask.model.forget_word("blicket")
    for pinned in read("answers.json")["taught"]:
        assert_same(ask(pinned["row"]), pinned["result"])


def test_prepared_data_gives_the_stored_results_again(stored, octobert):
    assert (
        len(load_dataset("data")["pretrain"]) == read("data/octobert_data.json")["counts"]["gova"]["pretrain"]["photos"]
    )
    tests = ("--splits", "seen_test", "unseen_test", "phrases")
    assert octobert("evaluate", "--data", "data", "--model", "compact", "--output", "again", *tests, *EXACT)[0] == 0
    assert_same(read("again/scores.json")["scores"], read("results/scores.json")["scores"])
    assert octobert("table", "results", "--against", "again", "--output", "table")[0] == 0
    assert (
        f"{read('results/scores.json')['scores']['seen_test']['log_ppl']:.2f}" in Path("table/results.md").read_text()
    )


def test_an_unfinished_run_resumes(stored, octobert):
    shutil.rmtree("compact/checkpoint-20")
    Path("compact/config.json").unlink()
    status, _, errors = octobert(
        *("pretrain", "--data", "data", "--output_dir", "compact", "--cache_dir", "cache", "--image_size", 64),
        *("--model_config", json.dumps(read("compact/run.json")["config"]), "--max_steps", 20, "--threads", 1),
        *("--per_device_train_batch_size", 4, "--learning_rate", 3e-3, "--use_cpu", "--bf16", "false"),
    )
    assert status == 0, errors
    ask = pipeline("grounded-fill-mask", model="compact", precision="float32", device="cpu")
    pinned = read("answers.json")["compact"][0]
    found, wanted = (result["masks"][0]["target"]["log_ppl"] for result in (ask(pinned["row"]), pinned["result"]))
    assert found == pytest.approx(wanted, abs=0.01)


def test_fewshot_runs_and_curves_are_taken_up(stored, octobert):
    table, curves = Path("fewshot/table.md").read_text(), Path("curves/curves.csv").read_text()
    common = ("--data", "data", "--cache_dir", "cache", *EXACT)
    status, out, _ = octobert(
        *("fewshot", "--model", "compact", "--output", "fewshot", "--words", "pizza", "--shots", 0, "--names", "real"),
        *common,
    )
    assert status == 0
    assert table.splitlines()[-1].split("|", 2)[2] in out
    assert octobert("curves", "compact", "--output", "curves", *common)[0] == 0
    assert Path("curves/curves.csv").read_text() == curves
