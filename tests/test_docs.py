"""Every link within the manual leads somewhere."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def parsed(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    found, tokens = set(), parsed(page)
    for heading in (tokens[at + 1] for at, token in enumerate(tokens) if token.type == "heading_open"):
        words = "".join(part.content for part in heading.children)
        anchor = first = re.sub(r"[^\w -]", "", words.lower()).replace(" ", "-")
        repeats = 0
        while anchor in found:
            repeats += 1
            anchor = f"{first}-{repeats}"
        found.add(anchor)
    return found


def broken_links(page):
    parts = (part for token in parsed(page) for part in token.children or ())
    for link in filter(None, (part.attrs.get("href") or part.attrs.get("src") for part in parts)):
        url = urlsplit(link)
        if url.scheme or url.netloc:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        if not target.exists() or (url.fragment and target.suffix == ".md" and url.fragment not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    assert list(broken_links(page)) == []


def test_each_alert_leads_to_a_section_of_the_runbook():
    alerts = (ROOT / "deploy/helm/fabricmgr/files/alerts.yaml").read_text("utf-8")
    linked = set(re.findall(r"runbook_url: docs/operate/runbook.md#(.*)", alerts))
    assert linked and linked <= anchors(ROOT / "docs/operate/runbook.md")


def test_a_broken_link_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `tenant`'s GPUs\n\n[a](#a-tenants-gpus) [b](page.md#gone) ![c](gone.png) `[d](code.md)`\n\n"
        "| In a table |\n|---|\n| [e](gone.md) |\n"
    )
    assert list(broken_links(page)) == ["page.md#gone", "gone.png", "gone.md"]
