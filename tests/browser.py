"""Drives the demo's page in Chromium."""

import json
import os
import shutil
import time
from contextlib import contextmanager

from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.support.wait import WebDriverWait

FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server --window-size=1100,1400""".split()


class Page:
    """Elements are named by their id."""

    def __init__(self, driver):
        self.driver = driver

    def until(self, condition):
        return WebDriverWait(self.driver, 90, 0.1, [StaleElementReferenceException]).until(lambda _: condition())

    def all(self, selector):
        return self.driver.find_elements("css selector", selector)

    def find(self, selector):
        return self.until(lambda: self.all(selector))[0]

    def type(self, name, text):
        box = self.find(f"#{name} textarea")
        box.clear()
        box.send_keys(text)

    def upload(self, name, *files):
        self.find(f"#{name} input[type=file]").send_keys("\n".join(map(str, files)))
        self.find(f"#{name} img, #{name} .file-preview")

    def drop(self, selector, file):
        """As from a file manager."""
        box, before = None, {}
        while box != before:  # The page may still be scrolling to an answer.
            self.driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", self.find(selector))
            before = self.driver.execute_script("return arguments[0].getBoundingClientRect()", self.find(selector))
            time.sleep(0.7)
            box = self.driver.execute_script("return arguments[0].getBoundingClientRect()", self.find(selector))
        place = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        dragged = {"items": [], "files": [str(file)], "dragOperationsMask": 1}
        for step in ("dragEnter", "dragOver", "drop"):
            self.driver.execute_cdp_cmd("Input.dispatchDragEvent", {"type": step, "data": dragged, **place})

    def read(self, name):
        """A field's value, or the text that a template filled in."""
        element = self.find(f"#{name} :is(textarea, .html-container)")
        if element.tag_name == "textarea":
            return element.get_property("value")
        return " ".join(element.get_property("innerText").split())

    def wait_until_still(self, selector):
        """A click misses its element while the page is scrolling to an answer."""
        box, before = None, {}
        while box != before:
            before = box
            time.sleep(0.2)
            box = self.driver.execute_script("return arguments[0].getBoundingClientRect()", self.find(selector))

    def press(self, button, output):
        """Returns the output's text, once it has changed. The button is an id, or a selector with a space in it."""
        before = self.read(output)
        selector = button if " " in button else f"#{button}"
        self.wait_until_still(selector)
        self.find(selector).click()
        self.until(lambda: self.read(output) != before)
        return self.read(output)

    def requests(self):
        events = (json.loads(entry["message"])["message"] for entry in self.driver.get_log("performance"))
        return [event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"]


@contextmanager
def chromium(profile):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    no_other_hosts = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"  # attempts are still logged
    for flag in [*FLAGS, no_other_hosts, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield Page(driver)
