"""Reads and writes the cells of CSV files, which a spreadsheet may have saved again."""

import csv
import io
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dqnpro.errors import BadInput
from dqnpro.files import read_text

FORMULA = re.compile(r"'*\s*[=+@-]")  # a spreadsheet would run text that starts like this, but for an apostrophe
DECIMAL_COMMA = re.compile(r"[-+]?[\d.]+,\d+([eE][-+]?\d+)?")


class Line(NamedTuple):
    number: int
    cells: list[str]


class Row(NamedTuple):
    path: Path
    line: int
    cells: dict[str, str]  # by column

    def error(self, cause: str) -> BadInput:
        return BadInput(f"{self.path}, line {self.line}: {cause}")

    def refusal(self, column: str, wanted: str) -> BadInput:
        text = self.cells[column]
        remedy = "; save it without decimal commas or thousands separators" if DECIMAL_COMMA.fullmatch(text) else ""
        return self.error(f"{column} must be {wanted}, not {text!r}{remedy}")

    def number(self, column: str, whole: bool = False, if_blank: float | None = None) -> Any:
        if if_blank is not None and not self.cells.get(column):
            return if_blank
        with suppress(ValueError):
            value = float(self.cells[column])
            if math.isfinite(value) and (value.is_integer() or not whole):
                return int(value) if whole else value
        raise self.refusal(column, "a plain whole number" if whole else "a plain number")

    def one_of(self, column: str, choices: Collection[str]) -> str:
        if self.cells[column] not in choices:
            raise self.refusal(column, f"one of {', '.join(choices)}")
        return self.cells[column]


def split_lines(path: Path, text: str, separator: str, strict: bool = True) -> Iterator[Line]:
    """The lines that are not empty. Under `strict`, a quote that is left open is refused."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True, strict=strict)
    number = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield Line(number, [cell.removeprefix("'") if FORMULA.match(cell) else cell for cell in cells])
            number = reader.line_num + 1
    except csv.Error as error:
        raise BadInput(f"{path}, line {number}: this is not a row of a table ({error}); check its quotes") from error


def check_width(path: Path, line: Line, header: Line) -> None:
    """A row may differ from the header in length only by empty cells at the end."""
    if any(line.cells[len(header.cells) :]) or any(header.cells[len(line.cells) :]):
        counts = f"this row has {len(line.cells)} cells, and the header (line {header.number}) has {len(header.cells)}"
        advice = "a row needs a cell for each column, and a cell that holds a comma, such as 1,234, needs quotes"
        raise BadInput(f"{path}, line {line.number}: {counts}; {advice}")


def read_lines(path: Path) -> Iterator[Line]:
    """The lines of a table that a report wrote. Its first line names the columns, and so shows the separator."""
    text = read_text(path)
    return split_lines(path, text, separator=max(",;\t", key=text.lstrip().partition("\n")[0].count))


def read_rows(path: Path, column: Callable[[str], str]) -> Iterator[Row]:
    """The rows below the header, whose names `column` respells."""
    lines = read_lines(path)
    header = next(lines, Line(1, []))
    names = [column(name) or " " * i for i, name in enumerate(header.cells)]  # even those without a name must differ
    if twice := [name for name in names if names.count(name) > 1]:
        raise BadInput(f"{path}, line {header.number}: two columns are named {twice[0]}")
    for line in lines:
        check_width(path, line, header)
        yield Row(path, line.number, dict(zip(names, line.cells + [""] * len(names), strict=False)))


def as_written(value: Any) -> Any:
    if isinstance(value, str) and FORMULA.match(value):
        return f"'{value}"
    return None if value != value else value  # NaN is an empty cell


def write_csv(rows: Iterable[Iterable[Any]], path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        csv.writer(file, lineterminator="\n").writerows(map(as_written, row) for row in rows)
