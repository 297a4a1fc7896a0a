"""The manual's links lead somewhere, and the files that it names exist."""

import re

import pytest
from support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
FOLDERS = "backends|benchmarks|cases|ci|docs|findings|fuzz|oracles|reports|strategies|tests"
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    """Returns the page without its code blocks, whose paths are the reader's own."""
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    """Returns the anchors that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@each_page
def test_every_relative_link_and_anchor_exists(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))  # `x[0](y)` is no link
    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", text)
    assert [link for link in links if not leads_somewhere(page, link)] == []


@each_page
def test_every_source_path_exists(page):
    paths = re.findall(rf"`((?:{FOLDERS})/[\w./-]*)[` ]", prose(page))
    assert [path for path in paths if "NAME" not in path and not (ROOT / path).exists()] == []
