"""Every version that our agents have had, since somebody may have a copy or a run of any of them.

history.jsonl has a line for each, oldest first, and `make sync` only ever adds lines:

    {"agent": "dqn_gym", "release": "0.4.0", "checksum": "x00814358", "crc": 7, "text": [[6, 0, 90], "a new line\\n"]}

The text is made of new lines, and of slices [crc, start, stop] of the lines of an earlier version.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

HISTORY = Path(__file__).with_name("history.jsonl")


class Original(NamedTuple):
    """One of our agents, as it once was."""

    agent: str  # such as dqn_gym
    release: str  # that it was written for
    is_released: bool  # or else it changed again before that release
    lines: list[str]

    @property
    def source(self) -> str:
        return "".join(self.lines)

    @property
    def is_current(self) -> bool:
        return self.lines == current()[self.agent].lines

    def __str__(self) -> str:
        return f"{self.agent}.py {'of' if self.is_released else 'from before'} {self.release}"


def entries() -> list[dict[str, Any]]:
    return [json.loads(line) for line in HISTORY.read_bytes().splitlines()]


@cache
def originals() -> list[Original]:
    stored = entries()
    released = {(entry["agent"], entry["release"]): entry["crc"] for entry in stored}
    texts: dict[int, list[str]] = {}
    found = []
    for entry in stored:
        agent, release, crc = entry["agent"], entry["release"], entry["crc"]
        lines = []
        for part in entry["text"]:
            lines += [part] if isinstance(part, str) else texts[part[0]][part[1] : part[2]]
        texts[crc] = lines
        found.append(Original(agent, release, released[agent, release] == crc, lines))
    return found


def current() -> dict[str, Original]:
    """This release's agents. The files themselves may hold a user's edits."""
    return {original.agent: original for original in originals()}
