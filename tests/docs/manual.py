"""Reads the manual's pages: their code blocks, links and anchors."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
PROGRAMS = ("python", "sh", "bash")


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    language: str
    code: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"


@cache
def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page, *languages):
    """The page's fenced blocks in these languages, or else all of them."""
    fences = (token for token in _tokens(page) if token.type == "fence")
    found = [Block(page, fence.map[0] + 1, fence.info, fence.content) for fence in fences]
    return [block for block in found if not languages or block.language in languages]


def links(page):
    """The targets of the page's links and pictures."""
    parts = (part for token in _tokens(page) for part in token.children or [])
    return [target for part in parts if (target := part.attrGet("href") or part.attrGet("src"))]


def anchors(page):
    """The page's own anchors, and those that GitHub gives its headings."""
    tokens = _tokens(page)
    headings = [tokens[n + 1] for n, token in enumerate(tokens) if token.type == "heading_open"]
    texts = ["".join(part.content for part in heading.children) for heading in headings]
    own = re.findall(r'<a id="([^"]+)"', page.read_text(encoding="utf-8"))
    return {*own, *(re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in texts)}
