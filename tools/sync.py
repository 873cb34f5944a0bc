"""Keep the agents' runtime the same. In it, a section runs from one "# ---- Name ----" heading to the next.

Each agent gets the sections of dqn_atari.py, in its order, except for those that SOURCES takes from elsewhere.
The algorithm, above the line of = signs, is written by hand in every agent.

    python tools/sync.py
"""

import difflib
import re
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from dqnpro.runs.algorithms import SCRIPTS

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


def synced(agent: str) -> str:
    top, present = read(agent)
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
    return top + "".join(sections[name] for name in order)


def main() -> None:
    """Nothing is written unless every agent can be. Each change is printed, so a misplaced edit is not lost."""
    agents = [f"{script}.py" for script in SCRIPTS]
    try:
        texts = {agent: synced(agent) for agent in agents}
    except ValueError as error:
        sys.exit(f"error: {error}")
    for agent, text in texts.items():
        old = Path(agent).read_text(encoding="utf-8")
        sys.stdout.writelines(difflib.unified_diff(old.splitlines(True), text.splitlines(True), agent, agent, n=0))
        if text != old:
            Path(agent).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
