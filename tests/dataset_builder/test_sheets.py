import csv
import math

import openpyxl
import pytest

from dataset_builder.cells import cell_list
from dataset_builder.limits import MAX_TEXT_BYTES
from dataset_builder.sheets import read_rows, write_sheet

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
        f"image,text\r\na.jpg,{QUOTED}\r\nb.jpg,Two\r\n".encode("utf-16-le"),
        f"image,text\r\na.jpg,{QUOTED}\r\nb.jpg,Two\r\n".encode("cp1252"),
        f'"image"\t"text"\n"1"\t"a.jpg"\t{QUOTED}\n"2"\t"b.jpg"\t"Two"\n',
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
        ("x.jpg,кошка".encode("cp1251"), "not UTF-8"),
        ("x.jpg,café".encode("mac_roman"), "not UTF-8"),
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


@pytest.mark.parametrize(
    "cell",
    [
        "cat; fire truck |dog's",
        """["cat", "fire truck", "dog's"]""",
        """['cat', 'fire truck', "dog's"]""",
        """['cat' 'fire truck'\n "dog's"]""",
        """('cat', 'fire truck', "dog's")""",
        """c("cat", "fire truck", "dog's")""",
    ],
)
def test_a_cell_may_hold_a_list_of_json_python_numpy_or_r(cell):
    assert cell_list(cell) == ["cat", "fire truck", "dog's"]


def test_lists_of_lists_and_plain_brackets():
    assert cell_list("[['a' 'b']\n ['c']]") == [["a", "b"], ["c"]]
    assert cell_list("[[ 1.  20.5]\n [30 4]]") == [[1, 20.5], [30, 4]]
    assert cell_list("(2 dogs, asleep)") == ["(2 dogs, asleep)"]


def test_each_line_is_read_in_its_own_encoding(tmp_path):
    text = "A dog\u2019s café \u201cball\u201d\u2026"
    content = f"image,text\na.jpg,{text}\n".encode() + f"b.jpg,{text}\n".encode("cp1252")
    assert [row.fields()["text"] for row in rows(tmp_path, content)] == [text, text]


def test_quotes_of_different_rows_do_not_join_them(tmp_path):
    lines = ["image,text", 'a.jpg,"Stop says a sign', "", "b.jpg,A dog", 'c.jpg,A pizza of 12"']
    found = rows(tmp_path, "\n".join(lines).replace(",", "\t"), "rows.tsv")
    assert [row.fields()["text"] for row in found] == ['"Stop says a sign', "A dog", 'A pizza of 12"']
    first, *others = rows(tmp_path, "\n".join(lines))
    assert "stray quote" in first.fault
    assert [row.fields()["text"] for row in others] == ["A dog", 'A pizza of 12"']


def test_a_workbook_reads_as_its_csv(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About this study"])
    stimuli = book.create_sheet("stimuli")
    for cells in (["Title"], [], ["Item", "File", "Caption"], [7, *CLEAN[0].values(), "a note"], [8.5, "b.jpg", "Two"]):
        stimuli.append(cells)
    book.save(tmp_path / "rows.xlsx")
    first, second = read_rows(tmp_path / "rows.xlsx")
    assert [first.fields(), second.fields()] == CLEAN
    assert (first.cells["Item"], second.cells["Item"], first.cells["column 4"]) == ("7", "8.5", "a note")
    assert second.place.endswith("rows.xlsx, row 5")


@pytest.mark.parametrize(("name", "message"), [("a.xlsx", "cannot be read as a workbook"), ("a.xls", "save it as")])
def test_a_workbook_that_is_not_read_says_why(tmp_path, name, message):
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        rows(tmp_path, b"PK\x03\x04cut", name)


def test_a_csv_beyond_ascii_has_the_mark_that_excel_needs(tmp_path):
    write_sheet(tmp_path / "out.csv", [{"word": "café"}])
    assert (tmp_path / "out.csv").read_bytes() == "\ufeffword\r\ncafé\r\n".encode()
    write_sheet(tmp_path / "out.csv", [], header=["word"])
    assert (tmp_path / "out.csv").read_bytes() == b"word\r\n"


def test_written_text_stays_text_and_numbers_stay_numbers(tmp_path):
    write_sheet(
        tmp_path / "out.csv", [{"=a": "=1+1", "b": "-1.5", "c": math.inf}, {"=a": "x\r@y", "d": ["é"], "b": -2}]
    )
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as stream:
        assert list(csv.reader(stream)) == [
            ["'=a", "b", "c", "d"],
            ["'=1+1", "-1.5", "", ""],
            ["x\r@y", "-2", "", '["é"]'],
        ]
