"""Runs that test what a copy has added to its parent. The functions that take a script run in a child process."""

import dataclasses
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import ModuleType
from typing import Any

from dqnpro.check import watch
from dqnpro.check.record import Record


def has_flag(source: str, flag: str) -> bool:
    fields = source.partition("\nclass Args:")[2].partition("\n    def ")[0]
    return f"\n    {flag.replace('-', '_')}: " in fields


def without(flags: list[str], words: list[str]) -> Iterator[str]:
    """The words of a command line, without these flags and their values."""
    is_kept = True
    for word in words:
        if word.startswith("--"):
            name = re.split("[=.]", word[2:])[0].replace("_", "-")
            is_kept = name not in flags and name.removeprefix("no-") not in flags
        if is_kept:
            yield word


def train_parent(script: Any, flags: list[str], settings: dict[str, Any], source: str) -> Record:
    """The parent trains in the copy's process, where any environment that the copy registers is known."""
    parent = sys.modules["__parent__"] = ModuleType("__parent__")
    parent.__file__ = "its parent"  # for messages
    exec(source, vars(parent))
    return watch.train(parent, flags, settings)


def train_varied(script: Any, flags: list[str], settings: dict[str, Any], flag: str) -> tuple[str, Record | None]:
    """Trains with this flag turned down, or else at its default. Returns the values in words, and any such run."""
    args, name = script.checked(watch.make_args(script, flags, settings)), flag.replace("-", "_")
    value = getattr(args, name)
    # A weight is not set to 0, since `if args.lam:` may change a run through more than the penalty.
    turned_down = False if value is True else value / 1000 if isinstance(value, float) else value
    for other in (turned_down, getattr(script.Args(preset=args.preset), name, value)):
        with suppress(script.BadInput):
            if other != value and script.checked(dataclasses.replace(args, **{name: other})):
                return f"{value} as with {other}", watch.train(script, flags, settings | {name: other})
    return str(value), None
