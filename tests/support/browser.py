"""A browser that fails a test on a script's error, or on a request that leaves loopback."""

import re
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=120_000)  # jobs share two cores with other tests


@contextmanager
def browser_page(**options):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        page, faults = playwright.chromium.launch(executable_path=browser).new_context(**options).new_page(), []
        page.set_default_timeout(120_000)
        page.on("pageerror", faults.append)
        page.on(
            "console", lambda one: one.type == "error" and "ERR_CONNECTION" not in one.text and faults.append(one.text)
        )
        page.on("request", lambda one: re.match(r"https?://(?!127\.0\.0\.1:)", one.url) and faults.append(one.url))
        yield page
        assert faults == []
