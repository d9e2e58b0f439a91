"""Reading norms as they are distributed, and as spreadsheets save them. The ratings here are made up."""

import csv
import io
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dataset_builder.gova_words import SEEN_WORDS
from modeling_octobert.experiments.analysis.norms import read_norms

PLAIN = "word,familiarity,concreteness,imageability\ndog,6.5,6.25,6\ntrue,5,2,3\nnone,4,3,2\n"
GLASGOW = (
    "Words,Length,AROU,,,CNC,,,IMAG,,,FAM,,\r\n,,M,SD,N,M,SD,N,M,SD,N,M,SD,N\r\n"
    "dog (follow),3,1,1,30,1,1,30,1,1,30,1,1,30\r\ndog,3,9,1,30,6.250,1,30,6,1,30,6.500,1,30\r\n"
    "TRUE,4,9,1,30,2,1,30,3,1,30,5,1,30\r\nnone,4,9,1,30,3,1,30,2,1,30,4,1,30\r\n"
)


def read(tmp_path, content):
    (tmp_path / "norms.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_norms(tmp_path / "norms.csv")


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        GLASGOW,
        GLASGOW.replace(",", ";").replace(".", ","),
        "WORD,FAM,CONC,IMAG,MEANC\nDOG,6.5,0,0,1\nDOG,6.5,6.25,6,0\nTRUE,5,2,3,\nNONE,4,3,2,\n",
        "Word,CNC.SD,CNC.M,IMAG_M,Mean familiarity (1-7)\ndog,1,6.25,6,6.5\ntrue,1,2,3,5\nnone,1,3,2,4",
        "\ufeff" + PLAIN.upper().replace(",", "\t").replace("\n", "\r\n"),
        "Our ratings, 2024,,\n,,,\n" + PLAIN.replace("\n", ",\n\n").replace("6.25", '"6,25"').replace(",5", ", 5 "),
        PLAIN.encode("utf-16"),
        "Word,FAM,FAM,CNC,CNC,IMAG,IMAG\n,M,SD,M,SD,M,SD\ndog,6.5,1,6.25,1,6,1\ntrue,5,1,2,1,3,1\nnone,4,1,3,1,2,1",
    ],
)
def test_every_layout_gives_the_same_ratings(tmp_path, text):
    norms = read(tmp_path, text)
    assert [list(norms.ratings(word).values()) for word in ("dog", "true", "none")] == [
        [6.5, 6.25, 6],
        [5, 2, 3],
        [4, 3, 2],
    ]
    assert not norms.is_averaged("dog")


def test_what_stands_in_for_a_word_and_what_does_not(tmp_path):
    rows = "grey,1\ncolourful,2\nblond,3\nblonde,4\nfour,5\npan (pot),6\ncat,0\nhat,\nowl,NA\nfly,1\nFLY,2\nCafé,7"
    norms = read(tmp_path, f"word,fam\n{rows}")
    assert norms.scales == ["familiarity"]
    rated = {"gray": 1, "colorful": 2, "blond": 3, "blonde": 4, "fly": 1.5, "cafe": 7}
    assert {word: norms.ratings(word)["familiarity"] for word in rated} == rated
    assert all(math.isnan(norms.ratings(word)["familiarity"]) for word in ("for", "pan", "cat", "hat", "owl", "greys"))
    assert norms.is_averaged("fly")


@pytest.mark.parametrize(
    ("rows", "words", "summaries"),
    [
        ("dog,6\ncat,5\nTotal,11", {"dog": 6, "cat": 5}, ["'Total' on line 4"]),
        ("dog,6\n\nMean:,6\nSD,#DIV/0!\nSource: ours,", {"dog": 6}, ["'Mean:' on line 4", "'SD' on line 5"]),
        ("total,4\nmean,5\ndog,6\nTOTAL,15", {"total": 4, "mean": 5, "dog": 6}, ["'TOTAL' on line 5"]),
        ("dog,6\ncat,5\nfox,4\nSubtotal,15\nowl,3", {"dog": 6, "cat": 5, "fox": 4, "owl": 3}, ["'Subtotal' on line 5"]),
    ],
)
def test_summary_rows_are_no_words(tmp_path, rows, words, summaries):
    norms = read(tmp_path, f"word,fam\n{rows}")
    assert {word: norms.ratings(word)["familiarity"] for word in norms.entries} == words
    assert norms.summaries == summaries


@given(
    ratings=st.dictionaries(
        st.text("abz ,;\"'", max_size=4).map("x{}y".format),
        st.lists(st.integers(100, 700).map(lambda n: n / 100), min_size=3, max_size=3),
        min_size=1,
        max_size=5,
    ),
    order=st.permutations(range(5)),
    separator=st.sampled_from(",;\t|"),
    point=st.sampled_from(".,"),
    line_end=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    case=st.sampled_from([str, str.upper, str.title]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    above=st.sampled_from([[], [["Ratings, 2024"], []]]),
    below=st.sampled_from([[], [["Total", 9, 9, 9, 9]], [["", 1, 2, 3, 4], ["Average", 4, 4, 4, 4]]]),
)
def test_any_sheet_gives_back_its_ratings(
    tmp_path_factory, ratings, order, separator, point, line_end, case, encoding, above, below
):
    rows = [[word, *(str(value).replace(".", point) for value in values), "a; b"] for word, values in ratings.items()]
    table = [[row[column] for column in order] for row in (["word", "fam", "conc", "imag", "note"], *rows, *below)]
    csv.writer(text := io.StringIO(), delimiter=separator, lineterminator=line_end).writerows([*above, *table])
    norms = read(tmp_path_factory.mktemp("norms"), case(text.getvalue()).encode(encoding))
    assert {word: list(norms.ratings(word).values()) for word in norms.entries} == ratings


PIECES = """, ,, ; " \\ { } [ : word fam CNC M SD Total dog é \0 0 -1 -2 6.5 1e99 1e999 nan inf null ( \u0663""".split()


@settings(max_examples=200)
@given(
    start=st.sampled_from(["", "word,fam\n", PLAIN, GLASGOW, '{"word": "dog", "fam": 2}\n']),
    edits=st.lists(
        st.tuples(
            st.integers(0, 250),
            st.integers(0, 3),
            st.sampled_from([*PIECES, "\n", "\t", "\ndog,"]).map(str.encode) | st.binary(max_size=3),
        ),
        max_size=6,
    ),
)
def test_any_file_gives_ratings_or_a_short_error_that_names_it(tmp_path_factory, start, edits):
    content = bytearray(start.encode())
    for place, length, piece in edits:
        content[place : place + length] = piece
    folder = tmp_path_factory.mktemp("norms")
    try:
        norms = read(folder, bytes(content))
    except ValueError as error:
        [message] = str(error).splitlines()
        assert message.startswith(str(folder / "norms.csv")) and len(message) < len(str(folder)) + 250
    else:
        assert norms.scales and norms.entries
        for word, entry in norms.entries.items():
            assert word and entry and entry.keys() <= set(norms.scales)
            assert all(math.isfinite(value) for values in entry.values() for value in values)


def test_zero_is_a_rating_on_a_centred_scale(tmp_path):
    assert read(tmp_path, "word,fam\ndog,0\ncat,-1.2\nowl,-0.3").ratings("dog") == {"familiarity": 0}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no row with both a word and a rating"),
        ("dog,1,2,3", "no header that names the columns word"),
        ("word,length\ndog,3", "expected a header such as word,familiarity"),
        (PLAIN.split("\n")[0], "no row with both a word and a rating"),
        (PLAIN.replace("6.25", "high"), "line 2: concreteness must be a number or blank, got 'high'"),
        (PLAIN.replace("6.25", "inf"), "line 2: concreteness must be a number"),
        (PLAIN.replace("6.25", "6,25"), "line 2: has 5 cells"),
        (PLAIN.replace("true,5", "true,-99"), "line 3: a familiarity of -99 looks like a code"),
        (PLAIN.replace("concreteness", "FAM"), "2 columns for familiarity"),
        (PLAIN.replace("true", '"true'), "line 3: has a stray quote"),
        ((PLAIN + "кошка,1,2,3").encode("cp1251"), "line 5: not UTF-8"),
        (PLAIN.replace("6.25", "9" * 400), r"line 2: .* got '9{76}\.\.\.$"),
    ],
)
def test_a_bad_file_names_its_fault(tmp_path, content, message):
    with pytest.raises(ValueError, match=rf"norms\.csv.*{message}"):
        read(tmp_path, content)


@pytest.mark.parametrize(("name", "words", "seen"), [("glasgow_norms.csv", 5553, 52), ("mrc.csv", 4923, 47)])
def test_the_distributed_files(shared, name, words, seen):
    norms = read_norms(shared / "data/norms" / name)
    assert len(norms.entries) == words
    complete = {word for word, ratings in norms.entries.items() if len(ratings) == 3}
    assert len(complete & set(SEEN_WORDS)) == seen
    assert not norms.summaries
    assert {"true", "none", norms.entry_for("gray"), norms.entry_for("blond")} <= complete
