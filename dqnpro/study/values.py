"""How lists, values, ranges and flags are spelled."""

import functools
import math
import re
from collections.abc import Iterator, Sequence

from dqnpro.errors import BadInput
from dqnpro.scripts.flags import Flag

NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)", re.IGNORECASE | re.ASCII)
SET_FOR_EACH_RUN = ("env-id", "seed", "run-dir", "eval-model")
MAX_RUNS = 100_000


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


def check_commas(axis: str, text: str, flag: Flag, is_one_value: bool) -> None:
    """Refuses a comma that was probably not meant to separate two values."""
    thousands = re.search(r"(?<![\d.e-])[1-9]\d{0,2}(,\d{3})*,0\d\d(,\d{3})*(?!\d)", text)  # as in 10,000
    if is_one_value or flag.number is int:
        thousands = thousands or re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+" if is_one_value else r"[1-9],\d{3}", text)
    meant = text.replace(thousands[0], thousands[0].replace(",", "")) if thousands and flag.number else None
    if flag.several and re.fullmatch(r"\d+(,\d+)+", text):
        sizes = list(map(int, text.split(",")))  # the values of a sweep rise, and the layers of a network seldom do
        meant = f"'{text.replace(',', ' ')}'" if is_one_value or sizes != sorted(set(sizes)) else None
    if meant:
        several = f"If you mean several values, write '{text.replace(',', ', ')}'"
        raise BadInput(f"a comma separates the values of {axis}, so {text} should probably be {meant}. {several}")


def whole_numbers(name: str, text: str) -> list[int]:
    """A list such as 0,1,2, in which 0-4 stands for five numbers."""
    numbers: list[int] = []
    for item in split(text):
        ends = re.fullmatch(r"(\d+)(?:-(\d+))?", item, re.ASCII)
        if not (ends and 0 <= int(ends[2] or ends[1]) - int(ends[1]) < MAX_RUNS):
            raise BadInput(f"--{name} takes whole numbers, as in 0,1,2 or 0-2, and not '{text}'")
        numbers += range(int(ends[1]), int(ends[2] or ends[1]) + 1)
    return list(dict.fromkeys(numbers))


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


def typed(text: str, several: bool) -> bool | str | list[str]:
    """A value as flag_words takes it."""
    return {"true": True, "false": False}.get(text.lower(), text.split() if several else text)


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
