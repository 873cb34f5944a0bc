"""The scores that can take the place of the final one: the return at one step, and the mean of the learning curve."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from dqnpro.errors import BadInput
from dqnpro.report.inputs import Workers
from dqnpro.report.methods.method import Method, by_protocol, runs_of
from dqnpro.runs.folder import HIT_STEP_LIMIT, RunFolder
from dqnpro.runs.reader import series
from dqnpro.runs.run import BINS, RETURNS, Curve, Run, bin_of
from dqnpro.terminal import Note


def first_step(step: int) -> int:
    """Of the tenth of the steps that ends at this one."""
    return step * 9 // 10 + 1


def name_at(step: int) -> str:
    return f"training return in steps {first_step(step):,}–{step:,}"


def within(curve: Curve, step: int) -> np.ndarray:
    return curve.values[(first_step(step) <= curve.steps) & (curve.steps <= step)]


def scored_at(run: Run, step: int) -> Run:
    """The run as if it had ended at this step. One that diverged only later has a score like any other."""
    if not run.is_from_csv:
        log = RunFolder(run.folder).log()
        returns, hits, logged = series(log, RETURNS["training"]), series(log, f"charts/{HIT_STEP_LIMIT}"), log.step
    elif run.returns == "training" or RETURNS["training"] in run.curves or run.diverged:
        returns, hits = run.curves.get(RETURNS["training"], Curve()), Curve()
        last_point = max((curve.steps.max() for curve in run.curves.values()), default=0)
        logged = run.last_step if run.state == "unfinished" else last_point
    else:
        raise BadInput(f"--at needs training returns, and curves.csv has none for {run.folder}; report the run folders")
    reached = run.last_step if run.state == "finished" else logged
    run = replace(run, final_score=math.nan, final_q=math.nan, hit_step_limit=0)
    if run.diverged and reached < step <= run.last_step:
        return run
    values = within(returns, step)
    if reached < step or not values.size:
        return replace(run, state="unfinished", last_step=int(reached))
    return replace(run, state="finished", final_score=values.mean(), hit_step_limit=within(hits, step).size)


def at_step(methods: list[Method], step: int, note: Note) -> list[Method]:
    note(f"the tables score each run by its mean {name_at(step)}; runs.csv and the curves ignore --at")
    if stored := sum(run.is_from_csv for run in runs_of(methods)):
        note(f"--at: {stored} runs come from a curves.csv, so their scores are means of its bins, not of episodes")
    with Workers() as pool:
        methods = [replace(x, runs=list(pool.map(partial(scored_at, step=step), x.runs, chunksize=8))) for x in methods]
    if not any(run.has_result() for run in runs_of(methods)):
        furthest = max((run.last_step for run in runs_of(methods)), default=0)
        raise BadInput(f"--at {step}: no run has a {name_at(step)}, and the furthest is at step {furthest}")
    return methods


def with_area(run: Run) -> Run:
    """A finished run, scored by the mean of its learning curve."""
    if run.state != "finished" or RETURNS[run.returns] not in run.curves:
        return replace(run, final_score=math.nan)
    steps, values = run.curves[RETURNS[run.returns]]
    if run.returns == "evaluation":
        return replace(run, final_score=values.mean())
    filled = np.interp(range(BINS), bin_of(steps, run.last_step), values)  # or long episodes would count for less
    return replace(run, final_score=filled.mean(), hit_step_limit=run.training_hit_step_limit)


def rescored(methods: list[Method], at: int | None, score: str, note: Note) -> tuple[list[Method], str, dict]:
    """The methods with the scores asked for, the name of those scores, and the columns that say so in a CSV file."""
    if at:
        return at_step(methods, at, note), name_at(at), {"training_return_at": at}
    if score == "final":
        return methods, "final score", {}
    if any(len({method.returns for method in own}) > 1 for own in by_protocol(methods).values()):
        raise BadInput("--score auc cannot compare curves of training and of evaluation returns; choose with --only")
    return [replace(method, runs=list(map(with_area, method.runs))) for method in methods], "AUC", {"scored_by": "auc"}
