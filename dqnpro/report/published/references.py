"""--reference: the user's own low and high score for each task."""

from dataclasses import replace
from pathlib import Path

from dqnpro.errors import BadInput
from dqnpro.games import atari_game
from dqnpro.report.methods.method import Method, runs_of
from dqnpro.report.published.numerals import decimal_mark, value_of
from dqnpro.report.published.task_names import TaskNames
from dqnpro.report.published.user_table import read_table
from dqnpro.runs.references import USERS, Reference
from dqnpro.terminal import Note

LOW, HIGH = {"low", "min", "random"}, {"high", "max", "human"}  # the names that the two columns may have


def read_references(path: Path, tasks: TaskNames, note: Note) -> dict[str, Reference]:
    """The reference of each of the report's tasks that the file lists. A note says what was read."""
    table = read_table(path, tasks)
    games, lows, highs = table.games, table.column(LOW, "the low score"), table.column(HIGH, "the high score")
    if not (games and lows and highs):
        raise BadInput(f"{path} needs the columns game, low and high, with a row for each game")
    table.check_split_numbers([lows, highs])
    task_of = tasks.match(games.cells, note)
    mark = decimal_mark(lows.cells + highs.cells, table.separator)
    references: dict[str, Reference] = {}
    for game, low, high in zip(games.cells, lows.cells, highs.cells, strict=True):
        task = task_of.get(game.text)
        if task is None:
            continue
        if task in references:
            raise game.error(f"{task} has a second row; keep one")
        reference = Reference(value_of(low, mark, "the low score"), value_of(high, mark, "the high score"), USERS)
        if reference.high <= reference.low:
            raise game.error(f"the high score of {task}, {high.text}, must be greater than its low score, {low.text}")
        references[task] = reference
    if not references:
        raise BadInput(f"{path} has no score on any game of these runs, such as {tasks.examples}")

    read = [f"{task} from {low:.12g} to {high:.12g}" for task, (low, high, _) in references.items()]
    note(f"{path}: read {', '.join(read)}")
    if unused := [column.name for column in table.columns if column not in (games, lows, highs)]:
        note(f"{path}: these columns are left out: {', '.join(name or 'one without a name' for name in unused)}")
    if unknown := [cell.text for cell in games.cells if cell.text not in (*task_of, "") and not atari_game(cell.text)]:
        note(f"{path}: these match no game of the report, and are left out: {', '.join(unknown)}")
    if apart := [task for task, run in tasks.runs.items() if run.reference and task not in references]:
        note(f"{path} does not list {', '.join(apart)}, whose built-in scale is aggregated apart from this file's")
    return references


def with_references(path: Path, methods: list[Method], note: Note) -> list[Method]:
    """The methods, whose runs on the file's tasks are now normalised by it."""
    references = read_references(path, TaskNames(runs_of(methods)), note)
    return [
        replace(method, runs=[replace(run, given_reference=references.get(run.task)) for run in method.runs])
        for method in methods
    ]
