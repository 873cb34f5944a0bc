"""The recipes of docs/recipes.md, applied to copies of the agents."""

import re
from pathlib import Path

from support.agents import LEARNERS, ROOT, changed_copy
from support.checks import narrowed

PAGE = (ROOT / "docs/recipes.md").read_text()
RECIPES = {
    name: (base, diff) for name, base, diff in re.findall(r"## (.*?)\n.*?--- (\w+).py\n(.*?)```", PAGE, re.DOTALL)
}
FLAGS = {"Resets": {"updates_per_reset": 2}, "Action masks": {"env_id": "MaskedTaxi-v0"}}


def changes_in(diff, script):
    """The texts that a diff replaces, all of which must be above the script's line of = signs."""
    changes, top_half = {}, Path(script.__file__).read_text().partition("# =====")[0]
    for hunk in re.split(r"@@ .* @@\n", diff)[1:]:
        old, new = ("".join(x[1:] for x in hunk.splitlines(keepends=True) if x[0] != other) for other in "+-")
        assert old in top_half
        changes["\n" + old] = "\n" + new
    return changes


def cooked(name):
    """The recipe's script with its edits. It is also mine.py."""
    base, diff = RECIPES[name]
    return changed_copy(LEARNERS[base], changes_in(diff, LEARNERS[base]))


def narrow(script):
    """A copy of the script that has all its layers, but narrower."""
    layers = re.findall(r"(?m)^ +(?:nn\.[A-Z]|Noisy|Duelling).*\d.*,$", Path(script.__file__).read_text())
    return changed_copy(script, {layer: re.sub(r"\d+", narrowed, layer) for layer in layers}, "narrowed")
