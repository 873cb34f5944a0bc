"""Adds a version of an agent to dqnpro/runs/history.jsonl, which `make sync` does for each agent that has changed."""

import json
import zlib
from collections import defaultdict

from dqnpro.runs import history
from dqnpro.runs.versions import checksum

SHORTEST_SLICE = 25  # in characters: a slice takes about as many to write down


def crc(lines: list[str]) -> int:
    return zlib.crc32("".join(lines).encode())


def shared_length(ours: list[str], start: int, theirs: list[str], their_start: int) -> int:
    limit = min(len(ours) - start, len(theirs) - their_start)
    return next((n for n in range(limit) if ours[start + n] != theirs[their_start + n]), limit)


def in_parts(lines: list[str], earlier: dict[int, list[str]]) -> list[str | tuple[int, int, int]]:
    """The text as the longest slices of the earlier texts, and the lines that none of them has."""
    places = defaultdict(list)
    for key, text in earlier.items():
        for number, line in enumerate(text):
            places[line].append((key, number))
    parts: list[str | tuple[int, int, int]] = []
    done = 0
    while done < len(lines):
        matches = [(shared_length(lines, done, earlier[key], start), key, start) for key, start in places[lines[done]]]
        length, key, start = max(matches, default=(0, 0, 0))
        if len("".join(lines[done : done + length])) >= SHORTEST_SLICE:
            parts.append((key, start, start + length))
            done += length
        else:
            parts.append(lines[done])
            done += 1
    return parts


def record(agent: str, release: str, source: str) -> None:
    lines, current = source.splitlines(keepends=True), history.current()
    if agent in current and current[agent].lines == lines:
        return
    text = in_parts(lines, {crc(original.lines): original.lines for original in current.values()})
    entry = {"agent": agent, "release": release, "checksum": checksum(source.encode()), "crc": crc(lines), "text": text}
    with history.HISTORY.open("a", encoding="utf-8") as file:
        print(json.dumps(entry, ensure_ascii=False, separators=(",", ":")), file=file)
    history.originals.cache_clear()
