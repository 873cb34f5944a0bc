"""Keeps two versions of an agent's code out of one study, unless the user says that they give the same results."""

import glob
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from dqnpro.errors import BadInput
from dqnpro.runs.folder import SCRIPT, RunFolder
from dqnpro.runs.versions import named, same_code
from dqnpro.scripts.kept import Code
from dqnpro.scripts.processes import import_for_forking
from dqnpro.study.jobs import Job, Planned
from dqnpro.study.record import read_study
from dqnpro.terminal import shown


def runs_of(script: str, out: Path) -> Iterator[Path]:
    """The runs of all of a script's methods and trials, whether or not study.json knows them."""
    for parent in (out, out / "trials", out / "tuned"):
        for method in parent.glob(f"{glob.escape(script)}*/"):
            if re.fullmatch(rf"{re.escape(script)}(__(?:(?!__)[\w-])+=.*)?", method.name, re.DOTALL):
                yield from method.glob("*__*[0-9]/")


def crashed_before_learning(folder: RunFolder) -> bool:
    """An agent also writes a checkpoint when it crashes. The log says at which step, unless it has lost lines."""
    with suppress(Exception):  # a run whose step is unknown has made progress
        if folder.step() <= folder.config["learning_starts"]:
            state = import_for_forking("torch").load(folder.path / "checkpoint.pt", "cpu", weights_only=True, mmap=True)
            return state["log"]["size"] <= (folder.path / "metrics.jsonl").stat().st_size
    return False


def has_progress(folder: RunFolder) -> bool:
    """Whether the run is under way, has a checkpoint to go on from, or has ended."""
    state = folder.state()
    if "checkpoint.pt" in folder.files:
        return not (state == "failed" and crashed_before_learning(folder))
    return state not in ("new", "stopped", "failed")


def versions_in_use(code: Code, runs: list[Planned], out: Path, queued: dict[Path, Job]) -> dict[str, set[str]]:
    """For the script and each environment: the versions in the runs that are queued, checkpointed or ended."""
    study = read_study(out)
    kept = study.scripts[code.name].versions() if study and code.name in study.scripts else {}
    if kept == code.versions():  # the launch that kept this code has judged the folder
        return {}
    folders = {run.job.folder: run.folder for run in runs if run.job.code.name == code.name}
    folders |= {path: RunFolder(path) for path in runs_of(code.name, out) if path not in folders}
    records = [job.code.versions(job.game) for job in queued.values() if job.code.name == code.name]
    for folder in filter(has_progress, folders.values()):
        records += folder.launched_code() + [{SCRIPT: version} for version in folder.versions()] or [kept]
    if study:  # its other scripts keep their own copies of an environment
        others = {method.script for method in study.methods} - {run.job.code.name for run in runs}
        records += [study.scripts[name].environments for name in others]
    versions = defaultdict(set)
    for part, version in (item for record in records for item in record.items()):
        versions[part].add(named(version))
    return versions


def versions_to_pool(
    code: Code, runs: list[Planned], out: Path, queued: dict[Path, Job], pool_code: bool
) -> list[set[str]]:
    """The groups of versions that a launch of this code would mix. That needs --pool-code."""
    in_use, groups = versions_in_use(code, runs, out, queued), []
    for part, version in code.versions().items():
        same = {version}.union(*(group for group in same_code(out) if version in group))
        others = in_use.get(part, set()) - same
        script_alone = version.partition(".")[0]  # all that is known of a run that did not keep its modules
        if others - {script_alone} and not pool_code:
            raise BadInput(refusal(code, part, out))
        groups += [same | others] if others else []
    return groups


def refusal(code: Code, part: str, out: Path) -> str:
    edited = shown(Path(code.path)) if part == SCRIPT else f"the environment's module {part}"
    edited += ", or a module that it imports," if part != SCRIPT or "." in code.version else ""
    return (
        f"{edited} has been edited, and {shown(out)} has runs of its earlier code. "
        "To compare the two versions, give the new one another file name. To start afresh, use another --out. "
        "If the edit changes no result, add --pool-code."
        + (f" To go on with the earlier code, use `dqnpro resume {shown(out)}`." if read_study(out) else "")
    )


def is_false_start(folder: RunFolder, job: Job) -> bool:
    """Whether earlier code began this run, which then crashed or was killed and left nothing to go on from."""
    if "script.py" not in folder.files or has_progress(folder):
        return False
    versions = job.code.versions(job.game)
    return folder.versions() != [named(job.code.version)] or any(x != versions for x in folder.launched_code())


def clear_false_starts(runs: list[Planned]) -> None:
    """They start again from step 0. Their old config would refuse a default that the edit has changed."""
    for job, _, state in runs:
        if state in ("failed", "stopped") and is_false_start(RunFolder(job.folder), job):
            for name in ("checkpoint.pt", "metrics.jsonl", "config.json", "script.py", "code.jsonl"):
                (job.folder / name).unlink(missing_ok=True)
