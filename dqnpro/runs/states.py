"""What a launch and `dqnpro status` say about the states of many runs."""

from collections import Counter

from dqnpro.runs.folder import ENDED, STATES, RunFolder
from dqnpro.terminal import shown


def tally(states: list[str]) -> str:
    count = Counter(dict.fromkeys(STATES, 0))
    count.update(states)
    return ", ".join([f"{len(states)} runs", *(f"{runs} {state}" for state, runs in count.items())])


def about_runs(runs: list[tuple[RunFolder, str, int | None]]) -> list[str]:
    """From each run's state and length: the runs that need a look, and how far the running ones have got."""
    problems, running = [], []
    for folder, state, total in runs:
        if state in ("failed", "diverged"):
            problems.append(f"{state}: {shown(folder.path)}" + ("/log" if "log" in folder.files else ""))
        elif state == "unreadable":
            problems.append(f"{state}: {shown(folder.path)} ({folder.error})")
        elif state == "running":
            step = folder.step()
            share = f" of {total:,} ({100 * step // total}%)" if total else ""
            running.append(f"running: {shown(folder.path)}, step {step:,}{share}")
    shorter = sum("model.pt" in folder.files and state not in ENDED for folder, state, _ in runs)
    note = f"note: {shorter} finished at fewer steps than are asked for, and count as unfinished"
    return problems + running + ([note] if shorter else [])
