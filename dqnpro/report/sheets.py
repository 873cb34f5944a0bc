"""CSV files, as people and spreadsheets save them."""

import csv
import io
import math
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from dqnpro.errors import BadInput

FORMULA = re.compile(r"'*\s*[=+@-]")  # a spreadsheet would run text that starts like this, but for an apostrophe
DECIMAL_COMMA = re.compile(r"[-+]?[\d.]+,\d+([eE][-+]?\d+)?")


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

    def number(self, column: str, whole: bool = False) -> Any:
        with suppress(ValueError):
            value = float(self.cells[column])
            if math.isfinite(value) and (value.is_integer() or not whole):
                return int(value) if whole else value
        raise self.refusal(column, "a plain whole number" if whole else "a plain number")

    def one_of(self, column: str, choices: Collection[str]) -> str:
        if self.cells[column] not in choices:
            raise self.refusal(column, f"one of {', '.join(choices)}")
        return self.cells[column]


def read_lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    """The number and the cells of each line that is not empty."""
    as_typed = dict(header=None, dtype=object, keep_default_na=False, skip_blank_lines=False, skipinitialspace=True)
    try:
        text = path.read_text(encoding="utf-8-sig")
        blank = text.removesuffix(text.lstrip()).count("\n")  # pandas tells the separator from its first line
        table = pd.read_csv(io.StringIO(text), sep=None, engine="python", skiprows=blank, **as_typed)
    except UnicodeError as error:
        raise BadInput(f"{path} is not UTF-8 text; save it as CSV in UTF-8") from error
    except (ValueError, csv.Error) as error:
        advice = "its first line must name the columns, and a cell that holds a comma, such as 1,234, needs quotes"
        raise BadInput(f"{path} is not a table ({str(error).strip()}); {advice}") from error
    for line, row in enumerate(table.to_numpy().tolist(), blank + 1):
        cells = [x.strip() for x in row if isinstance(x, str)]  # pandas fills up a short row
        if any(cells):
            yield line, [x.removeprefix("'") if FORMULA.match(x) else x for x in cells]


def read_rows(path: Path, column: Callable[[str], str]) -> list[Row]:
    """The first line names the columns, as `column` spells its cells."""
    lines = read_lines(path)
    line, names = next(lines, (1, []))
    header = [column(name) or " " * i for i, name in enumerate(names)]  # even those without a name must differ
    if twice := [name for name in header if header.count(name) > 1]:
        raise BadInput(f"{path}, line {line}: two columns are named {twice[0]}")
    rows = []
    for line, cells in lines:
        if any(names[len(cells) :]):
            raise BadInput(f"{path}, line {line}: this row has {len(cells)} cells, and the header has {len(names)}")
        rows.append(Row(path, line, dict(zip_longest(header, cells, fillvalue=""))))
    return rows


def write_csv(table: pd.DataFrame, path: Path) -> None:
    table.replace(f"^(?={FORMULA.pattern})", "'", regex=True).to_csv(path, index=False)
