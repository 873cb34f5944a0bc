"""What an agent makes of its flags. These functions take its module, and so run in its process."""

import ast
import dataclasses
import functools
import json
import math
import types
import typing
from contextlib import suppress
from enum import Enum
from typing import Any, Literal, NamedTuple

from dqnpro.errors import BadInput

CHOOSE_DEFAULTS = ("preset", "env_id")  # these flags decide the defaults of the others


class Flag(NamedTuple):
    """What the launcher needs to know about a flag's type."""

    number: type[int] | type[float] | None = None  # set if the flag takes one number, and so can be searched
    several: bool = False  # it takes several words, as in --hidden-sizes 64 64
    choices: tuple[Any, ...] = ()  # the values of a Literal


def flags_of(agent: Any) -> dict[str, Flag]:
    """The fields of its `Args`, by the names that users type."""
    flags = {}
    for name, hint in typing.get_type_hints(agent.Args).items():
        parts = typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else [hint]
        choices = [value for part in parts if typing.get_origin(part) is Literal for value in typing.get_args(part)]
        several = any(getattr(part, "__name__", "").lower() in ("list", "tuple", "sequence") for part in parts)
        number = float if float in parts else int if int in parts else None
        flags[name.replace("_", "-")] = Flag(None if several else number, several, tuple(choices))
    return flags


def game_of(agent: Any, name: str | None) -> str:
    return str(agent.find_game(name) if name else parsed(agent).env_id)


@functools.cache  # parsing is slow
def parsed(agent: Any, *words: str) -> Any:
    try:
        return agent.parse_args(list(words))
    except SystemExit:  # its parser has printed the reason
        raise BadInput(f"{agent.__file__.rpartition('/')[2]} cannot read the flags {' '.join(words)}") from None


def checked_args(agent: Any, flags: tuple[str, ...], game: str, changes: dict[str, Any]) -> Any:
    # Without a preset the game may choose one. With it, one parse serves all games.
    args = parsed(agent, *flags) if "--preset" in flags else parsed(agent, *flags, "--env-id", game)
    args = agent.checked(dataclasses.replace(args, env_id=game, **changes))
    ale_settings = getattr(args, "mode", None), getattr(args, "difficulty", None)
    if hasattr(agent, "Emulator") and ale_settings != (None, None):
        start_emulator(agent, game, *ale_settings)
    return args


@functools.cache
def start_emulator(agent: Any, game: str, mode: int | None, difficulty: int | None) -> None:
    """Only the game's ROM knows which modes and difficulties it has."""
    args = agent.Args(env_id=game, mode=mode, difficulty=difficulty)
    agent.Emulator(args, agent.random_stream(args, "game"))


def settings_of(agent: Any, *run: Any) -> dict[str, Any]:
    values = agent.flags_as_json(checked_args(agent, *run))
    return {name: value for name, value in values.items() if name not in agent.FREE_FLAGS}


def memory_of(agent: Any, *run: Any) -> tuple[int, float]:
    args = checked_args(agent, *run)
    return (agent.memory_needed(args), agent.memory_limit()) if hasattr(agent, "memory_needed") else (0, math.inf)


def flag_words(name: str, value: Any) -> list[str]:
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return [f"--{flag}" if value else f"--no-{flag}"]
    if isinstance(value, list):
        return [f"--{flag}", *map(str, value)]
    text = json.dumps(value) if isinstance(value, dict) else str(value)
    return [f"--{flag}={text}"] if text.startswith("-") else [f"--{flag}", text]


def as_in_config(value: Any, default: Any) -> Any:
    """A runs.csv has a list or a dict as Python prints it, and infinity as a number. config.json does not."""
    if isinstance(value, str) and value.startswith(("[", "{")) and not isinstance(default, str):
        with suppress(ValueError, SyntaxError):
            return ast.literal_eval(value)
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def words_for(agent: Any, settings: dict[str, Any], game: str) -> tuple[str, ...]:
    """The words are parsed back, so that a value which the command line would change is an error, not another run."""
    words = flag_words("preset", settings["preset"]) if "preset" in settings else []
    args = parsed(agent, *words, "--env-id", game)
    defaults = agent.flags_as_json(args)
    wanted = {name: as_in_config(value, defaults[name]) for name, value in settings.items() if name in defaults}
    for name, value in wanted.items():
        if value != defaults[name] and name not in CHOOSE_DEFAULTS:
            is_enum = isinstance(getattr(args, name), Enum)  # stored as Loss.HUBER, and typed as HUBER
            words += flag_words(name, str(value).rpartition(".")[2] if is_enum else value)
    given = defaults | wanted
    for name, value in agent.flags_as_json(parsed(agent, *words, "--env-id", game)).items():
        if value != given[name]:
            raise BadInput(f"{agent.__file__} would read the stored {name}, {given[name]!r}, as {value!r}")
    return tuple(words)
