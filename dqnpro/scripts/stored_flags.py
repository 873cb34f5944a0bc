"""The command line that gives an agent the settings of a stored run."""

import ast
import io
import json
import math
from contextlib import redirect_stderr, suppress
from enum import Enum
from types import ModuleType
from typing import Any

from dqnpro.errors import BadInput

CHOOSE_DEFAULTS = ("preset", "env_id")  # these flags decide the defaults of the others


def spelled(name: str, value: Any) -> list[str]:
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


def parsed(agent: ModuleType, words: list[str]) -> Any:
    try:
        with redirect_stderr(io.StringIO()):  # the parser would print its usage
            return agent.parse_args(words)
    except SystemExit:
        raise BadInput(f"{agent.__file__} does not accept {' '.join(words)}") from None


def flag_words(agent: ModuleType, settings: dict[str, Any]) -> list[str]:
    """The words for the settings that are not at the agent's defaults. Entries that are not its flags are ignored.

    The words are parsed back, so that a value which the command line would change is an error and not another run.
    """
    words = [word for name in CHOOSE_DEFAULTS if name in settings for word in spelled(name, settings[name])]
    args = parsed(agent, words)
    defaults = agent.flags_as_json(args)
    wanted = {name: as_in_config(value, defaults[name]) for name, value in settings.items() if name in defaults}
    for name, value in wanted.items():
        if value != defaults[name] and name not in CHOOSE_DEFAULTS:
            is_enum = isinstance(getattr(args, name), Enum)  # stored as Loss.HUBER, and typed as HUBER
            words += spelled(name, str(value).rpartition(".")[2] if is_enum else value)
    given = defaults | wanted
    for name, value in agent.flags_as_json(parsed(agent, words)).items():
        if value != given[name]:
            raise BadInput(f"{agent.__file__} would read the stored {name}, {given[name]!r}, as {value!r}")
    return words
