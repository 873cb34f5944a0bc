"""Keeps two versions of a script out of one study, unless the user says that they give the same results."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path

from dqnpro.errors import BadInput
from dqnpro.runs.folder import RunFolder
from dqnpro.runs.versions import named, same_code
from dqnpro.study.jobs import Job, Planned
from dqnpro.study.model import Code
from dqnpro.terminal import shown


def runs_of(script: str, out: Path) -> Iterator[RunFolder]:
    """The runs of all of a script's methods and trials, whether or not study.json knows them."""
    for parent in (out, out / "trials", out / "tuned"):
        for method in parent.glob(f"{glob.escape(script)}*/"):
            if re.fullmatch(rf"{re.escape(script)}(__(?:(?!__)[\w-])+=.*)?", method.name, re.DOTALL):
                yield from map(RunFolder, method.glob("*__*[0-9]/"))


def has_progress(folder: RunFolder) -> bool:
    """Whether the run is under way, has a checkpoint to go on from, or has ended."""
    state = folder.state()
    if state in ("finished", "diverged", "running"):
        return True
    # An agent also writes a checkpoint when it crashes. Before learning has started, that holds nothing to keep.
    crashed_early = state == "failed" and folder.step() <= folder.config.get("learning_starts", -1)
    if "checkpoint.pt" in folder.files and not crashed_early:
        return True
    return folder.total is not None and folder.step() >= folder.total  # its model may have been deleted


def versions_to_pool(code: Code, stored: Code | None, out: Path, queued: dict[Path, Job], pool_code: bool) -> set[str]:
    """If runs here are queued, checkpointed or ended with other code, all the versions. That needs --pool-code."""
    if stored and named(stored.version) == code.version:
        return set()
    runs = {path: {job.code.version} - {""} for path, job in queued.items() if job.code.name == code.name}
    for folder in filter(has_progress, runs_of(code.name, out)):
        runs.setdefault(folder.path, set()).update(folder.versions() or ([stored.version] if stored else []))
    same = {code.version}.union(*(group for group in same_code(out) if code.version in group))
    if not (others := [other for versions in runs.values() if (other := set(map(named, versions)) - same)]):
        return set()
    if pool_code:
        return same.union(*others)
    raise BadInput(
        f"{shown(Path(code.path))} has been edited, and {shown(out)} has runs of its earlier code. "
        "To compare the two versions, give the new one another file name. To start afresh, use another --out. "
        "If the edit changes no result, add --pool-code."
        + (f" To go on with the earlier code, use `dqnpro resume {shown(out)}`." if stored else "")
    )


def is_false_start(folder: RunFolder, code: Code) -> bool:
    """Whether earlier code began this run, which then crashed or was killed and left nothing to go on from."""
    if "script.py" not in folder.files or has_progress(folder):
        return False
    return folder.versions() != [named(code.version)]


def clear_false_starts(runs: list[Planned]) -> None:
    """They start again from step 0. Their old config would refuse a default that the edit has changed."""
    for job, _, state in runs:
        if state in ("failed", "stopped") and is_false_start(folder := RunFolder(job.folder), job.code):
            for name in ("checkpoint.pt", "metrics.jsonl", "config.json", "script.py"):
                (folder.path / name).unlink(missing_ok=True)
