"""The three-way merge that carries an edit from one version of an agent to another, or to another agent."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

CONFLICT = re.compile(r"^<{7} .*?\n(.*?)^\|{7} .*?\n(.*?)^={7}\n(.*?)^>{7} .*?\n", re.MULTILINE | re.DOTALL)


def depths(text: str) -> list[int]:
    return [len(line) - len(line.lstrip()) for line in text.splitlines() if line.strip()]


def settled(conflict: re.Match[str]) -> str:
    """Git takes edits that touch for a conflict. They are none if one only adds lines around those of the other."""
    first, base, second = conflict.groups()
    for adding, other in [(first, second), (second, first)]:
        before, found, after = f"\n{adding}".partition(f"\n{base}")
        if base.strip() and found:
            added = f"{before}\n"[1:], after
            is_in_their_block = any(depth > min(depths(base + other)) for depth in depths(after)[:1])
            is_made_twice = any(lines.strip() and lines in other for lines in added)
            if not is_in_their_block and not is_made_twice:
                return other.join(added)
    return conflict[0]


def merge(first: str, base: str, second: str, labels: tuple[str, str, str]) -> str:
    """The text with both sides' edits of the base. Where they conflict it has all three, between git's markers."""
    if not shutil.which("git"):
        raise OSError("merging needs git, which is not on the PATH")
    with tempfile.TemporaryDirectory() as folder:
        texts = {"first": first, "base": base, "second": second}
        for name, text in texts.items():
            Path(folder, name).write_bytes(text.encode())
        command = ["git", "merge-file", "--stdout", "--diff3", *(f"-L{label}" for label in labels), *texts]
        result = subprocess.run(command, cwd=folder, capture_output=True)
    if not 0 <= result.returncode <= 127:  # up to there, it counts the conflicts
        raise OSError(f"git merge-file failed: {result.stderr.decode(errors='replace').strip()}")
    return CONFLICT.sub(settled, result.stdout.decode())
