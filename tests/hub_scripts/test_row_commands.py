"""Sheets and folders in, and tidy CSV out."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from hub_scripts.row_files import user_rows
from modeling_octobert import surprisal
from modeling_octobert.checkpoints.loading import load_checkpoint
from modeling_octobert.model.pipeline import GroundedFillMaskPipeline

ROW = {"image": "a.jpg", "text": "A <mask> near a hat, a <mask>.", "phrases": ["a hat"], "targets": ["dog", "car"]}


@pytest.fixture
def run(octobert, checkpoints, flickr, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(flickr / "images/100.jpg", "a.jpg")
    return lambda command, *rest: octobert(command, "--model", checkpoints["compact"], "--precision", "float32", *rest)


def sheet(file="out.csv"):
    with open(file, encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rows.csv", 'image,text,phrases,targets\na.jpg,"A <mask> near a hat, a <mask>.",a hat,dog; car\n'),
        (
            "rows.csv",
            "\ufeffStudy 1\r\nFile;Sentence;Phrase;Target\r\n;;;\r\n"
            ".\\a.jpg;A <mask> near a hat, a <mask>.;a hat;dog|car",
        ),
        ("rows.tsv", 'path\tcaption\tphrase\ttargets\na.jpg\tA <mask> near a hat, a <mask>.\ta hat\t["dog", "car"]\n'),
    ],
)
def test_a_sheet_is_answered_as_json_lines_is(run, pipe, name, content):
    Path(name).write_bytes(content.encode())
    status, out, _ = run("predict", "--input", name, "--json")
    assert (status, json.loads(out)) == (0, pipe(ROW))


def test_lists_are_split_in_sheets_only(tmp_path):
    (tmp_path / "rows.csv").write_text('image,candidates,phrases\na,"cat, fire truck; dog","a red, old hat"\nb,[cat\n')
    good, bad = user_rows(tmp_path / "rows.csv")
    assert good.fields() == {"image": "a", "candidates": ["cat", "fire truck", "dog"], "phrases": ["a red, old hat"]}
    assert "not a JSON list" in bad.fault
    (tmp_path / "rows.jsonl").write_text('{"image": "a", "phrases": "a hat; a dog"}')
    assert next(user_rows(tmp_path / "rows.jsonl")).fields()["phrases"] == "a hat; a dog"


def test_the_csv_keeps_the_users_columns_and_names_faulty_rows(run, pipe):
    lines = [
        "id,Word,image,text,phrases,targets",
        f'007,=1+1,a.jpg,"{ROW["text"]}",a hat,dog;car',
        "008,é,gone.jpg,A <mask>.,,",
    ]
    Path("rows.csv").write_text("\n".join(lines), encoding="utf-8")
    status, out, errors = run("predict", "--input", "rows.csv", "--output", "out.csv", "--top-k", 2)
    assert (status, out) == (1, "Answered 1 of 2 rows. The results are in out.csv\n")
    (first, second, phrase, faulty), result = sheet(), pipe(ROW)
    assert list(first)[:7] == [*lines[0].split(","), "mask"]
    assert [(line["id"], line["Word"]) for line in (phrase, faulty)] == [("007", "'=1+1"), ("008", "é")]
    for line, mask in zip((first, second), result["masks"], strict=True):
        assert [line["octobert_word"], line["word_2"]] == [word["word"] for word in mask["words"][:2]]
        assert (float(line["target_log_ppl"]), line["error"]) == (mask["target"]["log_ppl"], "")
    box = result["phrases"][0]["boxes"][0]["box"]
    assert (phrase["phrase_text"], phrase["mask"], {edge: int(phrase[edge]) for edge in box}) == ("a hat", "", box)
    assert faulty["error"] == "rows.csv, line 3: gone.jpg: no such photo" and faulty["error"] in errors


def test_a_folder_is_answered_photo_by_photo(run, pipe):
    Path("photos/cats").mkdir(parents=True)
    for name in ("b.JPG", "cats/a.jpg", "._b.JPG", "notes.txt"):
        shutil.copy("a.jpg", f"photos/{name}")
    Path("photos/cut.jpg").write_bytes(b"")
    status, out, _ = run("predict", "photos", "A <mask>.", "--target", "dog", "--json", "--output", "out.csv")
    expected = pipe({"image": "a.jpg", "text": "A <mask>.", "targets": ["dog"]})
    *good, bad = map(json.loads, out.splitlines())
    assert (status, good) == (1, [{"image": name} | expected for name in ("b.JPG", "cats/a.jpg")])
    assert bad["error"].count("cut.jpg") == 1
    assert [(line["image"], line["text"]) for line in sheet()][1] == ("cats/a.jpg", "A <mask>.")
    assert run("predict", "--input", "photos", "A <mask>.", "--target", "dog", "--json")[1] == out


def test_a_line_over_the_limit_spoils_only_its_own_row(run):
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, [ROW, ROW | {"text": "x" * 10**7}, ROW])))
    first, error, last = map(json.loads, run("predict", "--input", "rows.jsonl", "--json")[1].splitlines())
    assert first == last and first["masks"] and "line 2: is longer than the limit of 10 MB" in error["error"]


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("a.jpg,A <mask>.", [], "rows.csv: has no header"),
        ("image,text", [], "rows.csv: has no rows"),
        ("image,text\na.jpg,A dog.", [], "no row could be answered"),
        ("image,text\na.jpg,A <mask>.", ["--output", "rows.csv"], "would overwrite the rows"),
        ("image,text\na.jpg,A <mask>.", ["--output", "out.xlsx"], "must end in .csv"),
        ("image,text\na.jpg,A <mask>.", ["--target", "dog"], "takes the place of"),
        ("image,text\na.jpg,A <mask>.", ["--draw", "out.png"], "--draw takes one PHOTO"),
        ("image,text\na.jpg,A <mask>.", ["--image-size", "99"], "multiple of this model's patch"),
        ("image,text\na.jpg,A <mask>.", ["--image-size", "64000"], "from 32 to 2048"),
    ],
)
def test_a_bad_file_or_flag_writes_nothing(run, content, flags, message):
    Path("rows.csv").write_text(content)
    Path("out.csv").write_text("earlier")
    status, _, errors = run("predict", "--input", "rows.csv", "--output", "out.csv", *flags)
    assert status == 1 and message in errors
    assert sorted(file.name for file in Path().iterdir()) == ["a.jpg", "out.csv", "rows.csv"]
    assert (Path("out.csv").read_text(), Path("rows.csv").read_text()) == ("earlier", content)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize(("flag", "name"), [("--draw", "out.png"), ("--output", "out.csv")])
def test_a_full_disk_names_the_file(run, flag, name):
    Path(name).symlink_to("/dev/full")
    status, _, errors = run("predict", "a.jpg", "A <mask>.", flag, name)
    assert (status, errors.count("\n")) == (1, 1) and f"{name}: cannot be written (No space left" in errors


def test_the_image_size_reaches_the_processor(run, pipe, checkpoints):
    model, processor = load_checkpoint(checkpoints["compact"])
    processor.image_size, row = 128, {"image": "a.jpg", "text": "A <mask>."}
    larger = GroundedFillMaskPipeline(model=model, processor=processor, device="cpu", precision="float32")(row)
    assert json.loads(run("predict", *row.values(), "--image-size", 128, "--json")[1]) == larger != pipe(row)


def test_surprisal_prints_draws_and_saves_what_python_gives(run, pipe):
    result = surprisal(pipe, {"image": "a.jpg", "text": "A zebra hat."})
    assert json.loads(run("surprisal", "a.jpg", "--json", "A zebra hat.")[1]) == result
    status, out, _ = run("surprisal", "a.jpg", "A zebra hat.", "--draw", "out.png", "--output", "out.csv")
    zebra = result["words"][1]
    assert status == 0 and Image.open("out.png").width == 720
    assert out.splitlines()[2].split()[:3] == ["zebra", f"{zebra['surprisal']:.2f}", f"{zebra['text_surprisal']:.2f}"]
    assert [(line["word"], float(line["surprisal"])) for line in sheet()] == [
        (w["word"], w["surprisal"]) for w in result["words"]
    ]


def test_candidates_come_from_flags_or_a_column(run, pipe):
    text, candidates = "A <mask> near a <mask>.", [["dog", "fire truck"], ["hat", "car", "zebra"]]
    expected = pipe({"image": "a.jpg", "text": text, "candidates": candidates})
    assert [{word["word"] for word in mask["words"]} for mask in expected["masks"]] == list(map(set, candidates))
    flags = ["--candidates", *candidates[0], "--candidates", *candidates[1]]
    assert json.loads(run("predict", "a.jpg", text, *flags, "--json")[1]) == expected
    with open("rows.csv", "w", newline="") as stream:
        csv.writer(stream).writerows([["image", "text", "candidates"], ["a.jpg", text, json.dumps(candidates)]])
    assert json.loads(run("predict", "--input", "rows.csv", "--json")[1]) == expected
    for arguments in (["--candidates", "dog", "a.jpg", text], ["a.jpg", "--candidates", "dog", text]):
        assert "--candidates goes after" in run("predict", *arguments)[2]


@pytest.mark.parametrize("present", [0.12, 0.5, None])
def test_absence_and_a_targets_tokens_are_put_in_words(run, pipe, monkeypatch, present):
    monkeypatch.setattr("modeling_octobert.model.answers._present", lambda *_: present)
    arguments = "a.jpg", "A <mask> near a hat.", "--phrase", "a hat", "--target", "zebra"
    (mask, phrase), dropped = run("predict", *arguments)[1].split("phrase"), run("predict", *arguments, "--drop-absent")
    assert f", {len(pipe.tokenizer.tokenize(' zebra'))} tokens\n" in mask and "  box x" in phrase
    assert ("probably not in the photo (present 12%)" in phrase) == (present == 0.12)
    assert ("  box x" in dropped[1].split("phrase")[1]) == (present != 0.12)
