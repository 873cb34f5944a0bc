"""--at: scores each run by its training returns just before one step, so that unfinished runs can be compared."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from dqnpro.errors import BadInput
from dqnpro.report.inputs import Workers
from dqnpro.report.methods.method import Method, runs_of
from dqnpro.runs.folder import HIT_STEP_LIMIT, RunFolder
from dqnpro.runs.reader import series
from dqnpro.runs.run import RETURNS, Curve, Run
from dqnpro.terminal import Note


def first_step(step: int) -> int:
    """Of the tenth of the steps that ends at this one."""
    return step * 9 // 10 + 1


def score_name(step: int | None) -> str:
    """What tables and axes call a run's score."""
    return f"training return in steps {first_step(step):,}–{step:,}" if step else "final score"


def within(curve: Curve, step: int) -> np.ndarray:
    return curve.values[(first_step(step) <= curve.steps) & (curve.steps <= step)]


def scored_at(run: Run, step: int, returns: Curve, logged_until: float, hit_step_limit: int) -> Run:
    """The run as if it had ended at this step. One that diverged only later has a score like any other."""
    reached = run.last_step if run.state == "finished" else logged_until
    run = replace(run, final_score=math.nan, final_q=math.nan, hit_step_limit=0)
    if run.diverged and reached < step <= run.last_step:
        return run
    if reached < step or not (values := within(returns, step)).size:
        return replace(run, state="unfinished", last_step=int(reached))
    return replace(run, state="finished", final_score=values.mean(), hit_step_limit=hit_step_limit)


def from_log(run: Run, step: int) -> Run:
    if run.is_from_csv:
        return from_curves(run, step)
    log = RunFolder(run.folder).log()
    hits = within(series(log, f"charts/{HIT_STEP_LIMIT}"), step).size
    return scored_at(run, step, series(log, RETURNS["training"]), log.step, hits)


def from_curves(run: Run, step: int) -> Run:
    """For a run of a runs.csv, whose curves are only means over bins."""
    if run.returns != "training" and RETURNS["training"] not in run.curves and not run.diverged:
        raise BadInput(f"--at needs training returns, and curves.csv has none for {run.folder}; report the run folders")
    last_point = max((curve.steps.max() for curve in run.curves.values()), default=0)
    logged_until = run.last_step if run.state == "unfinished" else last_point
    return scored_at(run, step, run.curves.get(RETURNS["training"], Curve()), logged_until, 0)


def at_step(methods: list[Method], step: int, note: Note) -> list[Method]:
    """The methods, with their runs as --at scores them."""
    if stored := sum(run.is_from_csv for run in runs_of(methods)):
        note(f"--at: {stored} runs come from a curves.csv, so their scores are means of its bins, not of episodes")
    with Workers() as pool:
        methods = [replace(x, runs=list(pool.map(partial(from_log, step=step), x.runs, chunksize=8))) for x in methods]
    if any(run.has_result() for run in runs_of(methods)):
        return methods
    furthest = max((run.last_step for run in runs_of(methods)), default=0)
    if furthest < step:
        raise BadInput(f"--at {step}: no run has got that far; the furthest is at step {furthest}")
    raise BadInput(f"--at {step}: no run has a {score_name(step)}; choose a later step")
