"""The three-way merge that carries an edit from one version of an agent to another, or to another agent."""

import re
import subprocess
import tempfile
from pathlib import Path

# The group is the first side's text.
CONFLICT = re.compile(r"^<{7} .*?\n(.*?)^\|{7} .*?^>{7} .*?\n", re.MULTILINE | re.DOTALL)


def merge(first: str, base: str, second: str, labels: tuple[str, str, str]) -> str:
    """The text with both sides' edits of the base. Where they conflict it has all three, between git's markers."""
    with tempfile.TemporaryDirectory() as folder:
        texts = {"first": first, "base": base, "second": second}
        for name, text in texts.items():
            Path(folder, name).write_bytes(text.encode())
        command = ["git", "merge-file", "--stdout", "--diff3", *(f"-L{label}" for label in labels), *texts]
        result = subprocess.run(command, cwd=folder, capture_output=True)
    if not 0 <= result.returncode <= 127:  # up to there, it counts the conflicts
        raise OSError(f"git merge-file failed: {result.stderr.decode(errors='replace').strip()}")
    return result.stdout.decode()
