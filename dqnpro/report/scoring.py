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
    raise BadInput(f"--at {step}: no run has a {name_at(step)}; choose a later step")


def with_area(run: Run) -> Run:
    """A finished run, scored by the mean of its learning curve."""
    if run.state != "finished" or RETURNS[run.returns] not in run.curves:
        return replace(run, final_score=math.nan)
    steps, values = run.curves[RETURNS[run.returns]]
    if run.returns == "evaluation":
        return replace(run, final_score=values.mean())
    filled = np.interp(range(BINS), bin_of(steps, run.last_step), values)  # or long episodes would count for less
    return replace(run, final_score=filled.mean(), hit_step_limit=run.training_hit_step_limit)


def by_area(methods: list[Method]) -> list[Method]:
    if any(len({method.returns for method in own}) > 1 for own in by_protocol(methods).values()):
        raise BadInput("--score auc cannot compare curves of training and of evaluation returns; choose with --only")
    return [replace(method, runs=list(map(with_area, method.runs))) for method in methods]


def rescored(methods: list[Method], at: int | None, score: str, note: Note) -> tuple[list[Method], str, dict]:
    """The methods with the scores asked for, the name of those scores, and the columns that say so in a CSV file."""
    if at:
        return at_step(methods, at, note), name_at(at), {"training_return_at": at}
    return (by_area(methods), "AUC", {"scored_by": "auc"}) if score == "auc" else (methods, "final score", {})
