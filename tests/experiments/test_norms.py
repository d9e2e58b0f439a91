"""Reading norms as they are distributed, and as spreadsheets save them. The ratings here are made up."""

import math

import pytest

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


def test_zero_is_a_rating_on_a_centred_scale(tmp_path):
    assert read(tmp_path, "word,fam\ndog,0\ncat,-1.2\nowl,-0.3").ratings("dog") == {"familiarity": 0}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no row names a word column"),
        ("dog,1,2,3", "no row names a word column"),
        (PLAIN.split("\n")[0], "no row with both a word and a rating"),
        (PLAIN.replace("6.25", "high"), "line 2: concreteness must be a number or blank, got 'high'"),
        (PLAIN.replace("6.25", "inf"), "line 2: concreteness must be a number"),
        (PLAIN.replace("6.25", "6,25"), "line 2: has more cells"),
        (PLAIN.replace("true,5", "true,-99"), "line 3: a familiarity of -99 looks like a code"),
        (PLAIN.replace("concreteness", "FAM"), "2 columns for familiarity"),
        (PLAIN.replace("true", '"true'), "never closed"),
        (PLAIN.encode("utf-16"), "save it as CSV UTF-8"),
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
    assert {"true", "none", norms.entry_for("gray"), norms.entry_for("blond")} <= complete
