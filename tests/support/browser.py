"""Headless Chromium, which makes no connection of its own."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    assert CHROMIUM, "chromium is not on PATH"
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # Its sandbox does not start as root.
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS, chromium_sandbox=not is_root)
        try:
            yield browser
        finally:
            browser.close()
