"""Published scores, from a file that was typed or pasted, and their place beside ours."""

import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from dqnpro.errors import BadInput
from dqnpro.games import atari_game, letters
from dqnpro.report.algorithms import Algorithm
from dqnpro.report.folders import Note
from dqnpro.report.methods import Method, by_protocol, grouped, having, runs_of, tasks_of
from dqnpro.report.runs import Run, Tuning
from dqnpro.report.sheets import Row, read_rows

COLUMNS = dict.fromkeys(["method", "methods", "agent", "algorithm"], "method")
COLUMNS |= dict.fromkeys(["game", "games", "env", "envid", "environment", "task", "title"], "game")
COLUMNS |= {"score": "score", "return": "score", "seed": "seed"}
NO_SCORE = {"", "na", "nan"}  # as `letters` spells them, so a dash is among them
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")


class Entry(NamedTuple):
    method: str
    game: str  # as the file spells it
    row: Row
    column: str  # of its score

    @property
    def text(self) -> str:
        """The score, without the spread that a paper may print beside it."""
        return re.split(r"±|\+/?-", self.row.cells[self.column].replace("−", "-"))[0].strip()


def read_entries(path: Path) -> list[Entry]:
    rows = read_rows(path, lambda name: COLUMNS.get(letters(name), name))
    columns = [name for name in rows[0].cells if any(row.cells[name] for row in rows)] if rows else []
    if {"method", "game", "score"} <= set(columns):
        entries = [Entry(row.cells["method"], row.cells["game"], row, "score") for row in rows]
    elif len(columns) > 1 and not {"method", "score"} & set(columns):  # a paper's table
        games = "game" if "game" in columns else columns[0]
        numeric = [name for name in columns if any(re.search(r"\d", row.cells[name]) for row in rows)]
        names = [name for name in numeric if name not in (games, "seed")]
        entries = [Entry(name, row.cells[games], row, name) for name in names for row in rows]
    else:
        raise BadInput(f"{path} needs scores under the columns method, game and score, or game and one for each method")
    entries = [entry for entry in entries if letters(entry.text) not in NO_SCORE]
    for entry in entries:
        if not entry.game or not entry.method.strip():
            raise entry.row.error(f"{entry.text!r} has no game or no method; the first line must name every column")
    return entries


def score_of(entry: Entry, has_points: bool) -> float:
    """A comma separates thousands only in a file that shows, by a decimal point, that it is no decimal comma."""
    text = entry.text
    if THOUSANDS.fullmatch(text):
        if not has_points and text.count(",") == 1:
            raise entry.row.error(f"{text} could be {text.replace(',', '')} or {text.replace(',', '.')}; write which")
        text = text.replace(",", "")
    what = f"the score of {entry.method}"
    return entry.row._replace(cells={what: text}).number(what)


def task_called(name: str, games: dict[str, str], note: Note) -> str | None:
    """`games` has each task's id. A name may leave out the namespace and the version, if that leaves no doubt."""
    exact = [task for task, game in games.items() if letters(name) == letters(task) or atari_game(name) == game]
    loose = []
    for task, game in games.items():
        ids = [game, re.sub(r".*[:/]", "", game)]
        if letters(name) in map(letters, [*ids, *(re.sub(r"-v\d+$", "", x) for x in ids)]):
            loose.append(task)
    if len(found := exact or loose) > 1:
        raise BadInput(f"--scores: {name} could be {' or '.join(found)}; write which")
    if found and not exact and atari_game(name):
        note(f"--scores: {name} is taken for {found[0]}, and not for the Atari game")
    return found[0] if found else None


def as_method(entries: list[Entry], like: dict[str, Run], has_points: bool) -> Method:
    """Each score stands in a copy of a run of ours on its game, which knows how scores are normalised there."""
    runs = {}
    for entry in entries:
        run, seed = like[entry.game], entry.row.cells.get("seed")
        if (run.task, seed) in runs:
            raise entry.row.error(f"{entry.method} has a second score on {entry.game}, and no other seed")
        runs[run.task, seed] = replace(run, state="finished", final_score=score_of(entry, has_points), tuning=Tuning())
    name = f"{entries[0].method} (published)"
    return Method(list(runs.values()), Algorithm(name), run.settings, "", name, shown={}, is_published=True)


def published_methods(path: Path, methods: list[Method], note: Note) -> list[Method]:
    """For each protocol of ours, the file's methods on its games."""
    entries, games = read_entries(path), {run.task: run.game for run in runs_of(methods)}
    tasks = {name: task_called(name, games, note) for name in sorted({entry.game for entry in entries})}
    has_points = any(re.search(r"\.\d", entry.text) for entry in entries)
    published = []
    for ours in by_protocol(methods).values():
        played = {run.task: run for run in runs_of(ours)}
        like = {name: played[task] for name, task in tasks.items() if task in played}
        usable = [entry for entry in entries if entry.game in like]
        rivals = grouped(usable, lambda entry: entry.method.casefold().strip("."))
        published += [as_method(own, like, has_points) for own in rivals.values()]
    if not published:
        raise BadInput(f"{path} has no score on any game of these runs, such as {', '.join(sorted(games)[:3])}")
    unknown = [name for name, task in tasks.items() if not task and not atari_game(name)]
    absent = {entry.method for entry in entries} - {entry.method for entry in entries if tasks[entry.game]}
    if left_out := [*unknown, *sorted(absent)]:
        note(f"{path}: these match no game of the report, and are left out: {', '.join(left_out)}")
    return published


def on_shared_games(methods: list[Method], published: list[Method], note: Note) -> list[Method]:
    """The methods to aggregate. Beside published scores, each keeps only the games that all of them have."""
    unwanted = set()
    for together in by_protocol(having(methods + published, Run.is_normalised)).values():
        shared = set.intersection(*(method.tasks for method in together))
        if not together[-1].is_published or shared == set(tasks_of(together)):
            continue
        if shared:
            others = ", ".join(sorted(set(tasks_of(together)) - shared))
            note(f"aggregates and profiles use the games that all methods share, and leave out {others}")
            unwanted |= {run for run in runs_of(together) if run.task not in shared}
        else:
            note("no game is shared by all methods, so aggregates and profiles leave out the published scores")
            unwanted |= set(runs_of(method for method in together if method.is_published))
    return having(methods + published, lambda run: run not in unwanted)
