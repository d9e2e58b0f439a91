"""Drives the demo's page in Chromium."""

import json
import os
import shutil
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

    def read(self, name):
        return self.find(f"#{name} textarea").get_property("value")

    def press(self, button, output):
        """Returns the output's text, once it has changed."""
        before = self.read(output)
        self.find(f"#{button}").click()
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
