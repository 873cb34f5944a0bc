"""Finds the table in a file that a user typed or pasted. The names of its games show where it is."""

import itertools
import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from dqnpro.errors import BadInput
from dqnpro.files import read_text
from dqnpro.games import letters
from dqnpro.report.published.numerals import Cell, readings
from dqnpro.report.published.task_names import TaskNames
from dqnpro.runs.sheets import Line, check_width, split_lines

SEPARATORS = ",;\t|"
# Names of columns, as `letters` spells them.
GAME = {"game", "games", "env", "envid", "environment", "task", "title"}
TEXT = {"note", "notes", "comment", "comments", "remark", "remarks", "source", "citation", "url"}
OTHER_NUMBERS = set(
    """n no nr number id index rank year seed seeds run runs episodes frames steps min max low high lower upper median
    total sum diff difference gain improvement ratio norm normscore diverged""".split()
)
# Words that show, anywhere in a name, that it stands for a spread, a count or normalised scores.
NOT_RAW = set(
    """std sd stdev stddev dev deviation se sem stderr err error var variance ci ± normalised normalized hns percent
    % episodes""".split()
)
SPREAD_IN_NAME = re.compile(r"(?<=\w)\s*(\([^()]*±[^()]*\)|±\s*[\w.]+)$")  # "DQN (± std)" heads cells like 401 ± 27
QUOTED_WORDS = re.compile(r'(?<!")"([\w ]+)"(?= +\w)')  # in a sentence, such as: "k" means thousands
WHOLE = re.compile(r"\D?\d+")  # with any kind of sign


class Column(NamedTuple):
    header: Cell
    cells: list[Cell]

    @property
    def name(self) -> str:
        return SPREAD_IN_NAME.sub("", " ".join(self.header.text.split()))

    @property
    def is_text(self) -> bool:
        if letters(self.name) in ("paper", "reference"):  # it holds that paper's scores, or else says whose they are
            return not all(cell.is_blank or readings(cell.text) for cell in self.cells)
        return letters(self.name) in TEXT or not any(re.search(r"\d", cell.text) for cell in self.cells)


class UserTable(NamedTuple):
    path: Path
    separator: str
    columns: list[Column]  # but for the empty ones and pandas' index
    games: Column | None  # None if the header names the games

    def column(self, names: Collection[str], what: str) -> Column | None:
        """The one column that has any of these names."""
        found = [column for column in self.columns if letters(column.name) in names]
        if len(found) > 1:
            raise found[0].header.error(f"{found[0].name} and {found[1].name} could both be {what}; delete one")
        return found[0] if found else None

    def check_split_numbers(self, scores: list[Column]) -> None:
        """Without quotes, 5,286 is two cells. If the row has room for both, a number lands where none is expected."""
        for before, column in itertools.pairwise(self.columns if self.separator == "," else []):
            may_be_game = self.games is None and letters(column.name) not in TEXT
            if before not in scores or column in scores or is_other_number(column.name) or may_be_game:
                continue
            for i, cell in enumerate(column.cells):
                if readings(cell.text) and any(WHOLE.fullmatch(score.cells[i].text) for score in scores):
                    cause = f"{cell.text}, under {column.name}, could be the rest of a number that a comma has split"
                    raise cell.error(f"{cause}; write the number without a comma, or delete the column {column.name}")


def is_other_number(name: str) -> bool:
    """Whether a column or a row with this name holds numbers that are not raw scores."""
    name = re.sub(r"\b(\w)\.", r"\1", name.lower().replace("+/-", "±"))  # s.d. is sd
    return letters(name) in OTHER_NUMBERS | {""} or not NOT_RAW.isdisjoint(re.findall(r"[a-z]+|[±%]", name))


def is_index(column: Column) -> bool:
    return letters(column.name) in ("", "unnamed0", "index") and all(cell.text.isdigit() for cell in column.cells)


def find_header(path: Path, lines: list[Line], tasks: TaskNames) -> Line:
    with_games = [line for line in lines if any(map(tasks.is_game, line.cells))]
    if not with_games:
        example = f"a header and a row for each game, such as {tasks.examples}"
        raise BadInput(f"{path} has no score on any game of these runs; it needs {example}, with commas between cells")
    first = with_games[0]
    if len(with_games) == 1 and first is not lines[-1] and not any(map(readings, first.cells)):
        return first  # it names the games, and the rows below are methods
    above = lines[: lines.index(first)]
    if not above:
        raise BadInput(f"{path}, line {first.number}: the table has no header; add a line that names its columns")
    return next((line for line in above if GAME & set(map(letters, line.cells))), above[0])


def read_table(path: Path, tasks: TaskNames) -> UserTable:
    text = QUOTED_WORDS.sub(r"\1", read_text(path))

    def games_found(separator: str) -> int:
        lines = split_lines(path, text, separator, strict=False)
        return sum(any(map(tasks.is_game, line.cells)) for line in lines if len(line.cells) > 1)

    separator = max(SEPARATORS, key=games_found)
    # A line with nothing but its first cell is a title or a footnote, and holds no score.
    lines = [line for line in split_lines(path, text, separator) if any(line.cells[1:])]
    header = find_header(path, lines, tasks)
    rows = [line for line in lines if line.number > header.number and letters("".join(line.cells))]
    for row in rows:
        check_width(path, row, header)

    columns = []
    for i, name in enumerate(header.cells):
        cells = [Cell(path, row.number, "".join(row.cells[i : i + 1])) for row in rows]
        if any(cell.text for cell in cells):
            columns.append(Column(Cell(path, header.number, name), cells))
    if columns and is_index(columns[0]):
        columns.pop(0)
    with_games = [column for column in columns if any(tasks.is_game(cell.text) for cell in column.cells)]
    games = max(with_games, key=lambda column: letters(column.name) in GAME, default=None)
    return UserTable(path, separator, columns, games)
