"""The page in a real browser. Every test also fails on a network request or a script error."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from test_reports import HOSTILE, SCRIPT, every_state, finding, hostile_records, report, run

from poolfuzz.findings.text import inert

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
def visit(browser, tmp_path):
    file, requests, errors = tmp_path / "report.html", [], []

    def visit(*records, script=SCRIPT, fragment="", **options):
        file.write_text(report(tmp_path, "html", *records, script=script), encoding="utf-8")
        context = browser.new_context(offline=True, **options)
        context.grant_permissions(["clipboard-read", "clipboard-write"])
        page = context.new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", errors.append)
        page.on("console", errors.append)  # what the page's policy blocks is logged here
        page.goto(file.as_uri() + fragment)
        return page

    yield visit
    for context in browser.contexts:
        context.close()
    assert [url.partition("#")[0] for url in requests] == [file.as_uri()]
    assert errors == []


def listed(page):
    return page.locator("#list > *").evaluate_all("nodes => nodes.map(node => node.dataset.id)")


def many(count):
    return [finding(f"k{n:03}", state="known", note=f"note{n}.") for n in range(count)]


def test_an_empty_store_gives_a_working_page(visit):
    page = visit()
    expect(page.locator("h1")).to_have_text("No campaign has run")
    expect(page.locator("#count")).to_have_text("No findings.")


def test_filters_narrow_the_list_together_and_clear(visit):
    page = visit(run(), run("torch"), *every_state())
    expect(page.locator("h1")).to_have_text("1 new, 1 regressed and 1 pending findings")
    everything = ["regressed", "new", "pending", "fixed", "untriaged", "known"]
    assert listed(page) == everything
    for label, choice in {"Backend": "torch", "State": "untriaged", "Check": "crash"}.items():
        page.get_by_label(label, exact=True).select_option(choice)
        assert listed(page) == ["untriaged"]
        page.get_by_role("button", name="Clear").click()
        assert listed(page) == everything
    page.get_by_role("searchbox").fill("WRONG avg_pool")
    assert listed(page) == ["new"]
    page.locator(".tile.fixed").click()
    expect(page.locator("#count")).to_have_text("No finding matches.")
    page.locator(".tile.fixed").click()
    assert listed(page) == ["new"]


def test_a_family_opens_and_a_failing_cell_leads_to_its_findings(visit):
    page = visit(run(), run("torch"), *every_state())
    cell = page.locator('a[data-backend="torch"][data-operator="max_pool2d"]')
    expect(cell).to_be_hidden()
    expect(page.locator('a[data-backend="torch"][data-operator="max_pool"]')).to_have_text("✗ 3")
    page.locator(".family button").first.click()
    cell.click()
    assert listed(page) == ["untriaged"]


def test_a_finding_shows_both_sides_next_to_each_other_and_copies_its_script(visit):
    page = visit(run(), finding())
    page.locator(".finding > summary").click()
    left, right = (page.locator(side).bounding_box() for side in (".expected", ".observed"))
    assert left["y"] == right["y"] and left["x"] + left["width"] < right["x"]
    page.locator(".copy").first.click()
    expect(page.locator(".copy").first).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == SCRIPT


def test_findings_past_the_first_few_are_built_when_paged_to_searched_for_or_linked(visit):
    page = visit(run(), *many(200), fragment="#k150")
    assert listed(page) == ["k150"]
    expect(page.locator(".observed")).to_be_visible()
    page.get_by_role("button", name="Clear").click()
    expect(page.locator("#count")).to_have_text("Showing 15 of 200")
    page.get_by_role("button", name="Show more").click()
    expect(page.locator(".finding")).to_have_count(115)
    page.get_by_role("searchbox").fill("note199.")
    assert listed(page) == ["k199"]


def test_without_scripts_every_finding_shows(visit):
    page = visit(run(), *many(40), java_script_enabled=False)
    expect(page.locator(".finding").nth(39)).to_be_visible()


def test_hostile_text_stays_text_even_in_a_finding_that_is_built_later(visit):
    late = finding("late", state="known", note=HOSTILE, diagnostics=HOSTILE)
    page = visit(*hostile_records(), *many(20), late, script=HOSTILE)
    page.get_by_role("button", name="Show more").click()
    assert len(listed(page)) == 23
    assert page.locator('[data-id="late"] pre').first.text_content() == inert(HOSTILE)
    assert page.locator("img").count() == 0 and page.evaluate("window.ran") is None
