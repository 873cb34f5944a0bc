"""Which script may stand for a stored run. A run may come from anyone, so its code runs only if the user names it."""

from collections.abc import Collection
from pathlib import Path

from dqnpro.errors import BadInput
from dqnpro.runs.folder import RunFolder
from dqnpro.runs.versions import our_scripts
from dqnpro.scripts.kept import ROOT


def named_scripts(paths: list[Path]) -> dict[str, Path]:
    """The files that --script names, by algorithm. That is the file's name, or the run's for a copy in its folder."""
    scripts = {}
    for path in paths:
        if not path.is_file():
            raise BadInput(f"--script {path} is not a file")
        path = path.resolve()
        run = RunFolder(path.parent)
        is_in_a_run = "config.json" in run.files and path in run.scripts()
        scripts[run.checked_config()["algorithm"] if is_in_a_run else path.stem] = path
    return scripts


def script_for(algorithm: str, versions: Collection[str], env_id: str, named: dict[str, Path]) -> Path:
    """The script that the user named, or else our own agent if the run had an unedited version of it."""
    if algorithm in named:
        return named[algorithm]
    if algorithm not in our_scripts().values():
        raise BadInput(f"it is a run of {algorithm}.py; name that file with --script")
    if set(versions) - {algorithm}:
        raise BadInput(f"it is a run of an edited {algorithm}.py; name that file, or ours, with --script")
    ours = ROOT / f"{algorithm}.py"
    if package := env_id.strip().rpartition(":")[0]:  # dqn_gym.py would import it from the current folder
        place = Path(*package.split(".")).resolve()
        is_in_a_run = any((folder / "metrics.jsonl").exists() for folder in (place, *place.parents))
        if is_in_a_run and (place.exists() or place.with_suffix(".py").exists()):
            raise BadInput(f"its environment's code is in a run's folder; --script {ours} lets that run")
    return ours
