import copy
import os
import socket
from pathlib import Path
from unittest.mock import patch
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
from PIL import Image

from hub_scripts import demo
from modeling_octobert import learn_word, surprisal
from modeling_octobert.demo import visitor as visitors_module
from modeling_octobert.demo.asking import in_words, name_and_locate, surprisals
from modeling_octobert.demo.lessons import draw_sheet, pointed_at
from modeling_octobert.demo.visitor import KEPT_HOURS, Visitor, Visitors
from modeling_octobert.model.photos import load_photo

TEXT = "A red <mask>."


@pytest.fixture(autouse=True)
def environment():
    with patch.dict(os.environ):
        yield


@pytest.fixture
def photos(flickr):
    return [str(flickr / f"images/{number}.jpg") for number in (100, 101)]


def answer(visitor, photo, *typed):
    return name_and_locate(visitor.predictor, photo, *typed or [TEXT])[0]


def test_a_visitors_words_are_their_own(pipes, recipe, photos):
    pipe = pipes[recipe]
    teacher, other = Visitor(pipe.predictor), Visitor(pipe.predictor)
    before = answer(other, photos[0])
    teacher.teach(" toma ", photos[:1], "A red toma.\r\n\r\n")
    assert "toma" in answer(teacher, photos[0])
    teacher.teach("Toma", photos, "A red toma.")
    assert [row["image"] for row in teacher.latest.rows] == photos
    assert (teacher.words, other.words, pipe.model.config.learned_words) == (["toma"], [], [])
    assert teacher.backend.model.text_tower is pipe.model.text_tower
    assert answer(other, photos[0]) == before
    teacher.forget("TOMA")
    assert answer(teacher, photos[0]) == before and teacher.latest is None


def test_mistakes_in_teaching_get_plain_words(pipe, photos):
    visitor = Visitor(pipe.predictor)
    for lesson, message in [
        ((" ", photos), "^type the word first$"),
        (("blick", None), "at least one photo"),
        (("blick", None, "", photos), "at least one photo"),
        (("blick", photos, "", photos[1:]), r"101\.jpg: is both an example and a counter-example"),
        (("blick", photos, "A blick.\n" * 3), "3 captions for 2 photos"),
        (("blick", photos, "A blick.\nA dog."), r"^\S+101\.jpg: the caption 'A dog.' lacks the word"),
        (("blick", [f"{number}.jpg" for number in range(25)]), "25 photos for one word, and this page takes 24"),
    ]:
        with pytest.raises(ValueError, match=message):
            visitor.teach(*lesson)
    with pytest.raises(ValueError, match='"blick" is not among the taught words'):
        visitor.forget("blick")
    assert visitor.words == []


def test_a_click_on_the_sheet_is_that_place_in_the_upright_photo(tmp_path):
    rows, spot = [], (255, 0, 255)
    for index, size in enumerate([(90, 60), (1500, 1000), (300, 900)]):
        (photo := Image.new("RGB", size, "grey")).paste(spot, (size[0] - 30, 20, size[0] - 10, 40))
        (exif := Image.Exif())[0x0112] = 6
        photo.transpose(Image.Transpose.ROTATE_90).save(tmp_path / f"{index}.png", exif=exif)
        rows.append({"image": tmp_path / f"{index}.png"})
    box = {"xmin": 0, "ymin": 50, "xmax": 9, "ymax": 59}
    sheet = np.asarray(draw_sheet("toma", rows, [{"box": box, "counter": False}] * 3))
    clicked = set()
    for y, x in np.argwhere((sheet == spot).all(axis=2))[::4].tolist():
        (row,) = [row for row in pointed_at(rows, x, y) if "point" in row]
        assert load_photo(row["image"]).getpixel(row["point"]) == spot
        clicked.add(row["image"])
    assert len(clicked) == 3
    for beside in [(0, 0), (900, 900)]:
        with pytest.raises(ValueError, match="click inside one of the photos"):
            pointed_at(rows, *beside)


def test_a_corrected_word_is_as_if_taught_with_that_point(pipe, photos):
    visitor, reference = Visitor(pipe.predictor), copy.deepcopy(pipe.model)
    visitor.teach("toma", photos[:1], "A red toma.", photos[1:])
    first = visitor.latest
    visitor.correct(first, 60, 100)
    assert [sorted(row) for row in visitor.latest.rows] == [["image", "point", "text"], ["counter", "image"]]
    learn_word(reference, pipe.processor, "toma", visitor.latest.rows, precision="float32")
    learned, expected = (model.lexicon.entry("toma").record for model in (visitor.backend.model, reference))
    assert learned.keys() == expected.keys() and len(learned["counters"]) == 1
    assert all(learned[name].equal(expected[name]) for name in ("referents", "counters"))
    with pytest.raises(ValueError, match="out of date"):
        visitor.correct(first, 60, 100)


def test_words_last_for_the_stated_time_after_the_last_request(pipe, photos, monkeypatch):
    visitors, hours = Visitors(pipe.predictor), 0
    monkeypatch.setattr(visitors_module, "time", lambda: hours * 3600)
    monkeypatch.setattr(visitors_module, "MAX_TEACHERS", 1)
    (teacher := visitors.find("a")).teach("toma", photos[:1])
    for _ in range(2):
        visitors.keep("a", teacher)
        visitors.keep("onlooker", visitors.find("onlooker"))
        hours += KEPT_HOURS - 0.1
        assert visitors.find("a").words == ["toma"]
    hours += 0.2
    assert visitors.find("a").words == []
    visitors.keep("a", teacher)
    visitors.keep("b", teacher)
    assert (visitors.find("a").words, visitors.find("b").words) == ([], ["toma"])


def test_what_is_probably_absent_says_so():
    words = [{"word": "dog", "score": 0.25}, {"word": "cat", "score": 1e-5}]
    masks = [{"words": words, "presence": "absent"}, {"words": words[:1], "present": 0.5}]
    phrases = [{"text": "a", "boxes": [{}], "presence": "absent"}, {"text": "b", "boxes": [{}, {}], "present": None}]
    assert in_words({"masks": masks, "phrases": phrases}).splitlines() == [
        "Mask 1: dog 25.0%, cat under 0.1% (probably not in the photo)",
        "Mask 2: dog 25.0%",
        '"a": probably not in the photo',
        '"b": 2 boxes',
    ]


@pytest.mark.parametrize(
    ("text", "typed", "candidates"),
    [
        (TEXT, " dog ,cat;\r\nred ball,\n", [["dog", "cat", "red ball"]]),
        ("A <mask> <mask>.", "\ndog, cat\n\n", [None, ["dog", "cat"]]),
        ("A <mask> <mask>.", "red, blue", [["red", "blue"], None]),
    ],
)
def test_typed_candidates_go_to_their_mask(pipe, photos, text, typed, candidates):
    expected = in_words(pipe({"image": photos[0], "text": text, "candidates": candidates}))
    assert answer(pipe, photos[0], text, "", typed) == expected
    with pytest.raises(ValueError, match="for each <mask>; the caption has 0"):
        answer(pipe, photos[0], "A dog.", "a dog", typed)


def test_surprisals_are_the_librarys(pipes, recipe, photos):
    words = surprisal(pipes[recipe], {"image": photos[0], "text": "A red dog."})["words"]
    said = surprisals(pipes[recipe].predictor, photos[0], "A red dog.")[0]
    assert len(words) == 4 and all(f'"{word["word"]}" {word["surprisal"]:.1f}' in said for word in words)


def test_a_bad_or_taken_port_is_named(octobert, checkpoints):
    assert "--port must lie" in octobert("demo", "--port", 70000)[2]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        status, _, err = octobert("demo", "--model", checkpoints["compact"], "--port", port)
    assert status == 1 and f"cannot listen on 127.0.0.1, port {port}" in err


def test_it_listens_on_this_machine_alone_and_leaves_no_files(octobert, checkpoints, monkeypatch):
    def visit(address):
        listening = [c.laddr for c in psutil.Process().net_connections() if c.status == psutil.CONN_LISTEN]
        assert [ip for ip, port in listening if port == urlsplit(address).port] == ["127.0.0.1"]
        assert list(Path(os.environ["GRADIO_TEMP_DIR"]).rglob("cat.jpg"))

    monkeypatch.setenv("GRADIO_SERVER_NAME", "127.0.0.2")  # Gradio's own setting must not move the page
    monkeypatch.setattr(demo, "_wait", visit)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    status, _, err = octobert("demo", "--model", checkpoints["compact"], "--precision", "float32", "--port", port)
    assert status == 0, err
    assert not Path(os.environ["GRADIO_TEMP_DIR"]).exists()
