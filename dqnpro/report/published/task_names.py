"""Matches the names of games in a user's table to the tasks of a report."""

import json
import re
from collections.abc import Iterable

from dqnpro.games import atari_game, letters
from dqnpro.report.published.numerals import Cell
from dqnpro.runs.run import Run
from dqnpro.terminal import Note

ARGUMENT = re.compile(r"\s+(?=\w+=)")  # as in "Maze-v0 size=9"


def short_ids(env_id: str) -> set[str]:
    """The id with and without its namespace and its version, as `letters` spells it."""
    ids = [env_id, re.sub(r".*[:/]", "", env_id)]
    return {letters(name) for full in ids for name in (full, re.sub(r"-v\d+$", "", full))}


def arguments_of(run: Run) -> set[str]:
    kwargs = json.loads(run.env_kwargs or "{}")
    return {f"{name}={json.dumps(value)}" for name, value in kwargs.items()} | set(ARGUMENT.split(run.variant))


class TaskNames:
    def __init__(self, runs: Iterable[Run]) -> None:
        self.runs = {run.task: run for run in runs}  # one of each task
        self.ids = {task: short_ids(run.game) for task, run in self.runs.items()}

    @property
    def examples(self) -> str:
        return ", ".join(sorted(self.runs)[:3])

    def is_game(self, name: str) -> bool:
        """Whether this is one of the 57 Atari games, or a form of one of the report's environments."""
        env_id = letters(ARGUMENT.split(name)[0])
        return bool(atari_game(name)) or any(env_id in ids for ids in self.ids.values())

    def exact(self, name: str) -> list[str]:
        if name in self.runs:
            return [name]
        return [
            task for task, run in self.runs.items() if letters(name) == letters(task) or atari_game(name) == run.game
        ]

    def loose(self, name: str) -> list[str]:
        env_id, *arguments = ARGUMENT.split(name)
        tasks = [task for task, ids in self.ids.items() if letters(env_id) in ids]
        return [task for task in tasks if arguments_of(self.runs[task]).issuperset(arguments)]

    def match(self, cells: Iterable[Cell], note: Note) -> dict[str, str]:
        """The task of each name that has one. A name may leave out whatever is not needed to tell the tasks apart."""
        names = {cell.text: cell for cell in cells}
        taken = {task for name in names for task in self.exact(name)}
        tasks = {}
        for name, cell in names.items():
            found = self.exact(name) or self.loose(name)
            if atari_game(name) and not self.exact(name):  # beside MinAtar/Breakout-v0, Breakout is the Atari game
                found = [task for task in found if task not in taken]
            if len(found) > 1:
                raise cell.error(f"{name} could be {' or '.join(found)}; write which")
            if found:
                tasks[name] = found[0]
                if atari_game(name) and not self.exact(name):
                    note(f"{cell.path}: {name} is taken for {found[0]}, and not for the Atari game")
        return tasks
