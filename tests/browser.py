"""Pages as a real browser reads them."""

import os
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)


class Page(HTMLParser):
    """`text` is what a reader sees, `tags` the elements in use, and `links` every src and href."""

    def __init__(self, html):
        super().__init__()
        self.text, self.tags, self.links = "", set(), []
        self.feed(html)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        if self.lasttag != "style":
            self.text += data


def browse(path, profile, *flags):
    """The page after Chromium has loaded it."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if os.environ.get("EMMIL_REQUIRE_GUI") == "1" else pytest.skip)("install chromium")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [chromium, *_FLAGS, *as_root, f"--user-data-dir={profile}", *flags, "--dump-dom", path.as_uri()]
    return Page(
        subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    )
