"""Carries the edits of a user's copy to one of today's agents. That is an upgrade if it is the copy's own parent."""

import re
from pathlib import Path

from dqnpro.errors import BadInput
from dqnpro.files import read_text
from dqnpro.runs.history import Original
from dqnpro.scripts.merge import CONFLICT, merge
from dqnpro.scripts.parent import find_parent, letters
from dqnpro.terminal import show, shown

MOST_REFORMATTED = 100  # lines that differ from the parent's only in layout; no edit by hand makes so many


class Copy:
    def __init__(self, path: Path) -> None:
        saved = read_text(path)
        self.path, self.text = path, re.sub(r"\r\n?", "\n", saved)
        self.newline = "\r\n" if "\r\n" in saved else "\n"
        if re.search(r"^(<{7}|\|{7}|>{7}) ", self.text, re.MULTILINE):
            raise BadInput(f"{path} still has the markers of a conflict, such as <<<<<<<; resolve that first")
        parent = find_parent(self.text)
        if parent is None:
            raise BadInput(f"{path} is no copy of one of our agents")
        self.parent = parent

    def carried_to(self, agent: Original) -> bytes:
        """The agent with this copy's edits, and with its line endings."""
        text = merge(self.text, self.parent.source, agent.source, (self.path.name, str(self.parent), str(agent)))
        changed = set(self.parent.lines) - set(self.text.splitlines(keepends=True))
        reformatted = [line for line in changed if letters(line) in letters(self.text)]
        if CONFLICT.search(text) and len(reformatted) > MOST_REFORMATTED:
            raise BadInput(
                f"{self.path} is a copy of {self.parent} that a formatter has rewritten beyond merging. This undoes "
                "most of that: ruff format --isolated --line-length 120 --config format.skip-magic-trailing-comma=true "
                + shown(self.path)
            )
        return text.replace("\n", self.newline).encode()


def say_what_is_left(path: Path) -> int:
    """Tells the user the next step with a merged file. Returns the exit status, which is 1 if it has conflicts."""
    lines = [str(number) for number, line in enumerate(read_text(path).split("\n"), 1) if line.startswith("<<<<<<< ")]
    if lines:
        show(f"{path} has conflicts, marked as git marks them. Resolve them at these lines: {', '.join(lines)}.")
    show(f"Next: dqnpro check {shown(path)}")
    return 1 if lines else 0
