import os
import re
import shutil
import socket
from pathlib import Path
from unittest.mock import patch
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

import pytest
from browser import chromium
from selenium.webdriver import ActionChains

from modeling_octobert.demo import visitor
from modeling_octobert.demo.asking import in_words
from modeling_octobert.demo.server import serving
from modeling_octobert.model import answers

pytestmark = pytest.mark.skipif(
    not (shutil.which("chromium") and shutil.which("chromedriver")), reason="needs Chromium and its driver"
)

TEXT = "A red <mask>."
MARKUP = "<b id=injected>x</b>"


@pytest.fixture(scope="module")
def address(checkpoints):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with patch.dict(os.environ), serving(str(checkpoints["compact"]), "127.0.0.1", port, "float32") as address:
        yield address


@pytest.fixture(scope="module")
def browser(address, tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as page:
        yield page


@pytest.fixture
def page(browser, address):
    """Of a new visitor."""
    browser.driver.get(address)
    browser.until(lambda: browser.read("words") == "None yet.")
    yield browser
    browser.driver.execute_script("localStorage.clear()")
    browser.driver.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


@pytest.fixture
def photos(flickr):
    return [str(flickr / f"images/{number}.jpg") for number in (100, 101)]


def shown(page, name):
    return page.driver.execute_script(f"return document.querySelector('#{name} img')?.naturalWidth")


def choose_photo(page, file):
    page.upload("photo", file)
    page.until(lambda: shown(page, "preview"))


def teach(page, word, *photos):
    page.type("word", word)
    page.upload("examples", *photos)
    assert page.press("teach", "status").startswith(f'Learned "{word}"')
    page.until(lambda: shown(page, "referents") and not page.all("#examples .file-preview"))


def test_asking(page, address, pipe, photo, tmp_path, monkeypatch):
    assert page.driver.execute_script("return gradio_config.analytics_enabled") is False
    assert page.press("ask", "answer") == "Error: add a photo first"
    photo.save(heic := tmp_path / "IMG_1.HEIC")
    choose_photo(page, heic)
    page.type("caption", TEXT)
    page.type("phrases", MARKUP)
    assert MARKUP in page.press("ask", "answer") and not page.all("#injected")
    page.type("phrases", "a red")
    page.type("candidates", "dog, ball")
    monkeypatch.setattr(answers, "_present", lambda *_: 0.1)  # the toy model cannot tell
    result = pipe({"image": heic, "text": TEXT, "phrases": ["a red"], "candidates": ["dog", "ball"]})
    assert page.press("ask", "answer") == in_words(result)
    assert page.read("answer").endswith('"A red": probably not in the photo')
    page.until(lambda: shown(page, "picture"))
    assert "no <mask>" in page.press("score", "answer")
    page.type("caption", "A red dog.")
    assert '"dog" ' in page.press("score", "answer")
    page.until(lambda: shown(page, "picture"))

    page.find("#photo button[aria-label='Clear']").click()
    page.until(lambda: page.read("answer") == "" and not shown(page, "picture") and not shown(page, "preview"))
    (broken := tmp_path / "broken.jpg").write_text("no photo")
    page.upload("photo", broken)
    page.until(lambda: page.read("answer").startswith("Error: broken.jpg: not a photo"))
    assert {urlsplit(url).netloc for url in page.requests() if url.startswith("http")} == {urlsplit(address).netloc}


def test_the_examples_answer_and_come_into_view_on_a_phone(page):
    phone = {"width": 390, "height": 700, "deviceScaleFactor": 1, "mobile": True}
    page.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    in_view = "const box = arguments[0].getBoundingClientRect(); return box.top >= -1 && box.bottom <= innerHeight + 1"
    for button, output, start in [
        ("ask", "answer", "Error: add a photo"),
        ("Name", "answer", "Mask 1: "),
        ("Locate", "answer", '"a flag": '),
        ("Choose", "answer", "Mask 1: "),
        ("Surprisal", "answer", "Surprisal with the photo"),
        ("teach", "status", "Error: type the word first"),
    ]:
        page.driver.execute_script("arguments[0].scrollIntoView({block: 'end'})", page.find(f"#{button}"))
        assert not page.driver.execute_script(in_view, page.find(f"#{output}"))
        assert page.press(button, output).startswith(start)
        page.until(lambda output=output: page.driver.execute_script(in_view, page.find(f"#{output}")))
    assert page.read("caption").startswith("A man with a camera") and shown(page, "preview")
    assert page.driver.execute_script("return document.documentElement.scrollWidth") == 390


def test_teaching_forgetting_and_saving(page, octobert, photos, tmp_path):
    choose_photo(page, photos[0])
    page.type("caption", TEXT)
    page.type("captions", "A red toma.")
    teach(page, "toma", photos[0])
    assert "toma" in page.press("ask", "answer")
    page.press("save", "status")
    link = page.find("#download a[download]").get_attribute("href")
    (saved := tmp_path / "saved.zip").write_bytes(build_opener(ProxyHandler({})).open(link).read())
    assert "unpack it" in octobert("demo", "--model", saved)[2]
    shutil.unpack_archive(saved, tmp_path)
    assert "toma" in octobert("predict", photos[0], TEXT, "--model", tmp_path / "taught-model")[1]

    (broken := tmp_path / "broken.jpg").write_text("no photo")
    page.upload("examples", photos[0], broken)
    assert page.press("teach", "status").startswith("Error: broken.jpg: not a photo")
    assert page.read("words") == "toma" and shown(page, "referents")
    assert [row.is_displayed() for row in page.all("#examples .file-preview tr")] == [True, True]

    assert "judges whether a thing is there by its noun alone" in " ".join(page.find("body").text.split())
    page.driver.execute_script("document.head.insertAdjacentHTML('beforeend', '<style>*{transition:none!important}')")
    for dark in (False, True):
        page.driver.execute_script("document.body.classList.toggle('dark', arguments[0])", dark)
        contrasts = page.driver.execute_script(Path(__file__).with_name("contrast.js").read_text())
        assert {"Teach", "toma", "Taught words", "For example: cat, dog, fox"} <= {text for text, _ in contrasts}
        assert [(text, ratio) for text, ratio in contrasts if ratio < 4.5] == []

    assert page.press("forget", "words") == "None yet."
    page.until(lambda: page.read("answer") == "" and not shown(page, "picture") and not shown(page, "referents"))


def test_two_words_with_a_counter_example_and_a_click(page, photos, photo):
    assert page.press("compare", "answer") == "Error: teach at least two words first"
    teach(page, "toma", photos[1])
    with patch.object(visitor, "teach", wraps=visitor.teach) as taught:
        page.upload("counters", photos[1])
        teach(page, "blick", photos[0])
        page.until(lambda: shown(page, "referents") == 960 and page.read("words") == "toma, blick")
        sheet = page.find("#referents img")
        page.driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", sheet)
        scale = min(sheet.size["width"] / 960, sheet.size["height"] / 480)
        # The left photo starts at (8, 44), and is 464 pixels wide.
        x, y = 8 + 464 * 0.25, 44 + 464 * photo.height / photo.width * 0.75
        ActionChains(page.driver).move_to_element_with_offset(
            sheet, round((x - 480) * scale), round((y - 240) * scale)
        ).click().perform()
        page.until(lambda: page.read("status").startswith("Learned again"))
    (_, example), (_, counter) = taught.call_args.args[1]
    assert example.point == pytest.approx((0.25, 0.75), abs=0.03)
    assert (example.counter, counter.counter, counter.point) == (False, True, None)

    choose_photo(page, photos[0])
    assert re.match(r"Mask 1: blick [^,]+, toma [^,]+$", page.press("compare", "answer"))
    assert (page.read("caption"), page.read("candidates")) == ("This is a <mask>.", "toma, blick")


def test_taught_words_outlast_a_dropped_connection(page, photos):
    page.type("captions", "A red toma.")
    teach(page, "toma", photos[0])
    page.driver.execute_script("window.before = true")
    page.driver.set_network_conditions(offline=True, latency=0, throughput=-1)
    try:
        page.find("#ask").click()
        page.find(".toast-body.error")
    finally:
        page.driver.delete_network_conditions()
    page.until(lambda: page.driver.execute_script("return !window.before"))  # Gradio reloads the page
    page.until(lambda: page.read("words") == "toma" and shown(page, "referents"))
    choose_photo(page, photos[0])
    page.type("caption", TEXT)
    assert "toma" in page.press("ask", "answer")

    page.driver.execute_script("localStorage.clear()")  # as in another browser
    page.driver.refresh()
    page.until(lambda: page.read("words") == "None yet.")
