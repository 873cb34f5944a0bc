"""Finds the user's own modules that a script or an environment imports. This runs in the script's process."""

import ast
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from dqnpro.scripts.children import INHERITED

Files = dict[str, Path]  # the originals, by their places among the kept code


def names_in(source: bytes, package: str) -> Iterator[str]:
    """What this code may import: by a statement anywhere in it, or by a string such as "my_env:Maze"."""
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                parent = package.rsplit(".", node.level - 1)[0] if node.level else None
                yield from (".".join(filter(None, [parent, node.module, alias.name])) for alias in node.names)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield from re.findall(r"^([\w.]+):[\w/.-]+$", node.value)


def files_of(name: str) -> Iterator[tuple[Path, Path]]:
    """The user's files that importing this name executes, each with the folder from which its name is counted."""
    parts = name.split(".")
    if parts[0] in INHERITED or parts[0] in ("", "__script__", *sys.stdlib_module_names):
        return
    with suppress(ValueError):  # a module that some library has made up has no spec
        spec = find_spec(parts[0])
        places: Any = (spec.submodule_search_locations or [spec.origin]) if spec else []
        for place in map(Path, filter(None, places)):
            if not ({"site-packages", "dist-packages"} & set(place.parts) or any(place.parent.glob("*.dist-info"))):
                for depth in range(1, len(parts) + 1):
                    stem = place.parent.joinpath(*parts[:depth])
                    paths = [stem / "__init__.py", stem.with_name(f"{stem.name}.py")]
                    yield from ((path, place.parent) for path in paths if path.is_file())


def own_files(names: list[str], script: Path) -> Files:
    """These modules and all that they import, as far as they are the user's. They are read, and not executed."""
    files: Files = {}
    waiting, seen = set(names), set()
    while waiting:
        name = waiting.pop()
        seen.add(name)
        for path, root in files_of(name):
            if path != script and path not in files.values():
                place = path.relative_to(root)
                files[str(place)] = path
                if path.is_relative_to(script.parent):  # the script may reach it by a path of its own making
                    files[str(path.relative_to(script.parent))] = path
                waiting |= set(names_in(path.read_bytes(), ".".join(place.parent.parts))) - seen
    return files


def modules_of_script(agent: Any, source: bytes) -> Files:
    """Call this before anything else has been imported. What loading added shows any import by a computed name."""
    return own_files([*names_in(source, ""), *sys.modules.keys() - INHERITED], Path(agent.__file__))


def modules_of_environment(agent: Any, package: str) -> Files:
    sys.path.append(os.getcwd())  # as dqn_gym.py does
    return own_files([package], Path(agent.__file__))
