"""The compute statement of a paper: what the runs of a report cost, and on which hardware."""

from dqnpro.runs.compute import total
from dqnpro.runs.run import Run


def hours(seconds: float) -> str:
    return f"{seconds / 3600:,.0f}" if seconds >= 360_000 else f"{seconds / 3600:.3g}"


def cost(runs: list[Run]) -> str:
    spent = total(run.compute for run in runs if run.compute)
    parts = [f"{hours(spent.cpu_seconds)} CPU hours"]
    parts += [f"{hours(spent.gpu_seconds)} GPU hours"] if spent.gpu_seconds else []
    return f"{' and '.join(parts)}, in {hours(spent.wall_seconds)} hours of wall-clock time summed over the runs"


def compute_statement(runs: list[Run]) -> str:
    """Give it every run, with a search's trials and the unfinished runs. It is empty if no run has a record."""
    timed = [run for run in runs if run.compute]
    if not timed:
        return ""
    lines = [f"{len(timed):,} {'run' if len(timed) == 1 else 'runs'} took {cost(timed)}."]
    if tuning := [run for run in timed if not run.tuning.is_scored]:
        lines.append(f"Of these, tuning ({len(tuning):,}) took {cost(tuning)}.")
    lines.append(f"Hardware: {'; '.join(total(run.compute for run in timed if run.compute).hardware)}.")
    if untimed := len(runs) - len(timed):
        lines.append(f"Not counted: {untimed:,} of the report's {len(runs):,} runs, for which no time was recorded.")
    return "\n".join(lines)
