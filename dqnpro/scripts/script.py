"""Finds and loads a training script: one of ours, a user's copy, or any other."""

import ast
import dataclasses
import functools
import re
import sys
import types
import typing
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from dqnpro.errors import BadInput

ROOT = Path(__file__).resolve().parents[2]


class Flag(NamedTuple):
    """What the launcher needs to know about a flag's type."""

    number: type[int] | type[float] | None = None  # set if the flag takes one number, and so can be searched
    several: bool = False  # it takes several words, as in --hidden-sizes 64 64
    choices: tuple[Any, ...] = ()  # the values of a Literal


class Script:
    """An agent is one of our scripts or a copy, and may be asked for the names that CONTRIBUTING.md lists.
    Any other script is a command, which is not imported unless it has a `find_game`, since importing it may train."""

    def __init__(self, path: Path, source: bytes) -> None:
        self.path, self.source = path, source
        self.name = short_name(path)
        self.module = types.ModuleType(f"script_{zlib.crc32(bytes(path))}")
        tree = ast.parse(source, path)
        functions = {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}
        self.is_agent = {"checked", "parse_args"} <= functions
        self.uses_torch = bool(re.search(rb"(?m)^(import .*|from )\btorch\b", source))
        if self.is_agent or ("find_game" in functions and re.search(rb"(?m)^if .*__main__", source)):
            self.module.__file__ = str(path)
            sys.modules[self.module.__name__] = self.module
            sys.path.insert(0, str(path.parent))  # as Python would run it
            exec(compile(tree, path, "exec"), vars(self.module))
        flags = hinted_flags(self.module.Args) if self.is_agent else annotated_flags(tree)
        self.flags = {name.replace("_", "-"): flag for name, flag in flags}
        self.parsed = functools.cache(lambda *words: self.module.parse_args(list(words)))  # parsing is slow

    def args(self, flags: tuple[str, ...], game: str, **settings: Any) -> Any:
        """An agent's checked `Args` for these flags on this game. Raises BadInput if the agent refuses them."""
        try:
            # Without a preset the game may choose one. With it, one parse serves all games.
            args = self.parsed(*flags) if "--preset" in flags else self.parsed(*flags, "--env-id", game)
            return self.module.checked(dataclasses.replace(args, env_id=game, **settings))
        except ValueError as error:
            raise BadInput(str(error)) from error
        except SystemExit as stop:  # its parser has printed the reason, or its help
            if not stop.code:
                raise
            raise BadInput(f"{self.path.name} cannot read the flags {' '.join(flags)}") from stop


def short_name(path: Path) -> str:
    return path.name.removesuffix(".py").removesuffix("_atari")


def describe(type_names: Iterable[str], choices: Iterable[Any] = ()) -> Flag:
    names = {name.lower() for name in type_names}
    several = bool(names & {"list", "tuple", "sequence"})
    number = float if "float" in names else int if "int" in names else None
    return Flag(None if several or "dict" in names else number, several, tuple(choices))


def hinted_flags(args_class: type) -> Iterator[tuple[str, Flag]]:
    """An agent's flags are the fields of its `Args`."""
    for name, hint in typing.get_type_hints(args_class).items():
        parts = typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else [hint]
        choices = [value for part in parts if typing.get_origin(part) is Literal for value in typing.get_args(part)]
        yield name, describe((getattr(part, "__name__", "") for part in parts), choices)


def annotated_flags(tree: ast.Module) -> Iterator[tuple[str, Flag]]:
    """A command is not imported, so its flags are the names that it annotates, as in a dataclass."""
    for node in ast.walk(tree):
        if isinstance(node, ast.AnnAssign):
            names = (getattr(part, "id", getattr(part, "attr", "")) for part in ast.walk(node.annotation))
            yield ast.unparse(node.target), describe(names)


imported = functools.cache(Script)


def load_script(path: Path, copy: Path | None = None) -> Script:
    """The script at this path. Given a stored copy, it is that copy's code under the script's path."""
    try:
        return imported(path, (copy or path).read_bytes())
    except Exception as error:
        raise BadInput(f"cannot load {copy or path} ({type(error).__name__}: {error})") from error


def find_script(name: str, folder: Path = Path()) -> Script:
    """One of our agents by its short name, such as dqn_pro, or the script at this path, relative to `folder`."""
    ours = {short_name(path): path for path in [*ROOT.glob("*_atari.py"), *ROOT.glob("*_gym.py")]}
    path = ours.get(name, folder / name)
    if not path.is_file():
        raise BadInput(f"'{folder / name}' is neither an agent ({', '.join(sorted(ours))}) nor a file")
    return load_script(path.resolve())
