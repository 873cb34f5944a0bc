"""--scores: published scores, and their place beside ours."""

from dataclasses import replace
from pathlib import Path

from dqnpro.errors import BadInput
from dqnpro.games import atari_game
from dqnpro.report.methods.method import Method, by_protocol, by_scale, having, runs_of, tasks_of
from dqnpro.report.published.layouts import Entry, read_entries
from dqnpro.report.published.numerals import decimal_mark, value_of
from dqnpro.report.published.task_names import TaskNames
from dqnpro.report.published.user_table import read_table
from dqnpro.runs.algorithms import Algorithm
from dqnpro.runs.run import Run, Tuning, grouped
from dqnpro.terminal import Note

SMALL = 3  # most normalised scores are smaller than this
Score = tuple[str, float]  # a task, and a method's score on it


def check_seeds(entries: list[Entry]) -> None:
    """One method on one game has one score, or one for each numbered seed."""
    seen: set[int | None] = set()
    for entry in entries:
        if seen and (entry.seed in seen or None in (*seen, entry.seed)):
            cause = f"{entry.method} has a second score on {entry.game.text} (see line {entries[0].score.line})"
            raise entry.score.error(f"{cause}; keep one, or give each its own number in a column named seed")
        seen.add(entry.seed)


def note_doubts(method: str, scores: list[Score], tasks: TaskNames, note: Note) -> None:
    """Scores that are tiny for their games may be normalised already, and one far below random play may be misread."""
    known = [(task, value, tasks.runs[task].reference) for task, value in scores]
    ranged = [(task, value, reference.low, reference.high) for task, value, reference in known if reference]
    if sum(0 < abs(x) < SMALL < high - low or 0 < x < low / 2 for _, x, low, high in ranged) > len(scores) / 2:
        note(f"the scores of {method} look normalised already, but are read as raw scores; check them")
    for task, value, low, _ in ranged:
        if value < low - max(abs(low) / 2, SMALL):
            note(f"{method} scores {value:g} on {task}, far below random play's {low:g}; check that it is read right")


def read_scores(path: Path, tasks: TaskNames, note: Note) -> dict[str, list[Score]]:
    """Each method's scores on the report's tasks. A note says what was read, and what was left out."""
    table = read_table(path, tasks)
    entries, left_out = read_entries(table, tasks.is_game)
    task_of = tasks.match((entry.game for entry in entries), note)
    mark = decimal_mark((entry.score for entry in entries), table.separator)
    scores = {}
    for own in grouped(entries, lambda entry: entry.method.casefold().strip(".")).values():
        method, usable = own[0].method, [entry for entry in own if entry.game.text in task_of]
        for on_task in grouped(usable, lambda entry: task_of[entry.game.text]).values():
            check_seeds(on_task)
        what = f"the score of {method}"
        scores[method] = [(task_of[entry.game.text], value_of(entry.score, mark, what)) for entry in usable]
    if not any(scores.values()):
        without = f"; these were left out: {', '.join(left_out)}" if left_out else ""
        raise BadInput(f"{path} has no score on any game of these runs, such as {tasks.examples}{without}")

    counts = {method: len(dict(own)) for method, own in scores.items() if own}
    read = [f"{method} on {count} game{'s' * (count > 1)}" for method, count in counts.items()]
    note(f"{path}: read {', '.join(read)}" + (", with decimal commas" if mark == "," else ""))
    if left_out:
        note(f"{path}: these are not taken for a method's raw scores, and are left out: {', '.join(left_out)}")
    names = dict.fromkeys(entry.game.text for entry in entries)
    unknown = [name for name in names if name not in task_of and not atari_game(name)]
    if unmatched := unknown + [method for method in scores if method not in counts]:
        note(f"{path}: these match no game of the report, and are left out: {', '.join(unmatched)}")
    for method, values in scores.items():
        note_doubts(method, values, tasks, lambda text: note(f"{path}: {text}"))
    return scores


def published_methods(path: Path, methods: list[Method], note: Note) -> list[Method]:
    """For each protocol of ours, the file's methods on its games."""
    scores = read_scores(path, TaskNames(runs_of(methods)), note)
    published = []
    for ours in by_protocol(methods).values():
        played = {run.task: run for run in runs_of(ours)}
        for method, own in scores.items():
            if runs := [as_run(value, played[task]) for task, value in own if task in played]:
                name = f"{method} (published)"
                published.append(Method(runs, Algorithm(name), runs[0].settings, "", name, shown={}, is_published=True))
    return published


def as_run(score: float, like: Run) -> Run:
    """A published score stands in a copy of our run on its game, which knows how scores are normalised there."""
    own = replace(like, hit_step_limit=0, training_hit_step_limit=0, tuning=Tuning())
    return replace(own, state="finished", final_score=score)


def on_shared_games(methods: list[Method], published: list[Method], note: Note) -> list[Method]:
    """The methods to aggregate. Beside published scores, each keeps only the games that all on its scale have."""
    unwanted = set()
    for on_scale in by_scale(having(methods + published, Run.has_result)).values():
        for together in by_protocol(on_scale).values():
            unwanted |= not_shared(together, note)
    return having(methods + published, lambda run: run not in unwanted)


def not_shared(together: list[Method], note: Note) -> set[Run]:
    """The runs to leave out of the aggregates of these methods."""
    published = [method for method in together if method.is_published]
    shared = set.intersection(*(set(method.tasks) for method in together))
    if not published or shared == set(tasks_of(together)):
        return set()
    if not shared:
        note("no game is shared by all methods, so aggregates and profiles leave out the published scores")
        return set(runs_of(published))
    others = ", ".join(sorted(set(tasks_of(together)) - shared))
    note(f"aggregates and profiles use the games that all methods share, and leave out {others}")
    return {run for run in runs_of(together) if run.task not in shared}
