"""Which runs had the same code, in their script and in their environment. Older runs recorded less of it."""

from collections.abc import Hashable, Sequence
from typing import Any

from dqnpro.runs.run import Run, grouped
from dqnpro.runs.versions import merged
from dqnpro.terminal import Note


def assumed(values: Sequence[Any], families: Sequence[Hashable]) -> list[Any]:
    """Each None becomes the value that the rest of its family agree on, if they do."""
    members = list(zip(families, values, strict=True))
    known = grouped({member for member in members if member[1] is not None}, lambda member: member[0])
    agreed = {family: found[0][1] for family, found in known.items() if len(found) == 1}
    return [agreed.get(family) if value is None else value for family, value in members]


def code_versions(runs: list[Run]) -> list[str]:
    """Each run's version of its script, or "" if it is ours, or not known to be any other."""
    # Versions that a launch declared the same go by one name. Our scripts' names sort before any checksum.
    groups = merged({run.same_code for run in runs})
    pooled = {version: min(group) for group in groups for version in group}
    codes = [run.code and "+".join(sorted({pooled.get(x, x) for x in run.code.split("+")})) for run in runs]
    codes = assumed(codes, [(run.script, run.script_crc) for run in runs])
    codes = assumed(codes, [run.script for run in runs])
    return ["" if code in (None, run.script) else code for run, code in zip(runs, codes, strict=True)]


def environment_versions(runs: list[Run], kwargs: list[str | None], note: Note) -> list[str | None]:
    """Each run's version of its environment, given its arguments. One that was edited midway has several, with a +.

    Version 0.3 recorded only `env_code`. Such a run takes the version of the newer runs with the same `env_code`.
    """
    tasks = [(run.game, arguments) for run, arguments in zip(runs, kwargs, strict=True)]
    codes = assumed([run.env_code for run in runs], tasks)
    unedited = [run.env_versions[0] if len(run.env_versions) == 1 else None for run in runs]
    matched = assumed(unedited, list(zip(tasks, codes, strict=True)))
    versions = []
    for run, match, code in zip(runs, matched, codes, strict=True):
        versions.append("+".join(run.env_versions) or match or code)
        if len(run.env_versions) > 1:
            note(f"{run.folder}: its environment was edited while it was stopped, so it trained on several versions")
    return versions
