"""The grid, the search, the keyboard's focus and the menu of checks, in a real browser."""

from playwright.sync_api import expect
from report_records import found, listed, ranked_causes, run

from poolfuzz.findings.location import Location


def cell(page, name):
    return page.locator(f'td[title^="xla, {name}:"]')


def summary(page, key):
    return page.locator(f'[data-id="{key}"] summary').first


def test_an_open_cause_does_not_make_an_operator_look_tried(visit):
    calls = {"max_pool1d": {"pass": 2}, "max_pool2d": {"fail": 3}, "max_pool3d": {"refused": 1}}
    ops = (*calls, "MaxPool2d")
    page = visit(run(tally={"ops": calls}), found(state="known", ops=ops))
    texts = [" ".join(cell(page, op).text_content().split()) for op in ops]
    assert texts == ["✗ 1 ✓ 2", "✗ 1 ✓ 0", "✗ 1 invalid only", "✗ 1 none tried"]
    shades = [cell(page, op).evaluate("e => getComputedStyle(e).backgroundColor") for op in ops]
    assert shades[0] == shades[1] != shades[2] == shades[3]
    operators = page.locator("tbody", has=cell(page, "max_pool")).locator(".operator").count()
    expect(cell(page, "max_pool")).to_contain_text(f"{operators - 2} of {operators} untried")


def test_whatever_a_closed_card_shows_finds_it(visit):
    others = (found("flaky", failures=3), found("waits", minimized=False))
    page = visit(run(), *ranked_causes(), *others)
    shown = {key: summary(page, key).inner_text() for key in listed(page)}
    for key, text in shown.items():
        page.get_by_role("searchbox").fill(" ".join(text.split()))
        assert listed(page) == [key]
    for heading in ("torch 2.9.1", "torch 2.9.1: max_pool2d gives wrong values"):
        page.get_by_role("searchbox").fill(heading)
        assert listed(page) == ["c-old"]


def test_a_cause_is_found_by_its_location_and_offers_its_link_before_a_new_issue(visit):
    place, link = "torchax/ops/jaten.py:12 in pool", "https://example.test/1"
    page = visit(run(), found("other"), found(location=Location(place), link=link))
    page.get_by_role("searchbox").fill("jaten.py")
    assert listed(page) == ["c-aaaa"]
    summary(page, "c-aaaa").press("Enter")
    expect(page.get_by_text(place)).to_be_visible()
    buttons = page.locator("a.button")
    expect(buttons).to_have_text(["Open the existing report", "Report to torch-xla again…"])
    expect(buttons.first).to_have_attribute("href", link)


def test_a_link_gives_the_focus_to_what_it_leads_to(visit):
    page = visit(run(), *ranked_causes(), fragment="#on-xla")
    expect(summary(page, "on-xla")).to_be_focused()
    for _ in range(2):  # the second time, the address is already that of the link
        page.get_by_role("link", name="c-low").press("Enter")
        expect(summary(page, "c-low")).to_be_focused()
    for _ in range(2):
        page.get_by_role("link", name="Operators").press("Enter")
        expect(page.locator("#operators")).to_be_focused()
    page.keyboard.press("Tab")
    expect(page.locator("#operators :focus")).to_have_count(1)


def test_a_cell_gives_the_focus_to_its_first_cause_and_going_back_returns_it(visit):
    page = visit(run(), *ranked_causes())
    link = cell(page, "avg_pool").get_by_role("link")
    link.press("Enter")
    expect(summary(page, "c-high")).to_be_focused()
    expect(summary(page, "c-high")).to_be_in_viewport()
    page.go_back()
    expect(link).to_be_focused()
    expect(link).to_be_in_viewport()


def test_going_back_over_the_opening_of_a_card_keeps_the_focus_on_it(visit):
    page = visit(run(), *ranked_causes())
    summary(page, "c-low").press("Enter")
    page.wait_for_url("**#c-low")
    page.go_back()
    expect(page.locator(".card[open]")).to_have_count(0)
    expect(summary(page, "c-low")).to_be_focused()


def test_the_menu_of_checks_covers_no_card_and_closes_when_it_is_left(visit):
    page = visit(run(), *ranked_causes())
    menu, last = page.locator("#checks"), page.get_by_role("checkbox").last
    ways_out = (
        lambda: last.press("Tab"),
        lambda: last.press("Escape"),
        lambda: summary(page, "c-high").click(),
        page.go_back,
    )
    for leave in ways_out:
        page.locator("#pick").press("Enter")
        last.press("Space")
        box = menu.bounding_box()
        assert box["y"] + box["height"] <= page.locator("#list").bounding_box()["y"]
        leave()
        expect(menu).to_be_hidden()
