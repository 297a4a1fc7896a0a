import os
import shutil

import pytest
from playwright.sync_api import sync_playwright
from report_records import SCRIPT, report

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def browse(browser):
    """Opens a file. The test fails on a request for anything else, and on a script error."""
    files, requests, errors = set(), [], []

    def browse(file, fragment="", **options):
        files.add(file.as_uri())
        context = browser.new_context(offline=True, **options)
        context.grant_permissions(["clipboard-read", "clipboard-write"])
        context.on("request", lambda request: requests.append(request.url))
        context.on("weberror", errors.append)
        context.on("console", errors.append)  # what the page's policy blocks is logged here
        page = context.new_page()
        page.goto(file.as_uri() + fragment)
        return page

    yield browse
    for context in browser.contexts:
        context.close()
    assert {url.partition("#")[0] for url in requests} == files
    assert errors == []


@pytest.fixture
def visit(browse, tmp_path):
    """Opens the page of a store with these records."""

    def visit(*records, script=SCRIPT, fragment="", **options):
        file = tmp_path / "report.html"
        file.write_text(report(tmp_path, "html", *records, script=script), encoding="utf-8")
        return browse(file, fragment, **options)

    return visit
