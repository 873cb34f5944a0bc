"""Which code is ours, and which edits are the same.

A script's version is a checksum that ignores comments and layout. Every version of one of our own scripts is called by
the script's name instead. tools/checksums.py imports this module, so it needs only the standard library.
"""

import ast
import json
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path

OUR_CHECKSUMS = Path(__file__).with_name("checksums.json")  # for each of our scripts, every version that it has had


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
    table = json.loads(OUR_CHECKSUMS.read_bytes())
    return {known: script for script, checksums in table.items() for known in checksums}


def named(code: str) -> str:
    """The name of our script if this checksum is one of ours, and otherwise the checksum itself."""
    return our_scripts().get(code, code)


@cache
def version(source: bytes) -> str:
    """The name of our script if this is one of ours unedited, such as "dqn_gym", and otherwise its checksum."""
    return named(checksum(source))
