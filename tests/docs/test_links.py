"""The manual's links and pictures lead somewhere."""

import re

import pytest

from support.agents import ROOT


@pytest.mark.parametrize("page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]), ids=lambda page: page.name)
def test_links(page):
    for name, anchor in re.findall(r"""(?:\]\(|src=")(?!https:)([^)"#]*)#?([^)"]*)""", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
