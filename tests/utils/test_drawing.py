from itertools import combinations

import numpy as np
import pytest
from PIL import Image, ImageColor, ImageDraw

from modeling_octobert.utils.drawing import COLOURS, draw
from modeling_octobert.utils.fonts import lettering

PHOTO = Image.new("RGB", (600, 400), "black")


def boxes(*corners):
    return [{"score": 1, "box": dict(zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True))}]


def colour_at(picture, index):
    return (np.asarray(picture) == ImageColor.getrgb(COLOURS[index])).all(axis=-1)


@pytest.fixture
def labels(monkeypatch):
    """Each text that is drawn, with its rectangle."""
    drawn, text = {}, ImageDraw.ImageDraw.text

    def note(pen, place, label, *, fill, **style):
        drawn[label] = pen.textbbox(place, label, **style)
        text(pen, place, label, fill=fill, **style)

    monkeypatch.setattr(ImageDraw.ImageDraw, "text", note)
    return drawn


@pytest.mark.parametrize("corners", [(170, 15, 412, 305), (0, 0, 600, 400), (590, 390, 600, 400), (5, 5, 6, 6)])
def test_labels_of_one_box_lie_apart_and_inside_the_picture(labels, corners):
    masks = [{"words": [{"word": "cup"}], "boxes": boxes(*corners)}] * 5
    draw(PHOTO, {"masks": masks, "phrases": [{"text": "a saucer " * 30, "boxes": boxes(*corners)}]})
    assert list(labels)[:5] == [f"mask {number}: cup" for number in range(1, 6)]
    assert all(0 <= x0 < x1 <= 600 and 0 <= y0 < y1 <= 400 for x0, y0, x1, y1 in labels.values())
    for a, b in combinations(labels.values(), 2):
        assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]


def test_boxes_that_coincide_all_show_and_the_first_is_exact():
    picture = draw(PHOTO, {"masks": [], "phrases": [{"text": "a", "boxes": boxes(100, 50, 400, 350)}] * 4})
    edges = [np.flatnonzero(colour_at(picture, index)[250]) for index in range(4)]
    assert [len(columns) for columns in edges] == [6] * 4
    assert (edges[0][0], edges[0][-1]) == (100, 399)


@pytest.mark.parametrize(("present", "absent"), [(None, False), (0.5, False), (0.49, True), (0.0, True)])
def test_what_is_probably_absent_is_dashed_and_says_so(labels, present, absent):
    phrases = [{"text": "a dog", "boxes": boxes(100, 50, 400, 350), "present": present}]
    picture = draw(PHOTO, {"masks": [], "phrases": [*phrases, {"text": "a hat", "boxes": [], "present": present}]})
    assert colour_at(picture, 0)[120:280, 100].all() != absent
    notes = [" (probably not in the photo)"] * 2 if absent else ["", " (no box)"]
    assert list(labels) == ["a dog" + notes[0], "a hat" + notes[1]]


def test_accents_cyrillic_and_chinese_have_letters_and_the_rest_its_code():
    letters = [lettering(letter, 20) for letter in "éèчж猫们"]
    assert "".join(letter.text for letter in letters) == "éèчж猫们"
    assert len({bytes(letter.font.getmask(letter.text)) for letter in letters}) == 6
    assert lettering("猫 \U000e1234", 20).text == "猫 \\U000e1234"
