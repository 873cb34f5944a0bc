"""Finds and loads a training script: one of ours, a user's copy, or any other."""

import ast
import functools
import re
import sys
import types
import typing
import zlib
from pathlib import Path

from dqnpro.errors import BadInput

ROOT = Path(__file__).resolve().parents[1]


class Script:
    """An agent is one of our scripts or a copy, and may be asked for the names that CONTRIBUTING.md lists.
    Any other script is a command, which is not imported unless it has a `find_game`, since importing it may train."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = short_name(path)
        self.module = types.ModuleType(f"script_{zlib.crc32(bytes(path))}")
        source = path.read_bytes()
        tree = ast.parse(source, path)
        functions = {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}
        self.is_agent = {"checked", "parse_args"} <= functions
        self.uses_torch = bool(re.search(rb"(?m)^(import .*|from )\btorch\b", source))
        if self.is_agent or ("find_game" in functions and re.search(rb"(?m)^if .*__main__", source)):
            self.module.__file__ = str(path)
            sys.modules[self.module.__name__] = self.module
            sys.path.insert(0, str(path.parent))  # as Python would run it
            exec(compile(tree, path, "exec"), vars(self.module))
        kinds = typing.get_type_hints(self.module.Args) if self.is_agent else declared_types(tree)
        self.flags = {name.replace("_", "-"): str(kind) for name, kind in kinds.items()}  # each with its type, as text


def short_name(path: Path) -> str:
    return path.name.removesuffix(".py").removesuffix("_atari")


def declared_types(tree: ast.Module) -> dict[str, str]:
    """A command declares its flags as `name: type`, as in a dataclass."""
    declared = [node for node in ast.walk(tree) if isinstance(node, ast.AnnAssign)]
    return {ast.unparse(node.target): ast.unparse(node.annotation) for node in declared}


@functools.cache
def load_script(path: Path) -> Script:
    try:
        return Script(path)
    except Exception as error:
        raise BadInput(f"cannot load {path} ({type(error).__name__}: {error})") from error


def find_script(name: str) -> Script:
    """One of our agents by its short name, such as dqn_pro, or the script at this path."""
    ours = {short_name(path): path for path in [*ROOT.glob("*_atari.py"), *ROOT.glob("*_gym.py")]}
    path = ours.get(name, Path(name))
    if not path.is_file():
        raise BadInput(f"'{name}' is neither an agent ({', '.join(sorted(ours))}) nor a file")
    return load_script(path.resolve())
