"""Results that could mislead: training photos, another machine, cases without boxes, and damaged files."""

import errno
import json
import math
import os
import shutil
from pathlib import Path

import pytest

from dataset_builder.prepared import load_split
from grounded_perplexity.scores import case_values, summarize
from modeling_octobert.evaluation import Photo, System, evaluate_system, evaluating
from modeling_octobert.evaluation.cloze import ask_cases
from modeling_octobert.evaluation.intervals import intervals
from modeling_octobert.evaluation.results import read_results
from modeling_octobert.evaluation.systems.sources import load_model


class Steady(System):
    def __init__(self, calls=math.inf):
        self.calls = calls

    def answer(self, photo, cases):
        self.calls -= 1
        if self.calls < 0:
            raise KeyboardInterrupt
        return [{"log_ppl": len(case.word), "rank": 1, "boxes": [[0, 0, 10, 5]]} for case in cases]

    def locate(self, photo, phrases):
        return [{"boxes": [], "present": 0.4 if phrase.start else 0.6} for phrase in phrases]


def test_cases_without_boxes_count_for_words_alone():
    def row(word, boxes):
        caption = {
            "number": 1,
            "text": word,
            "phrases": [],
            "cases": [{"word": word, "start": 0, "end": 3, "boxes": boxes}],
        }
        return {"photo_id": word, "width": 10, "height": 10, "captions": [caption]}

    cases = [ask_cases(Steady(), Photo(b""), r)[0] for r in (row("dog", [[0, 0, 10, 10]]), row("horse", []))]
    scores = summarize(cases)
    expected = {"log_ppl": 4, "iou_all": 0.5, "log_gppl_all": 3 + math.log(2)}
    assert {key: scores[key] for key in expected} == pytest.approx(expected)
    assert (scores["cases"], scores["boxed_cases"]) == (2, 1) and "iou_all" not in scores["per_word"]["horse"]
    found = intervals(cases, case_values)
    assert (found["log_ppl"], found["log_gppl_all"]) == ((4, 3, 5), pytest.approx((3 + math.log(2),) * 3))


def test_true_phrases_that_are_called_absent_are_counted(data, tmp_path):
    share = evaluate_system(Steady(), data, tmp_path, ["phrases"])["scores"]["phrases"]["called_absent"]
    phrases = read_results(tmp_path).sets["phrases"]
    assert 0 < share == sum(phrase["start"] > 0 for phrase in phrases) / len(phrases) < 1


def test_training_photos_are_counted_and_named(octobert, towers, data, tmp_path):
    model, tested = (
        shutil.copytree(towers / "roberta", tmp_path / "model"),
        list(load_split(data, "unseen_test")["photo_id"]),
    )
    stage = {"name": "Elsewhere", "data": {"fingerprint": "other", "held_out": []}, "steps": 1, "batch_size": 1}
    stage |= {"learning_rate": 1, "trained_parameters": 1, "device_minutes": 1, "processor": "", "precision": ""}

    def evaluate(output, **budget):
        (model / "training.json").write_text(json.dumps({"format_version": 1, **stage, **budget}))
        return evaluate_system(load_model(str(model)), data, tmp_path / output, ["unseen_test"])

    assert evaluate("a")["trained_photos"] is None
    report = evaluate("b", photo_ids=["none of these", tested[0]], after=stage | {"photo_ids": [tested[1]]})
    assert report["trained_photos"] == {"unseen_test": sorted(tested[:2])} and "photo_ids" not in str(report["system"])
    assert octobert("table", tmp_path / "b", "--output", tmp_path / "t")[0] == 0
    assert "Training photos among those tested,Elsewhere,unseen_test,2," in (tmp_path / "t/results.csv").read_text()


@pytest.mark.parametrize("change", ["version", "processor_name", "precision", "photos"])
def test_a_run_is_not_resumed_under_other_conditions(data, tmp_path, monkeypatch, change):
    with pytest.raises(KeyboardInterrupt):
        evaluate_system(Steady(calls=2), data, tmp_path)
    system = Steady()
    if change == "precision":
        system.about = {"precision": "int8"}
    elif change != "photos":
        monkeypatch.setattr(evaluating, change, lambda _: "other")
    with pytest.raises(FileExistsError, match="differs in its"):
        evaluate_system(system, data, tmp_path, photos=5 if change == "photos" else None)


def test_a_cut_or_missing_file_is_named(data, tmp_path):
    evaluate_system(Steady(), data, tmp_path, ["seen_test", "phrases"])
    for file in map(tmp_path.joinpath, ("scores.json", "cases.jsonl", "phrases.jsonl")):
        whole = file.read_bytes()
        for content in (whole[: len(whole) // 2], b"", b"[]\n", b"{}\n", None):
            file.unlink() if content is None else file.write_bytes(content)
            with pytest.raises((ValueError, FileNotFoundError), match=file.name):
                read_results(tmp_path)
        file.write_bytes(whole)


@pytest.mark.parametrize("name", ["unfinished.jsonl", "cases.jsonl", "scores.json"])
def test_a_full_disk_is_named_and_the_run_goes_on_afterwards(data, tmp_path, monkeypatch, name):
    def full(file, mode="r", *args, opener=Path.open, **options):
        if file.name.endswith(name) and "r" not in mode:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return opener(file, mode, *args, **options)

    with monkeypatch.context() as patch, pytest.raises(OSError, match=f"{name}: cannot be written"):
        patch.setattr(Path, "open", full)
        evaluate_system(Steady(), data, tmp_path / "a")
    assert evaluate_system(Steady(), data, tmp_path / "a") == evaluate_system(Steady(), data, tmp_path / "b")
