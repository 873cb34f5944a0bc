"""--drop: removes a method that was a mistake from a folder's study. It deletes no run."""

import re
from dataclasses import replace
from pathlib import Path

from dqnpro.errors import BadInput
from dqnpro.runs.search import SearchRecord
from dqnpro.scripts.script import short_name
from dqnpro.study.jobs import folder_of
from dqnpro.study.model import MethodSpec
from dqnpro.study.queue import find_queued, study_lock
from dqnpro.study.record import read_study, write_study
from dqnpro.study.values import identity
from dqnpro.terminal import show, shown


def folders_of(method: MethodSpec, out: Path) -> set[Path]:
    """Its own folder, or those of its trials and of any test runs."""
    tested = [method.settled(trial) for trial in method.search.trials] if method.search else [method]
    return {folder_of(part, out) for part in method.trials() + tested}


def drop(name: str, out: Path) -> int:
    if not (out / "study.json").exists():
        raise BadInput(f"{out} holds no study; give its folder with --out")
    with study_lock(out):
        study = read_study(out)
        assert study
        name = re.sub(r" \((trials|tuned)\)$", "", name)  # as `dqnpro status` marks the rows of a search
        dropped = [method for method in study.methods if identity(method.name) == identity(name)]
        dropped = dropped or [method for method in study.methods if method.script == short_name(Path(name))]
        if not dropped:
            known = ", ".join(dict.fromkeys(method.name for method in study.methods))
            raise BadInput(f"{out} has no method or script '{name}'; its methods are {known}")
        names = {method.name for method in dropped}
        kept = [method for method in study.methods if method.name not in names]
        folders = {path for method in dropped for path in folders_of(method, out)}
        folders -= {path for method in kept for path in folders_of(method, out)}
        if any(path.parent in folders for path in find_queued(out)):
            raise BadInput(f"{name} has runs in a launch that is under way; stop that launch first")
        search = SearchRecord.read(out)
        if search.methods:
            replace(search, methods=[method for method in search.methods if method.name not in names]).write(out)
        write_study(out, replace(study, methods=kept))
    show(*(f"dropped: {name}" for name in sorted(names)))
    if stored := sorted(filter(Path.exists, folders)):
        show("Its runs are still on disk, where status and the report find them. To delete them:")
        show(f"rm -r {' '.join(map(shown, stored))}")
    return 0
