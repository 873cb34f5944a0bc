"""How far the seeds of a method have got on a game, how well they do, and how long they still need."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from statistics import fmean
from typing import NamedTuple

from dqnpro.runs.compute import recorded
from dqnpro.runs.folder import HIT_STEP_LIMIT, SCORE, Log, RunFolder
from dqnpro.status.contents import ListedRun

TRAINING_RETURN = "charts/episodic_return"
RECENT = 10  # episodes, or lines with a speed
TAILS = (16_384, 262_144)  # bytes to read from a log's end; the second is for runs whose episodes are long
SAMPLE = 3  # finished runs whose logs and times are read, in a row for all games


class Progress(NamedTuple):
    step: int = 0
    recent_return: float | None = None
    speed: float | None = None  # steps a second
    is_learning: bool = False  # so its speed is the one that it will keep
    hit_step_limit: int = 0


class GameProgress(NamedTuple):
    """The runs of one method on one game. Its figures are means over the runs that have started and not diverged."""

    method: str
    game: str
    entries: list[ListedRun]
    step: int
    total: int | None
    recent_return: float | None
    speed: float | None
    seconds_left: list[float] | None  # for each run that will go on; None if that is not known
    hit_step_limit: int


def mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def progress_in(log: Log, learning_starts: int) -> Progress:
    episodes = list(islice(log.latest_rows(TRAINING_RETURN), RECENT))
    speeds = list(islice(log.latest_rows("charts/SPS"), RECENT))
    # A line's speed is that of the 1,000 steps before it, and steps that do not learn are much faster.
    learning = [row for row in speeds if row["global_step"] - 1000 >= learning_starts]
    seconds_a_step = mean(1 / row["charts/SPS"] for row in learning or speeds if row["charts/SPS"])

    last_evaluation = next(log.latest_rows(SCORE), {}).get("global_step")
    at_limit = sum(row["global_step"] == last_evaluation for row in log.latest_rows(f"eval/{HIT_STEP_LIMIT}"))
    at_limit += sum(f"charts/{HIT_STEP_LIMIT}" in row for row in episodes)
    recent_return = mean(row[TRAINING_RETURN] for row in episodes)
    return Progress(log.step, recent_return, seconds_a_step and 1 / seconds_a_step, bool(learning), at_limit)


def progress_of(folder: RunFolder) -> Progress:
    try:
        for tail in TAILS:
            progress = progress_in(folder.log(tail), folder.config.get("learning_starts", 0))
            if progress.recent_return is not None:
                break
        return progress
    except (OSError, ValueError, KeyError, TypeError):  # any script may have written this log
        return Progress()


def seconds_a_step(started: list[tuple[ListedRun, Progress]]) -> float | None:
    """The recorded time of finished runs is best, since it includes evaluation. Otherwise, the speed of learning."""
    finished = [entry for entry, _ in started if entry.state == "finished"][:SAMPLE]
    costs = [(recorded(entry.folder), entry.total) for entry in finished]
    measured = mean(cost.wall_seconds / total for cost, total in costs if cost and total)
    return measured or mean(1 / progress.speed for _, progress in started if progress.is_learning and progress.speed)


def started_runs(entries: list[ListedRun], by_game: bool) -> list[tuple[ListedRun, Progress]]:
    """A row for all games has no return, so it needs only a few of its finished runs."""
    started = [entry for entry in entries if "metrics.jsonl" in entry.folder.files and entry.state != "diverged"]
    if not by_game:
        finished = [entry for entry in started if entry.state == "finished"]
        started = [entry for entry in started if entry.state != "finished"] + finished[:SAMPLE]
    return [(entry, progress_of(entry.folder)) for entry in started]


def cell_of(
    entries: list[ListedRun], started: list[tuple[ListedRun, Progress]], pace: float | None, by_game: bool
) -> GameProgress:
    total = max((entry.total for entry in entries if entry.total), default=None)
    steps = {entry.folder: entry.total or 0 for entry in entries if entry.state == "finished"}
    steps |= {entry.folder: progress.step for entry, progress in started}
    steps_left = [(x.total or total or 0) - steps.get(x.folder, 0) for x in entries if x.goes_on]
    is_known = not steps_left or (pace and total)
    games = {entry.game for entry in entries}
    return GameProgress(
        method=entries[0].method,
        game=entries[0].game if len(games) == 1 else f"{len(games)} games",
        entries=entries,
        step=round(mean(steps.values()) or 0),
        total=total,
        recent_return=mean(progress.recent_return for _, progress in started) if len(games) == 1 and by_game else None,
        speed=mean(progress.speed for _, progress in started),
        seconds_left=[max(count, 0) * (pace or 0) for count in steps_left] if is_known else None,
        hit_step_limit=sum(progress.hit_step_limit for _, progress in started),
    )


def cells_of(entries: list[ListedRun], by_game: bool) -> list[GameProgress]:
    """A cell for each method and game, or only for each method. Methods keep the order of the study."""
    methods: dict[str, dict[str, list[ListedRun]]] = defaultdict(lambda: defaultdict(list))
    for entry in entries:
        methods[entry.method][entry.game if by_game else ""].append(entry)
    groups = [games[game] for games in methods.values() for game in sorted(games)]
    started = [started_runs(group, by_game) for group in groups]
    has_work = any(entry.goes_on for entry in entries)
    paces = [seconds_a_step(runs) if has_work else None for runs in started]

    # Runs that have not started are taken to be as fast as the others on their game, or else as their method's.
    on_game, of_method = defaultdict(list), defaultdict(list)
    for (first, *_), pace in zip(groups, paces, strict=True):
        on_game[first.game].append(pace)
        of_method[first.method].append(pace)
    cells = []
    for group, runs, pace in zip(groups, started, paces, strict=True):
        pace = pace or mean(on_game[group[0].game]) or mean(of_method[group[0].method])
        cells.append(cell_of(group, runs, pace, by_game))
    return cells
