"""Any input gives valid records or an error that names its place."""

import csv
import json
import shutil

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from PIL import Image

from dataset_builder.annotations import read_annotations
from dataset_builder.flickr30k import read_photo
from dataset_builder.sheets import read_rows
from dataset_builder.word_lists import read_words

PHRASE = {"text": "dog", "start": 2, "end": 5, "boxes": [[1, 2, 30, 40]]}
ROW = {"image": "a.png", "text": "A dog.", "split": "test", "width": 80, "height": 40, "phrases": [PHRASE, "A"]}
FLAT = {"file": "a.png", "caption": "A dog.", "phrase": "dog", "box": "1 2 30 40", "label": "dog"}
COCO = {  # its keys are MDETR's too
    "images": [{"id": 1, "file_name": "a.png", "caption": "A dog.", "width": 80, "height": 40}],
    "categories": [{"id": 1, "name": "dog"}],
    "annotations": [
        {"image_id": 1, "category_id": 1, "bbox": [1, 2, 30, 30], "tokens_positive": [[2, 5]], "caption": "A dog."}
    ],
}

odd = st.sampled_from(
    ["", " ", "\0", "\ud800", "~x", "..", "/", "[", "[]", "a.png", "dog", "x" * 5000, 10**400, 0.5, -1]
)
values = st.recursive(
    odd | st.none() | st.booleans() | st.integers(-9, 99) | st.floats() | st.text(max_size=6),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(list(PHRASE)), inner, max_size=3),
    max_leaves=5,
)


@st.composite
def changed(draw, value):
    """With one part, at any depth, replaced or removed."""
    if not isinstance(value, list | dict) or not draw(st.integers(0, 7)):
        return draw(values)
    copy = value.copy()
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    if draw(st.integers(0, 7)):
        copy[key] = draw(changed(value[key]))
    else:
        del copy[key]
    return copy


@st.composite
def damaged(draw, content):
    """With some bytes in the place of others."""
    start = draw(st.integers(0, len(content)))
    put = draw(
        st.binary(max_size=4) | st.sampled_from([b'"', b",", b"\t", b"\n", b"\r", b"[", b"{", b"\xff\xfe", b"9"])
    )
    return content[:start] + put + content[start + draw(st.sampled_from([0, 1, 5, len(content)])) :]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("any")
    for name in ("val", "annotations"):
        (folder / name).mkdir()
    for name in ("a.png", "val/a.png"):
        Image.new("L", (80, 40)).save(folder / name)
    return folder


def attempt(read, place):
    try:
        return read()
    except (ValueError, OSError) as error:
        assert all(str(place) in line and len(line) < 800 for line in str(error).split("\n")), error
        return None


def assert_valid(photo):
    for caption in photo.captions:
        assert caption.text.strip().encode()
        for phrase in caption.phrases:
            assert 0 <= phrase.start < phrase.end <= len(caption.text)
            assert all(0 <= x0 < x1 <= photo.width and 0 <= y0 < y1 <= photo.height for x0, y0, x1, y1 in phrase.boxes)


def check(source, place=None):
    for photos in (attempt(lambda: read_annotations({None: source}), place or source) or {}).values():
        for photo in photos:
            assert_valid(photo)


@given(st.lists(changed(ROW) | changed(FLAT), min_size=1, max_size=4))
def test_rows(folder, rows):
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    check(folder / "rows.jsonl")


@given(damaged(b'image,text,phrase,xmin,ymin,xmax,ymax\na.png,"A dog.",dog,1,2,30,40\n'))
def test_sheets(folder, content):
    (folder / "rows.csv").write_bytes(content)
    check(folder / "rows.csv")


@given(changed(COCO).map(lambda content: json.dumps(content).encode()) | damaged(json.dumps(COCO).encode()))
def test_mdetr(folder, content):
    (folder / "mdetr.json").write_bytes(content)
    check(folder / "mdetr.json")


@given(changed(COCO), st.sampled_from(["instances", "captions"]))
def test_coco(folder, content, which):
    for kind in ("instances", "captions"):
        (folder / f"annotations/{kind}_val.json").write_text(json.dumps(content if kind == which else COCO))
    check(folder)


@given(st.data(), st.sampled_from(["Sentences/100.txt", "Annotations/100.xml"]))
def test_flickr(flickr, folder, data, name):
    for file in ("Sentences/100.txt", "Annotations/100.xml"):
        (folder / "flickr" / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(flickr / file, folder / "flickr" / file)
    (folder / "flickr" / name).write_bytes(data.draw(damaged((flickr / name).read_bytes())))
    if photo := attempt(lambda: read_photo(folder / "flickr", "100"), folder / "flickr" / name):
        assert_valid(photo)


@given(st.data())
def test_photos(folder, data):
    (folder / "b.png").write_bytes(data.draw(damaged((folder / "a.png").read_bytes())))
    (folder / "photo.csv").write_text("image,text\nb.png,A dog.")
    check(folder / "photo.csv", folder / "b.png")


@given(damaged(b"word\ndog\nball # mine\n"))
def test_word_lists(folder, content):
    (folder / "words.txt").write_bytes(content)
    assert all(word.isalnum() for word in attempt(lambda: read_words(folder / "words.txt"), "words.txt") or [])


@given(
    st.lists(st.text(st.sampled_from('ab é猫,;|\t"\n'), max_size=8), max_size=4),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_what_a_spreadsheet_writes_is_read_back(folder, cells, separator, encoding):
    assume(separator != "\t" or not any("\t" in cell and "\n" in cell for cell in cells))  # that is two rows of TSV
    with (folder / "back.csv").open("w", encoding=encoding, newline="") as stream:
        csv.writer(stream, delimiter=separator).writerows([["image", "text"], *(["a.png", cell] for cell in cells)])
    assert [row.fields().get("text", "") for row in read_rows(folder / "back.csv")] == [cell.strip() for cell in cells]
