"""The pages of real nights, in a browser."""

import shutil
from dataclasses import replace
from urllib.parse import parse_qs, urlsplit

import pytest
from nights import PLAIN, nightly, shard
from playwright.sync_api import expect
from report_records import listed, opened
from support import poolfuzz

from poolfuzz.findings.storage.store import Store
from poolfuzz.reports.frames import causes_frame
from poolfuzz.reports.wording import span

CEIL = "avg_pool2d gives wrong values when ceil_mode"
PHONE = {"width": 390, "height": 700}


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """Three nights. The first leaves a finding pending, the second's cause is marked, and the last
    lacks a shard."""
    folder = tmp_path_factory.mktemp("nights")

    def merge(name):
        nightly(folder, "merge")
        shutil.copy(folder / "report" / "report.html", folder / f"{name}.html")

    shard(folder, "torch", "--minimize-time", 0, "--op", "square", cases=1, plant="ceil")
    shard(folder, "torch-meta", cases=3)
    merge("first")
    shard(folder, "torch", seed=2, plant="ceil")
    shard(folder, "torch-meta", seed=2)
    merge("second")
    marking = ("--all", "--known", folder / "marked.toml", "--store", folder / "store")
    poolfuzz("triage", "mark", *marking)
    shard(folder, "torch", seed=3, plant="ceil,divisor")
    merge("third")
    return folder


@pytest.fixture(scope="module")
def ceil(pages):
    with Store(pages / "store") as store:
        return next(cause for cause in store.causes() if cause.title == CEIL)


def card(page, cause):
    return page.locator(f'[data-id="{cause.id}"]')


def test_the_first_screen_names_the_news_and_the_missing_shard(browse, pages):
    page = browse(pages / "third.html", viewport={"width": 1280, "height": 720})
    expect(page.locator("h1")).to_contain_text("1 new cause")
    expect(page.locator(".troubles")).to_have_text(
        "torch-meta not fully tested: missing: its shard left no run to merge"
    )
    expect(page.locator(".cause").first).to_contain_text("divisor_override")
    expect(page.locator(".cause").first).to_be_in_viewport(ratio=1)


def test_a_backend_with_three_programs_is_barely_tested_and_has_no_green_cell(browse, pages):
    page = browse(pages / "first.html")
    expect(page.locator(".troubles")).to_contain_text("torch-meta barely tested")
    expect(page.locator(".good, td.pass")).to_have_count(0)


def test_every_count_that_is_a_link_lists_that_many(browse, pages):
    page = browse(pages / "third.html")
    page.locator(".family button").get_by_text("avg_pool", exact=True).click()
    links = page.locator(":is(.backends, .grid, .trend) a").all()
    assert len(links) == 6  # news and open on torch, open on torch-meta, two cells and an owner
    for link in links:
        count = int("".join(filter(str.isdigit, link.inner_text())))
        link.click()
        expect(page.locator("#list > *")).to_have_count(count)


def test_a_cell_is_green_only_without_open_causes(browse, pages):
    page = browse(pages / "second.html")

    def kinds(name):
        cells = page.locator(f'td[title*=", {name}:"]')
        return cells.evaluate_all("cells => cells.map(cell => cell.className)")

    assert (kinds("avg_pool2d"), kinds("views")) == (["fail", "pass"], ["pass", "pass"])
    assert kinds("max_pool") == ["untried", "untried"]


def test_the_address_follows_the_view_through_reload_back_and_forward(browse, pages, ceil):
    page = browse(pages / "third.html")
    everything = listed(page)
    page.get_by_label("State").select_option("known")
    card(page, ceil).locator(".title").click()
    page.wait_for_url(f"**#status=known&id={ceil.id}")
    page.reload()
    assert listed(page) == opened(page) == [ceil.id]
    page.go_back()
    expect(page.locator(".card[open]")).to_have_count(0)
    assert listed(page) == [ceil.id]
    page.go_back()
    expect(page.locator("#list > *")).to_have_count(len(everything))
    page.go_forward()
    expect(page.get_by_label("State")).to_have_value("known")
    page.get_by_role("link", name="Features").click()
    expect(page.locator("#features h2")).to_be_in_viewport()
    assert listed(page) == [ceil.id]


def test_ctrl_click_opens_the_same_view_in_a_new_tab(browse, pages):
    page = browse(pages / "third.html")
    with page.context.expect_page() as tab:
        page.get_by_role("link", name="1 to read").click(modifiers=["Control"])
    expect(tab.value.locator("#count")).to_have_text("Showing 1 of 1")
    assert listed(tab.value) == listed(page)[:1] != listed(page)


def test_a_copied_link_is_followed_a_night_later(browse, pages, ceil):
    page = browse(pages / "second.html")
    page.locator(".tile.new").click()
    card(page, ceil).locator(".title").click()
    page.wait_for_url(f"**id={ceil.id}")
    links = []
    for button in (card(page, ceil).locator(".share"), page.locator("#share")):
        button.click()
        expect(button).to_have_text("Copied")
        links.append("#" + urlsplit(page.evaluate("navigator.clipboard.readText()")).fragment)
    assert links == [f"#{ceil.id}", f"#status=new&id={ceil.id}"]
    for link, notice in zip(links, ("", "no longer fits these filters")):
        later = browse(pages / "third.html", link, viewport=PHONE)
        expect(card(later, ceil).locator(".title")).to_be_in_viewport()
        expect(later.locator("#notice")).to_contain_text(notice)
        assert opened(later) == [ceil.id]


def test_the_link_to_a_pending_finding_leads_to_its_cause_a_night_later(browse, pages, ceil):
    link = browse(pages / "first.html").locator(".finding a.id").get_attribute("href")
    page = browse(pages / "second.html", link)
    expect(page.locator("#notice")).to_have_text(f"{link[1:]} is now {ceil.id}.")
    expect(page.locator("#notice")).to_be_in_viewport()
    assert opened(page) == [ceil.id]


def test_a_phone_shows_the_id_the_windows_and_both_sides(browse, pages, ceil):
    page = browse(pages / "third.html", f"#{ceil.id}", viewport=PHONE)
    for part in ("a.id", ".windows svg", ".expected mark", ".observed mark"):
        box = card(page, ceil).locator(part).first.bounding_box()
        assert 0 <= box["x"] < box["x"] + box["width"] <= 390, part
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_the_trend_and_the_ranges_are_those_of_the_runs(browse, pages):
    page = browse(pages / "third.html")
    expect(page.locator(".trend tbody th")).to_have_text(["plants.py"])
    expect(page.locator(".bars")).to_have_attribute("aria-label", "0, 1, 2")
    with Store(pages / "store") as store:
        drawn = store.runs()[-2].backends["torch"].ranges["argument kernel_size"]
    row = page.locator(".ranges tr", has_text="kernel_size=")
    expect(row.locator("td").first).to_have_text(span(drawn))


def test_the_entries_of_a_known_fault_file_are_known_and_no_discoveries(
    browse, pages, ceil, tmp_path
):
    store = shutil.copytree(pages / "store", tmp_path / "marked")
    shutil.copy(PLAIN, tmp_path / "known.toml")
    poolfuzz("triage", "mark", ceil.id, "--known", tmp_path / "known.toml", "--store", store)
    assert causes_frame(store).set_index("id")["status"][ceil.id] == "known"
    shard(tmp_path, "torch", cases=2, plant="ceil")
    assert nightly(tmp_path, "merge", backends="torch").returncode == 0
    page = browse(tmp_path / "report" / "report.html")
    expect(page.locator(".tile.known b")).to_have_text(["1"])
    expect(page.locator("#discoveries")).to_contain_text("0 causes discovered")
    expect(page.locator("#discoveries")).to_contain_text("It found no cause for the first time.")


def test_the_button_leads_to_the_owners_form_with_the_report(browse, pages, ceil, tmp_path):
    page = browse(pages / "third.html", f"#{ceil.id}")  # a planted fault is the preload's
    expect(card(page, ceil)).to_contain_text("plants.py")
    expect(page.get_by_role("link", name="Report to torch")).to_have_count(0)

    ceil = replace(ceil, owner="torch")
    with Store(shutil.copytree(pages / "store", tmp_path / "store")) as store:
        store.put(ceil)
    poolfuzz("report", "--store", tmp_path / "store", "--out", tmp_path / "torch.html")
    page = browse(tmp_path / "torch.html", f"#{ceil.id}")
    address = urlsplit(page.get_by_role("link", name="Report to torch").get_attribute("href"))
    filled = parse_qs(address.query)
    assert address[:3] == ("https", "github.com", "/pytorch/pytorch/issues/new")
    assert filled["title"] == [ceil.heading]
    assert card(page, ceil).locator("pre").first.text_content().strip() in filled["body"][0]
