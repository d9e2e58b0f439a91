import csv
import math

import pytest

from dataset_builder.limits import MAX_TEXT_BYTES
from dataset_builder.sheets import cell_list, read_rows, write_sheet

CLEAN = [{"image": "a.jpg", "text": 'A "red", café; <mask>.'}, {"image": "b.jpg", "text": "Two"}]
QUOTED = '"A ""red"", café; <mask>."'


def rows(tmp_path, content, name="rows.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_rows(tmp_path / name))


@pytest.mark.parametrize(
    "content",
    [
        f"image,text\na.jpg,{QUOTED}\nb.jpg,Two",
        f"\ufeffsep=;\r\nMy stimuli, 2nd try;;\r\n;;\r\nFile Name;CAPTION;\r\na.jpg;{QUOTED};\r\n;;\r\nb.jpg;Two;\r\n",
        f"Photo\tSentence\r\na.jpg\t{QUOTED}\r\nb.jpg\tTwo\r\n".encode("utf-16"),
        f",text, path\r0, {QUOTED}, a.jpg \r,text, path\r1, Two, b.jpg",
        'path\ttext\na.jpg\tA "red", café; <mask>.\nb.jpg\tTwo\n',
        '{"Photo": "a.jpg", "caption": "A \\"red\\", café; <mask>."},\n\n{"image": "b.jpg", "text": "Two", "file": 1}',
    ],
)
def test_rows_read_the_same_however_saved(tmp_path, content):
    assert [row.fields() for row in rows(tmp_path, content, "rows.txt")] == CLEAN


def test_a_row_keeps_its_line_and_the_users_columns(tmp_path):
    first, second = rows(tmp_path, 'Title\nItem,File,Note,Note,\n007,a.jpg,"two\nlines",x,\n\n8,b.jpg\n')
    assert (first.number, first.cells) == (3, {"Item": "007", "File": "a.jpg", "Note": "two\nlines", "Note 4": "x"})
    assert (second.place, second.known) == (f"{tmp_path / 'rows.csv'}, line 6", {"image": "b.jpg"})


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        (b'x.jpg,"never closed', "stray quote"),
        (b"x.jpg,red, shiny", "has 3 cells, and the header 2"),
        (b"x.jpg,caf\xe9", "not UTF-8"),
        pytest.param(b"x.jpg," + b"x" * 200_000, "past the limit", id="cell"),
        pytest.param(b"x" * (2 * MAX_TEXT_BYTES + 5), "limit of 10 MB", id="line"),
    ],
)
def test_a_faulty_row_spoils_no_other(tmp_path, line, fault):
    bad, *good = rows(tmp_path, b"image,text\n" + line + f"\na.jpg,{QUOTED}\nb.jpg,Two".encode())
    assert [(row.number, row.fields()) for row in good] == list(enumerate(CLEAN, 3))
    with pytest.raises(ValueError, match=fault):
        bad.fields()
    bad, good = rows(tmp_path, line + b'\n{"image": "a.jpg"}', "rows.jsonl")
    assert (bool(bad.fault), good.number, good.fields()) == (True, 2, {"image": "a.jpg"})


@pytest.mark.parametrize(
    ("content", "message"),
    [("a.jpg,A dog", r"rows.csv: has no header.*'a.jpg,A dog'"), ("file,path\na,b", "line 1: both 'file' and 'path'")],
)
def test_an_unclear_header_is_refused(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        rows(tmp_path, content)


def test_a_cell_may_hold_a_list():
    assert (
        cell_list("cat; fire truck |dog") == cell_list('["cat", "fire truck", "dog"]') == ["cat", "fire truck", "dog"]
    )


def test_written_text_stays_text_and_numbers_stay_numbers(tmp_path):
    write_sheet(
        tmp_path / "out.csv", [{"=a": "=1+1", "b": "-1.5", "c": math.inf}, {"=a": "x\r@y", "d": ["é"], "b": -2}]
    )
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as stream:
        assert list(csv.reader(stream)) == [
            ["'=a", "b", "c", "d"],
            ["'=1+1", "-1.5", "", ""],
            ["x\r@y", "-2", "", '["é"]'],
        ]
