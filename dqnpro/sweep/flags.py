"""How lists, values and flags are spelled."""

import functools
import math
import re
from collections.abc import Sequence

from dqnpro.errors import BadInput

NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)", re.IGNORECASE | re.ASCII)


def spelling(value: str) -> str:
    """One spelling for a number, so that its runs have one folder."""
    return f"{float(value):.15g}" if NUMBER.fullmatch(value) else value


def meaning(value: str) -> str:
    """Equal for two spellings of one value."""
    return value.lower() if value.lower() in ("true", "false") else spelling(value)


@functools.cache
def meanings(name: str) -> list[str]:
    """The parts of a method's name, however its values are spelled."""
    return [meaning(part) for part in re.split("__|=", name)]


def takes_several(kind: str) -> bool:
    """Whether a flag of this type takes several words, as in --hidden-sizes 64 64."""
    return bool(re.search(r"\b(list|tuple|sequence)\[", kind, re.IGNORECASE))


def split(text: str, kind: str = "") -> list[str]:
    """A list's values, once each. Commas part them, except in a JSON object, and so do spaces between numbers."""
    values: dict[str, str] = {}
    for item in filter(str.strip, re.split(r",(?![^{]*\})", text)):
        is_list = all(map(NUMBER.fullmatch, item.split())) and not takes_several(kind)
        for value in item.split() if is_list else [item.strip()]:
            values.setdefault(meaning(value), spelling(value))
    return list(values.values())


def read_range(text: str) -> tuple[float, float]:
    low, _, high = (part.strip() for part in text.partition(":"))
    if not (NUMBER.fullmatch(low) and NUMBER.fullmatch(high) and 0 < float(low) < float(high) < math.inf):
        raise BadInput(f"a range is LOW:HIGH on a log scale, so 0 < LOW < HIGH < inf, and '{text}' is not one")
    return float(low), float(high)


def escaped(value: str) -> str:
    """A value as part of a folder's name."""
    return value.replace("%", "%25").replace("/", "%2F")


def flag_of(axis: str) -> str:
    return "target-network-frequency" if axis == "period" else axis


def flag_words(flag: str, value: str, kind: str) -> list[str]:
    if value.lower() in ("true", "false"):
        return [f"--{flag}" if value.lower() == "true" else f"--no-{flag}"]
    return [f"--{flag}", *(value.split() if takes_several(kind) else [value])]


def flag_values(words: Sequence[str]) -> dict[str, str]:
    """The flags among these words, each with the text that follows it."""
    values: dict[str, str] = {}
    name = ""
    for word in words:
        if word.startswith("--"):
            name, _, value = word[2:].partition("=")
            name = name.replace("_", "-")
            if name.startswith("no-"):
                name, value = name.removeprefix("no-"), "false"
            values[name] = value
        elif name:
            values[name] = f"{values[name]} {word}".strip()
    return values
