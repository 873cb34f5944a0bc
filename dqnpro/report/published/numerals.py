"""Numbers as papers print them and people type them."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from dqnpro.errors import BadInput
from dqnpro.games import letters

MINUS_SIGNS = str.maketrans(dict.fromkeys("−–—‐‑", "-"))
SPREAD = re.compile(r"(?<=\d|[kKM])[*†‡\s]*(±|\+/?-|[(\[]).*", re.DOTALL)  # as in 401.2 ± 26.9, or 401.2 (26.9)
MULTIPLES = {"": 1, "k": 1e3, "K": 1e3, "M": 1e6}


def numeral(point: str, thousands: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{thousands}\s]\d{{3}})+"
    return re.compile(rf"([-+]?)\s?(?=[{point}]?\d)({whole})?(?:[{point}](\d*))?([eE][-+]?\d+)?\s?([kKM]?)")


NUMERALS = {".": numeral(".", thousands=","), ",": numeral(",", thousands=".")}  # by decimal mark


class Cell(NamedTuple):
    path: Path
    line: int
    text: str

    def error(self, cause: str) -> BadInput:
        return BadInput(f"{self.path}, line {self.line}: {cause}")

    @property
    def is_blank(self) -> bool:
        """Whether it is empty, a dash, or another way to say that there is no value."""
        return letters(self.text) in ("", "na", "nan", "none", "null")


def readings(text: str) -> dict[str, float]:
    """The value under each decimal mark that fits the text. A spread, bold type and a footnote's mark are ignored."""
    text = SPREAD.sub("", text.translate(MINUS_SIGNS)).strip("*†‡ ")
    values = {}
    for mark, pattern in NUMERALS.items():
        if match := pattern.fullmatch(text):
            sign, whole, fraction, exponent, multiple = match.groups("")
            digits = re.sub(r"\D", "", whole)
            values[mark] = float(f"{sign}0{digits}.{fraction}{exponent}") * MULTIPLES[multiple]
    return {mark: value for mark, value in values.items() if math.isfinite(value)}


def decimal_mark(cells: Iterable[Cell], separator: str) -> str | None:
    """A file has one decimal mark, which a number such as 71.8 shows. None if nothing shows it."""
    shown: dict[str, Cell] = {}
    has_points = False
    for cell in cells:
        marks = list(readings(cell.text))
        if len(marks) == 1:
            shown.setdefault(marks[0], cell)
        has_points |= bool(marks) and "." in cell.text
    if len(shown) > 1:
        first, second = shown.values()
        clash = f"{second.text} and {first.text} (line {first.line}) use points and commas in different ways"
        raise second.error(f"{clash}; write every number with a decimal point and no thousands separator")
    # Where commas separate the cells, a point is a decimal point unless another number says otherwise.
    return next(iter(shown), "." if separator == "," and has_points else None)


def value_of(cell: Cell, mark: str | None, what: str) -> float:
    values = readings(cell.text)
    if not values:
        advice = "give it in the game's own points" if "%" in cell.text else "correct it, or delete its row or column"
        raise cell.error(f"{what} must be a number, not {cell.text!r}; {advice}")
    small, large = min(values.values(), key=abs), max(values.values(), key=abs)
    if mark is None and small != large:
        remedy = f"write {large:.12g} or {small:.4f}"
        raise cell.error(
            f"{cell.text} could be {large:.12g} or {small:.12g}, and no other number shows which; {remedy}"
        )
    return values[mark] if mark else small
