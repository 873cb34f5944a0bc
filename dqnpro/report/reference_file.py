"""--reference: the user's own low and high score for each task."""

from dataclasses import replace
from pathlib import Path

from dqnpro.report.folders import Note
from dqnpro.report.methods import Method, runs_of
from dqnpro.report.published import task_called
from dqnpro.report.references import USERS, Reference
from dqnpro.report.sheets import read_rows


def with_references(path: Path, methods: list[Method], note: Note) -> list[Method]:
    """The methods, whose runs on the file's tasks are now normalised by it."""
    games = {run.task: run.game for run in runs_of(methods)}
    references = {}
    for row in read_rows(path, str.lower):
        task = task_called(row.cells["game"], games, note)
        references[task] = Reference(row.number("low"), row.number("high"), USERS)
    return [
        replace(method, runs=[replace(run, given_reference=references.get(run.task)) for run in method.runs])
        for method in methods
    ]
