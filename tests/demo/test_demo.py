import os
import shutil
import socket
from pathlib import Path
from unittest.mock import patch
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest
from browser import chromium

from hub_scripts import demo
from modeling_octobert.demo.visitor import Visitor

TEXT = "A red <mask>."
MARKUP = "<b id=injected>x</b>"


@pytest.fixture(autouse=True)
def environment():
    with patch.dict(os.environ):
        yield


@pytest.fixture
def photos(flickr):
    return [str(flickr / f"images/{number}.jpg") for number in (100, 101)]


def test_a_visitors_words_are_their_own(pipes, recipe, photos):
    pipe = pipes[recipe]
    teacher, other = Visitor(pipe.predictor), Visitor(pipe.predictor)
    before = other.ask(photos[0], TEXT, "")[1]
    assert len(teacher.teach(" toma ", photos, "A red toma.\r\n\r\n")) == 2
    assert (teacher.words, other.words, pipe.model.config.learned_words) == (["toma"], [], [])
    assert teacher.backend.model.text_tower is pipe.model.text_tower
    assert "toma" in teacher.ask(photos[0], TEXT, "")[1]
    assert other.ask(photos[0], TEXT, "")[1] == before
    with pytest.raises(ValueError, match="3 captions for 2 photos"):
        teacher.teach("blick", photos, "A blick.\n" * 3)
    with pytest.raises(ValueError, match="at least one photo"):
        teacher.teach("blick", None, "")
    teacher.forget("toma")
    assert teacher.ask(photos[0], TEXT, "")[1] == before


def test_a_bad_or_taken_port_is_named(octobert, checkpoints):
    assert "--port must lie" in octobert("demo", "--port", 70000)[2]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        status, _, err = octobert("demo", "--model", checkpoints["compact"], "--port", port)
    assert status == 1 and f"cannot listen on 127.0.0.1, port {port}" in err


@pytest.mark.skipif(
    not (shutil.which("chromium") and shutil.which("chromedriver")), reason="needs Chromium and its driver"
)
def test_ask_teach_and_save_in_a_browser(octobert, checkpoints, pipe, photos, tmp_path, monkeypatch):
    broken = tmp_path / "broken.jpg"
    broken.write_text("no photo")
    words = pipe({"image": photos[0], "text": TEXT})["masks"][0]["words"]

    def visit(address):
        listening = [c.laddr for c in psutil.Process().net_connections() if c.status == psutil.CONN_LISTEN]
        assert [ip for ip, port in listening if port == urlsplit(address).port] == ["127.0.0.1"]
        with chromium(tmp_path / "profile") as page:
            page.driver.get(address)
            assert page.driver.execute_script("return gradio_config.analytics_enabled") is False
            assert page.press("ask", "answer") == "Error: add a photo first"
            page.upload("photo", photos[0])
            page.type("caption", TEXT)
            page.type("phrases", MARKUP)
            assert MARKUP in page.press("ask", "answer") and not page.all("#injected")
            page.type("phrases", "a red")
            answer = page.press("ask", "answer")
            assert answer.startswith(f"Mask 1: {words[0]['word']} {words[0]['score']:.1%}") and '"A red": box' in answer
            page.until(lambda: page.find("#picture img").get_property("naturalWidth"))

            page.type("word", "toma")
            page.upload("examples", *photos)
            page.type("captions", "A red toma.")
            assert page.press("teach", "status") == "toma"
            page.until(lambda: len(page.all("#referents img")) == 2)
            assert "toma" in page.press("ask", "answer")
            page.press("save", "status")
            link = page.find("#download a[download]").get_attribute("href")
            assert link.startswith(address)
            (tmp_path / "saved.zip").write_bytes(build_opener(ProxyHandler({})).open(link).read())

            page.driver.get(address)  # a new visitor
            page.type("word", "toma")
            assert "has learned no word" in page.press("forget", "status")
            page.upload("examples", broken)
            assert " broken.jpg: not a photo" in page.press("teach", "status")
            page.upload("photo", broken)
            assert "JPEG" in page.press("ask", "answer")
            assert {urlsplit(url).netloc for url in page.requests() if url.startswith("http")} == {
                urlsplit(address).netloc
            }
        assert list(Path(os.environ["GRADIO_TEMP_DIR"]).rglob("100.jpg"))

    monkeypatch.setenv("GRADIO_SERVER_NAME", "127.0.0.2")  # Gradio's own setting must not move the page
    monkeypatch.setattr(demo, "_wait", visit)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    status, _, err = octobert("demo", "--model", checkpoints["compact"], "--precision", "float32", "--port", port)
    assert status == 0, err
    assert not Path(os.environ["GRADIO_TEMP_DIR"]).exists()
    shutil.unpack_archive(tmp_path / "saved.zip", tmp_path)
    assert "toma" in octobert("predict", photos[0], TEXT, "--model", tmp_path / "taught-model")[1]
