"""Every link in the README and the manual leads to a file, and to a heading that it has."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PATTERNS = ["*.md", "docs/**/*.md", "examples/*.md", "tests/*.md"]
PAGES = sorted(page for pattern in PATTERNS for page in ROOT.glob(pattern))


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.S | re.M)


def links(page):
    return re.findall(r"\]\((?!\w+:)([^)]+)\)", prose(page))


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_no_link_is_broken(page):
    assert not [link for link in links(page) if not leads_somewhere(page, link)]


def test_the_readme_lists_every_page():
    pages = {page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/**/*.md")}
    assert pages <= set(links(ROOT / "README.md"))
