"""How lists, values, ranges and flags are spelled."""

import functools
import math
import re
from collections.abc import Iterator, Sequence

from dqnpro.errors import BadInput

NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)", re.IGNORECASE | re.ASCII)
SET_FOR_EACH_RUN = ("env-id", "seed", "run-dir", "eval-model")


def spelling(value: str) -> str:
    """One spelling for a number, so that its runs have one folder."""
    return f"{float(value):.15g}" if NUMBER.fullmatch(value) else value


def meaning(value: str) -> str:
    """Equal for two spellings of one value."""
    return value.lower() if value.lower() in ("true", "false") else spelling(value)


@functools.cache
def identity(name: str) -> frozenset[tuple[str, str]]:
    """Equal for two spellings of one method's name, such as dqn_pro__c=Inf and dqn_pro__c=inf."""
    script, *settings = name.split("__")
    parts = (setting.partition("=") for setting in settings)
    return frozenset([("", script), *((axis_of(flag), meaning(value)) for flag, _, value in parts)])


def items(text: str) -> Iterator[str]:
    """The text between commas. A comma within brackets, as in a JSON object, separates nothing."""
    item, depth = "", 0
    for token in re.findall(r'"(?:\\.|[^"\\])*"|.', text, re.DOTALL):
        depth += (token in "{[") - (token in "}]")
        if token == "," and depth <= 0:
            yield item
            item = ""
        else:
            item += token
    yield item


def split(text: str, several: bool = False) -> list[str]:
    """A list's values, once each. Spaces also separate numbers, unless one value is `several` words."""
    values: dict[str, str] = {}
    for item in filter(str.strip, items(text)):
        is_list = all(map(NUMBER.fullmatch, item.split())) and not several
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


def axis_of(flag: str) -> str:
    """An axis is a flag whose values a study varies. It has the flag's name, except that the longest is `period`."""
    name = flag.replace("_", "-")
    return "period" if name == "target-network-frequency" else name


def flag_of(axis: str) -> str:
    return "target-network-frequency" if axis == "period" else axis


def config_name(axis: str) -> str:
    return flag_of(axis).replace("-", "_")


def flag_words(flag: str, value: str, several: bool = False) -> list[str]:
    if value.lower() in ("true", "false"):
        return [f"--{flag}" if value.lower() == "true" else f"--no-{flag}"]
    return [f"--{flag}", *(value.split() if several else [value])]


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
