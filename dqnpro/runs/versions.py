"""Which code is ours, and which edits are the same.

A script's version is a checksum that ignores comments and layout. Every version of one of our own scripts is called by
the script's name instead.
"""

import ast
import json
import zlib
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from dqnpro.errors import BadInput
from dqnpro.files import write_json
from dqnpro.runs import history

SAME_CODE = "same_code.json"  # in a sweep's folder: the groups of versions that --pool-code declared the same


def outline(node: object) -> str:
    """The code without its comments, docstrings and layout. ast.dump would differ from one Python to the next."""
    if isinstance(node, list):
        return f"[{','.join(filter(None, map(outline, node)))}]"
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return ""
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):  # some Pythons put empty strings among its parts
        return "f" + outline([part for part in node.values if getattr(part, "value", None) != ""])
    if isinstance(node, ast.AST):
        fields = [f"{name}={outline(value)}" for name, value in ast.iter_fields(node) if value not in (None, [])]
        return f"{type(node).__name__}({','.join(fields)})"
    return ascii(node)


def checksum(source: bytes) -> str:
    with suppress(SyntaxError):  # it may be written for a newer Python
        source = outline(ast.parse(source)).encode()
    return f"x{zlib.crc32(source):08x}"  # without the x, a spreadsheet would take 12e34567 for a number


@cache
def our_scripts() -> dict[str, str]:
    """The name of the script that each of our checksums belongs to."""
    return {entry["checksum"]: entry["agent"] for entry in history.entries()}


def named(code: str) -> str:
    """The name of our script if this checksum is one of ours, and otherwise the checksum itself."""
    return our_scripts().get(code, code)


@cache
def version(source: bytes) -> str:
    """The name of our script if this is one of ours unedited, such as "dqn_gym", and otherwise its checksum."""
    return named(checksum(source))


def merged(groups: Iterable[Iterable[str]]) -> list[set[str]]:
    """Groups that share a version become one: if A is the same as B, and B as C, then A is the same as C."""
    result: list[set[str]] = []
    for group in map(set, groups):
        joined = group.union(*(other for other in result if other & group))
        result = [other for other in result if not other & group] + [joined]
    return result


def same_code(out: Path) -> list[set[str]]:
    """The groups of versions that launches of this sweep declared to be the same."""
    path = out / SAME_CODE
    try:
        return merged(map(named, group) for group in json.loads(path.read_bytes()))
    except FileNotFoundError:
        return []
    except (ValueError, TypeError) as error:
        raise BadInput(f"{path} must be a JSON list of lists of code versions; restore it or delete it") from error


def declare_same(out: Path, versions: Iterable[str]) -> None:
    groups = merged([*same_code(out), versions])
    write_json(out / SAME_CODE, [sorted(group) for group in groups])
