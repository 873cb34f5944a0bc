"""Works out whose score each cell of a --scores table is, and refuses a table that could be read in two ways."""

import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

from dqnpro.errors import BadInput
from dqnpro.games import letters
from dqnpro.report.published.numerals import Cell, readings
from dqnpro.report.published.user_table import SPREAD_IN_NAME, Column, UserTable, is_other_number

LAYOUT = "the columns method, game and score"  # in this layout nothing is inferred, so it is every remedy
# Whole names of columns, as `letters` spells them.
METHOD = {"method", "methods", "agent", "algorithm", "algo", "model", "name"}
SCORE_WORDS = "mean|average|avg|final|raw|score|return|reward|result|value"
SCORE = re.compile(rf"({SCORE_WORDS}|eval|episodic|episode)*({SCORE_WORDS})s?")  # so eval_episodes, a count, is none


class Entry(NamedTuple):
    method: str
    game: Cell
    seed: int | None
    score: Cell


def plain(name: str) -> str:
    """A name without bold type, line breaks or control characters, and with one spelling of each letter."""
    name = " ".join(unicodedata.normalize("NFKC", name).replace("**", "").split())
    return "".join(filter(str.isprintable, name))


def method_name(cell: Cell) -> str:
    """The name that heads a column or a row of scores."""
    name = SPREAD_IN_NAME.sub("", plain(cell.text))
    if not name:
        raise cell.error("some scores have no method; name each column and row, or delete it")
    if readings(name) or SCORE.fullmatch(letters(name)) or re.fullmatch(r"(seed|run)\d+", letters(name)):
        raise cell.error(f"{name!r} does not name a method; give it the method's name, or use {LAYOUT}")
    return name


def seed_of(cell: Cell) -> int | None:
    if cell.is_blank:
        return None
    if match := re.fullmatch(r"(?:seed|run)?[ _]?(\d+)(?:[.,]0+)?", cell.text.lower()):
        return int(match[1])
    raise cell.error(f"a seed must be a whole number, not {cell.text!r}; delete the rows that summarise other rows")


def score_column(table: UserTable) -> Column:
    names = {letters(column.name) for column in table.columns}
    names = {"score"} if "score" in names else set(filter(SCORE.fullmatch, names))
    if column := table.column(names, "the score"):
        return column
    raise BadInput(f"{table.path} has a column of methods, but none that is named score; it needs {LAYOUT}")


def read_entries(table: UserTable, is_game: Callable[[str], bool]) -> tuple[list[Entry], list[str]]:
    """The scores, and the names of what is left out. A row holds one score, one game's, or one method's."""
    games, methods = table.games, table.column(METHOD, "the method")
    seed_column = table.column({"seed"}, "the seed") or table.column({"run"}, "the seed")
    if not table.columns:
        raise BadInput(f"{table.path} has no scores below its header; it needs {LAYOUT}")
    seeds = [seed_of(cell) for cell in seed_column.cells] if seed_column else [None] * len(table.columns[0].cells)
    others = [column for column in table.columns if column not in (games, methods, seed_column)]
    entries, left_out = [], []

    if games and methods and methods != games:
        used = [score_column(table)]
        for method, game, seed, score in zip(methods.cells, games.cells, seeds, used[0].cells, strict=True):
            entries.append(Entry(plain(method.text), game, seed, score))
    elif games:
        names = {column.name: method_name(column.header) for column in others if not column.is_text}
        used = [column for column in others if column.name in names and not is_other_number(names[column.name])]
        for column in used:
            for game, seed, score in zip(games.cells, seeds, column.cells, strict=True):
                entries.append(Entry(names[column.name], game, seed, score))
    else:
        methods = methods or others.pop(0)
        used = [column for column in others if is_game(column.name)]
        if is_game(methods.name):
            raise methods.header.error("the rows have no names; add a first column that names each row's method")
        for i, name in enumerate(map(method_name, methods.cells)):
            if is_other_number(name):
                left_out.append(name)
            else:
                entries += [Entry(name, column.header, seeds[i], column.cells[i]) for column in used]

    table.check_split_numbers(used)
    entries = [entry for entry in entries if not entry.score.is_blank]
    for entry in entries:
        check_labels(entry, is_game)
    return entries, left_out + [column.name or "one without a name" for column in others if column not in used]


def check_labels(entry: Entry, is_game: Callable[[str], bool]) -> None:
    text = entry.score.text
    if text[0].isalpha() and not is_game(entry.game.text):  # the scores below it might be another method's
        raise entry.score.error(f"{text!r} is no score; the file must hold one table, with one line as its header")
    if not entry.game.text or not entry.method:
        raise entry.score.error(f"{text!r} has no game or no method; name both in every row")
