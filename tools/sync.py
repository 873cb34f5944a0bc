"""Carries the changes of dqn_atari.py to the other agents, and adds their new versions to the history.

The algorithm, above the line of = signs, differs between agents. What has changed there since the last sync is merged
into each, except where the agent has text of its own.

The runtime is copied. In it, a section runs from one "# ---- Name ----" heading to the next. Each agent gets the
sections of dqn_atari.py, in its order, except for those that SOURCES takes from elsewhere.
"""

import difflib
import re
import sys
import tomllib
from pathlib import Path

from history import record

from dqnpro.runs.algorithms import SCRIPTS
from dqnpro.runs.history import current
from dqnpro.scripts.merge import CONFLICT, merge

BASE = "dqn_atari.py"
# By agent, the file that each of its other sections comes from. Where that is the agent itself, it owns the section.
SOURCES = {
    "dqn_per_atari.py": {"Prioritised replay": "dqn_per_atari.py"},
    "rainbow_pro_atari.py": {"Prioritised replay": "dqn_per_atari.py"},
    "dqn_gym.py": dict.fromkeys(["Environment", "Task", "Observations", "Replay"], "dqn_gym.py"),
}
HEADING = re.compile(r"^(?=# ---- .+ -+$)", re.MULTILINE)


def read(name: str) -> tuple[str, dict[str, str]]:
    """The text before the first heading, and the sections by name."""
    top, *parts = HEADING.split(Path(name).read_text(encoding="utf-8"))
    sections = {part.partition("\n")[0].strip("#- "): part for part in parts}
    if not parts or len(sections) < len(parts):
        raise ValueError(f"{name} has no section heading, or has one twice")
    return top, sections


def merged_algorithm(agent: str) -> str:
    last_synced = HEADING.split(current()[Path(BASE).stem].source)[0]
    return merge(read(agent)[0], last_synced, read(BASE)[0], (agent, f"{BASE} at the last sync", BASE))


def copied_runtime(agent: str) -> str:
    present = read(agent)[1]
    sections, sources = read(BASE)[1], SOURCES.get(agent, {})
    order = list(sections)
    for name, source in sources.items():
        theirs = read(source)[1]
        if name not in theirs:
            raise ValueError(f"{source} lacks the section '{name}'")
        if name not in order:  # it goes after the section that it follows in its source
            before = list(theirs)[: list(theirs).index(name)]
            order.insert(max((order.index(x) + 1 for x in before if x in order), default=0), name)
        sections[name] = theirs[name]
    if strays := present.keys() - sections.keys():
        raise ValueError(f"{agent} has the section '{min(strays)}', which is neither in {BASE} nor in SOURCES")
    return "".join(sections[name] for name in order)


def main() -> None:
    """Nothing is written unless every agent can be. Each change is printed, so a misplaced edit is not lost."""
    try:
        texts = {agent: merged_algorithm(f"{agent}.py") + copied_runtime(f"{agent}.py") for agent in SCRIPTS}
    except ValueError as error:
        sys.exit(f"error: {error}")
    release = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]["version"]
    for agent, text in texts.items():
        path = Path(f"{agent}.py")
        old, new = path.read_text(encoding="utf-8"), CONFLICT.sub(r"\1", text)
        changes = difflib.unified_diff(old.splitlines(True), new.splitlines(True), path.name, path.name, n=0)
        sys.stdout.writelines(changes)
        if new != old:
            path.write_text(new, encoding="utf-8")
        record(agent, release, new)
    for agent, text in texts.items():
        for conflict in CONFLICT.finditer(text):
            print(f"warning: {agent}.py keeps its own text here; edit it if it needs the change", file=sys.stderr)
            print(conflict[0], file=sys.stderr)


if __name__ == "__main__":
    main()
