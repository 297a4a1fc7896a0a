"""The page in a real browser. Every test also fails on a network request or a script error."""

import pytest
from playwright.sync_api import expect
from report_records import (
    HOSTILE,
    SCRIPT,
    every_state,
    fill,
    found,
    hostile_records,
    listed,
    opened,
    ranked_causes,
    run,
)

from poolfuzz.findings.storage.store import Store
from poolfuzz.findings.text import inert


def many(count):
    return [found(f"k{n:03}", state="known", note=f"note{n}.") for n in range(count)]


def test_an_empty_store_gives_a_working_page(visit):
    page = visit()
    expect(page.locator("h1")).to_have_text("No campaign has run")
    expect(page.locator("#count")).to_have_text("No causes.")


def test_filters_narrow_the_list_together_and_clear(visit):
    page = visit(run(), run("torch"), *every_state())
    expect(page.locator("h1")).to_have_text(
        "1 new and 1 regressed causes, all of them high; 1 finding pending"
    )
    everything = ["c-regressed", "c-new", "c-known", "c-marked", "c-fixed", "pending"]
    assert listed(page) == everything
    narrowed = {("Backend", "torch"): ["c-marked"], ("State", "known"): ["c-known", "c-marked"]}
    for (label, choice), left in narrowed.items():
        page.get_by_label(label, exact=True).select_option(choice)
        assert listed(page) == left
        page.get_by_role("button", name="Clear").click()
        assert listed(page) == everything
    page.get_by_role("searchbox").fill("WRONG avg_pool")
    assert listed(page) == ["c-new"]
    page.locator(".tile.fixed").click()
    expect(page.locator("#count")).to_have_text("Nothing matches.")
    page.locator(".tile.fixed").click()
    assert listed(page) == ["c-new"]


@pytest.mark.parametrize(
    ("label", "choice", "causes"),
    [
        ("Priority", "high", ["c-high", "c-old", "c-gone"]),
        ("Priority", "low", ["c-low"]),
        ("Owner", "torch", ["c-old"]),
        ("Backend", "jax", ["c-old"]),
        ("Operator", "avg_pool2d", ["c-high", "c-old"]),
        ("State", "new", ["c-high", "c-low"]),
    ],
)
def test_a_filter_keeps_the_causes_that_have_such_a_finding(visit, label, choice, causes):
    page = visit(run(), *ranked_causes())
    page.get_by_label(label, exact=True).select_option(choice)
    assert listed(page) == causes


def test_a_cause_opens_to_its_lead_and_then_to_its_other_findings(visit):
    page = visit(run(), *ranked_causes(), script=lambda each: f"# {each.backend}")
    cause = page.locator('[data-id="c-old"]')
    expect(cause.locator("summary").first).to_contain_text(
        "highknown torch 2.9.1 max_pool2d gives wrong values when dilation > 1 c-old reported"
        " Off by one. 3 findings on jax, torch, xla; 1 joined in the last run, on jax"
    )
    cause.locator("summary").first.click()
    expect(cause.locator("pre:visible")).to_have_text(["# torch"])
    expect(cause.locator(".members .chip")).to_have_text(["joined", "known"])
    cause.locator('[data-id="on-jax"] summary').first.click()
    expect(cause.locator("pre:visible")).to_have_text(["# torch", "# jax"])


@pytest.mark.parametrize(
    ("key", "cards", "notice"),
    [
        ("c-old", ["c-old"], ""),
        ("on-torch", ["c-old"], ""),
        ("former-cause", ["c-old"], "former-cause is now c-old."),
        ("on-xla", ["c-old", "on-xla"], ""),
        ("former-finding", ["c-old", "on-xla"], "former-finding is now on-xla."),
        ("waits", ["waits"], ""),
        ("dropped", [], "dropped was dropped: it did not fail again, and never became a cause."),
        ("<b>", [], "No cause or finding in this report has the id <b>."),
        ("backend=gone", [], "This report has no backend “gone” to filter by."),
    ],
)
def test_a_link_opens_what_has_or_once_had_that_id(visit, tmp_path, key, cards, notice):
    with Store(fill(tmp_path, *ranked_causes(), found("waits", minimized=False))) as store:
        store.retire("former-cause", "c-old")
        store.retire("former-finding", "on-xla")
        store.retire("dropped", None)
    page = visit(fragment=f"#{key}")
    assert (opened(page), page.locator("#notice").text_content()) == (cards, notice)
    assert page.locator("#notice").is_visible() == bool(notice)


def test_several_checks_are_picked_together_and_the_tiles_follow(visit):
    checks = ("values", "gradient", "crash")
    page = visit(run(), *(found(check, check=check) for check in checks))
    expect(page.locator(".tile.new")).to_have_text("3 new3 high")
    page.get_by_text("All checks").click()
    for check in checks[:2]:
        page.get_by_role("checkbox", name=check).check()
    page.reload()
    assert listed(page) == ["c-gradient", "c-values"]
    expect(page.locator(".tile.new b")).to_have_text("2")


def test_typing_is_one_step_back(visit):
    page = visit(run(), *every_state())
    page.get_by_role("searchbox").press_sequentially("avg_p")
    assert listed(page) == ["c-new"]
    page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value("")


def test_a_large_cause_builds_a_few_findings_and_the_linked_one(visit):
    page = visit(*(found(f"f{n:02}", cause="big") for n in range(40)), fragment="#f33")
    expect(page.locator(".finding")).to_have_count(11)
    expect(page.locator('[data-id="f33"] .observed')).to_be_visible()
    page.get_by_role("button", name="Show more findings").click()
    expect(page.locator(".finding")).to_have_count(39)
    expect(page.locator('[data-id="f11"] summary').first).to_be_focused()
    expect(page.get_by_role("button", name="Show more findings")).to_be_hidden()


def test_a_phone_needs_no_sideways_scrolling(visit):
    phone = {"width": 390, "height": 800}
    page = visit(run(), *ranked_causes(), fragment="#on-xla", viewport=phone)
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_cell_lists_the_causes_that_are_open_on_its_backend_in_its_operator(visit):
    cured = found("cured", backend="jax", state="fixed", cause="c-high")
    page = visit(run(), run("jax"), *ranked_causes(), cured)
    cell = page.locator('td[title^="jax, avg_pool2d:"] a')
    expect(cell).to_be_hidden()
    # Its failed calls have no cause in this operator, though c-old has one on another backend.
    expect(page.locator('td[title^="jax, max_pool:"] > :not(small)')).to_have_text(["✓ 12"])
    page.locator(".family button").get_by_text("avg_pool", exact=True).click()
    expect(cell).to_have_text("✗ 1")
    cell.click()
    expect(page.locator("#count")).to_have_text("Showing 1 of 1")
    page.get_by_label("Operator").select_option("max_pool2d")
    assert listed(page) == []


def test_a_cause_shows_both_sides_next_to_each_other_and_copies_its_script(visit):
    page = visit(run(), found())
    page.locator(".cause > summary").click()
    left, right = (page.locator(side).bounding_box() for side in (".expected", ".observed"))
    assert left["y"] == right["y"] and left["x"] + left["width"] < right["x"]
    page.locator(".copy").first.click()
    expect(page.locator(".copy").first).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == SCRIPT


def test_causes_past_the_first_few_are_built_when_paged_to_searched_for_or_linked(visit):
    page = visit(run(), *many(200), fragment="#k150")
    expect(page.locator(".observed:visible")).to_be_in_viewport()
    expect(page.locator("#count")).to_have_text("Showing 16 of 200")
    for first in ("c-k015", "c-k115"):
        page.get_by_role("button", name="Show more").press("Enter")
        expect(page.locator(f'[data-id="{first}"] summary').first).to_be_focused()
    page.reload()
    expect(page.locator(".cause")).to_have_count(200)
    page.get_by_role("searchbox").fill("note199.")
    assert listed(page) == ["c-k199"]


def test_without_scripts_every_finding_shows(visit):
    page = visit(run(), *many(40), *ranked_causes(), java_script_enabled=False)
    expect(page.locator(".cause").nth(44)).to_be_visible()
    expect(page.locator(".finding:visible")).to_have_count(2)


def test_hostile_text_stays_text_even_in_a_finding_that_is_built_later(visit):
    late = found("late", state="known", note=HOSTILE, diagnostics=HOSTILE)
    page = visit(*hostile_records(), *many(20), late, script=HOSTILE)
    page.get_by_role("button", name="Show more").click()
    assert len(listed(page)) == 24
    assert page.locator('[data-id="c-late"] pre').first.text_content() == inert(HOSTILE)
    page.locator(".cause > summary").first.click()
    expect(page.locator(".members .finding")).to_have_count(1)
    page.get_by_label("Owner").select_option(index=1)
    assert listed(page) == [inert(HOSTILE)]
    assert page.locator("img").count() == 0 and page.evaluate("window.ran") is None
