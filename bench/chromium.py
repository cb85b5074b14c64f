"""Start the Chromium on PATH, for the viewer's benchmark and its tests."""

import os
import shutil
import tempfile
from contextlib import closing, contextmanager

from playwright.sync_api import sync_playwright

from product import BenchmarkError

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_FLAGS = ("--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
"""The last keeps the browser's own services from looking up any host."""


@contextmanager
def open_browser():
    """Yield a headless browser, which has a scratch folder for its home."""
    if not (program := next(filter(None, map(shutil.which, _NAMES)), None)):
        raise BenchmarkError("Chromium is missing: run scripts/test.")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home, sync_playwright() as playwright:
        env = os.environ | {"HOME": home, "XDG_CONFIG_HOME": home}
        with closing(playwright.chromium.launch(executable_path=program, args=_FLAGS, env=env)) as browser:
            yield browser
