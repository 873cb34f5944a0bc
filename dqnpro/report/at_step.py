"""--at: scores each run by its training returns just before one step, so that unfinished runs can be compared."""

import math
from dataclasses import replace

import numpy as np

from dqnpro.errors import BadInput
from dqnpro.runs.folder import RunFolder
from dqnpro.runs.reader import series
from dqnpro.runs.run import ENDED, RETURNS, Curve, Run
from dqnpro.terminal import Note

HIT_STEP_LIMIT = "charts/hit_step_limit"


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


def from_folder(run: Run, step: int) -> Run:
    log = RunFolder(run.folder).log()
    hits = within(series(log, HIT_STEP_LIMIT), step).size
    return scored_at(run, step, series(log, RETURNS["training"]), log.step, hits)


def from_curves(runs: list[Run], step: int, note: Note) -> list[Run]:
    """For the runs of a runs.csv, whose curves are only means over bins."""
    for run in runs:
        if run.returns != "training" and RETURNS["training"] not in run.curves and not run.diverged:
            raise BadInput(
                f"--at needs training returns, and curves.csv has none for {run.folder}; report the run folders"
            )
    if runs:
        note(f"--at: {len(runs)} runs come from a curves.csv, so their scores are means of its bins, not of episodes")
    scored = []
    for run in runs:
        last_point = max((curve.steps.max() for curve in run.curves.values()), default=0)
        logged_until = last_point if run.state in (*ENDED, "truncated") else run.last_step
        scored.append(scored_at(run, step, run.curves.get(RETURNS["training"], Curve()), logged_until, 0))
    return scored


def check_scores(runs: list[Run], step: int) -> None:
    if any(run.has_result() for run in runs):
        return
    furthest = max((run.last_step for run in runs), default=0)
    if furthest < step:
        raise BadInput(f"--at {step}: no run has got that far; the furthest is at step {furthest}")
    raise BadInput(f"--at {step}: no run has a {score_name(step)}; choose a later step")
