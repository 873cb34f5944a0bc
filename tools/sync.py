"""Make every agent the text of dqn_atari.py around the agent's own docstring and blocks.

A block runs from a line "# >>> NAME" to a line "# <<< NAME", and may hold other blocks. An agent lists those that it
owns near its top. One that dqn_atari.py lacks stays just after the block that it follows in the agent.

    python tools/sync.py dqn_atari.py dqn_pro_atari.py ...
"""

import difflib
import re
import sys
from pathlib import Path

DOCSTRING = re.compile(r'^""".*?"""\n', re.DOTALL | re.MULTILINE)
OWN_BLOCKS = re.compile(r"^# This agent's own blocks: ((?:.*,\n#)*.*)\n", re.MULTILINE)
MARK = re.compile(r"^ *# (>>>|<<<) (.+)\n", re.MULTILINE)


def find_blocks(text: str) -> dict[str, slice]:
    """Where each block lies, marks included, in the order of their ends."""
    blocks, opened = {}, []
    for mark in MARK.finditer(text):
        if mark[1] == ">>>":
            opened.append(mark)
        elif not opened or opened[-1][2] != mark[2] or mark[2] in blocks:
            raise ValueError(f"the mark '# <<< {mark[2]}' closes no block, or a second one of that name")
        else:
            blocks[mark[2]] = slice(opened.pop().start(), mark.end())
    if opened:
        raise ValueError(f"the block '{opened[-1][2]}' is never closed")
    return blocks


def spliced(base: str, agent: str) -> str:
    docstring, declaration = DOCSTRING.search(agent), OWN_BLOCKS.search(agent)
    if not docstring or not declaration:
        raise ValueError("an agent needs a docstring, and a line '# This agent's own blocks: NAME, NAME'")
    own = {name.strip(" #\n") for name in declaration[1].split(",")}
    blocks, in_base = find_blocks(agent), find_blocks(base)
    if missing := own - blocks.keys():
        raise ValueError(f"it owns the block '{min(missing)}', and has no such block")

    def is_owned(inner: slice) -> bool:
        return any(blocks[name].start <= inner.start < blocks[name].stop for name in own)

    if strays := [name for name, block in blocks.items() if name not in in_base and not is_owned(block)]:
        raise ValueError(f"the block '{strays[0]}' is neither the base's nor listed as its own")

    text = base
    for name in sorted(own, key=lambda name: blocks[name].start):
        block, present = blocks[name], find_blocks(text)
        if name in present:
            text = text[: present[name].start] + agent[block] + text[present[name].stop :]
            continue
        before = [other for other in blocks if blocks[other].stop <= block.start and other in present]
        if not before or agent[blocks[before[-1]].stop : block.start].strip():
            raise ValueError(f"the block '{name}' is not the base's, so it must come just after another block")
        end = present[before[-1]].stop
        text = text[:end] + agent[blocks[before[-1]].stop : block.stop] + text[end:]
    text = DOCSTRING.sub(lambda _: docstring[0], text, count=1)
    return OWN_BLOCKS.sub(lambda _: declaration[0], text, count=1)


def main(base: Path, *agents: Path) -> None:
    """Nothing is written unless every agent can be. Each change is printed, so an edit outside a block is not lost."""
    texts, results = {path: path.read_text(encoding="utf-8") for path in (base, *agents)}, {}
    for path, text in texts.items():
        try:
            find_blocks(text)
            results[path] = text if path == base else spliced(texts[base], text)
        except ValueError as error:
            sys.exit(f"error: {path}: {error}")
    for path in agents:
        old, new = texts[path].splitlines(keepends=True), results[path].splitlines(keepends=True)
        sys.stdout.writelines(difflib.unified_diff(old, new, str(path), str(path), n=0))
        if old != new:
            path.write_text(results[path], encoding="utf-8")
        print(f"{path}: in step")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
