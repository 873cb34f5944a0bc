"""The manual's examples work, and its links lead somewhere."""

import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import ROOT, small_run, weights

import dqn_fr_atari as fr
import dqn_pro_atari as pro

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_example_agent_is_fr_and_pro_together():
    page, code = (ROOT / "docs/add-your-own.md").read_text(), Path(fr.__file__).read_text()
    for block, lines in re.findall(r"Add to the `(\w+)` block:\s+```python\n(.*?)```", page, re.DOTALL):
        code = code.replace(f"# >>> algorithm: {block}\n", f"# >>> algorithm: {block}\n{lines}")
    Path("my_agent.py").write_text(code)
    mine = SimpleNamespace(**runpy.run_path("my_agent.py"))
    as_pro, as_fr = (
        small_run(mine, "a", preset="pro", bootstrap="target", kappa=0),
        small_run(mine, "b", c=float("inf")),
    )
    assert torch.equal(weights(as_pro), weights(small_run(pro, "pro")))
    assert torch.equal(weights(as_fr), weights(small_run(fr, "fr")))
    with pytest.raises(mine.BadInput, match="--c"):
        small_run(mine, c=0)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in target.read_text().lower()
