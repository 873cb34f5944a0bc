"""Versions of a script. tools/checksums.py imports this module, so it needs only the standard library."""

import ast
import json
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path

OUR_CHECKSUMS = Path(__file__).with_name("checksums.json")  # by release, and then by script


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
def version(source: bytes) -> str:
    """The name of our script, if this is one of ours unedited, and otherwise the checksum."""
    releases = json.loads(OUR_CHECKSUMS.read_bytes()).values()
    ours = {known: script for scripts in releases for script, known in scripts.items()}
    found = checksum(source)
    return ours.get(found, found)
