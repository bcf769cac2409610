"""The manual's links lead somewhere, and every page can be reached."""

from urllib.parse import unquote, urlsplit

import pytest

from tests.docs.manual import PAGES, ROOT, anchors, links


def relative_links(page):
    """Each as the file that it names, and the anchor."""
    for link in map(urlsplit, links(page)):
        if not link.scheme:
            yield (page.parent / link.path).resolve() if link.path else page, unquote(link.fragment)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_anchors_resolve(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in relative_links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {file for file, _ in relative_links(index)}
    assert set(ROOT.glob("docs/**/*.md")) - listed == {index}
