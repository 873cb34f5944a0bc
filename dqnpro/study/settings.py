"""Asks an agent what a run's settings will be."""

from contextlib import chdir, suppress
from typing import Any

from dqnpro.errors import BadInput
from dqnpro.runs.folder import RunFolder
from dqnpro.scripts.script import Script
from dqnpro.study.jobs import Job


def args_of(script: Script, job: Job) -> Any:
    """The agent's checked `Args` for a new run with this job's flags and game. Raises BadInput if it refuses them."""
    with chdir(job.cwd):  # where the user's own environment is imported from
        try:
            return script.args(job.flags, job.game)
        except BadInput:
            if (args := args_of_stored_run(script, job)) is None:
                raise
            return args


def args_of_stored_run(script: Script, job: Job) -> Any:
    """An agent may refuse a setting for new runs, and still go on with the runs that an earlier release began."""
    for path in sorted(job.folder.parent.glob("*/config.json"))[:1]:
        config = RunFolder(path.parent).config
        game, seed = str(config.get("env_id")), config.get("seed")
        with suppress(BadInput):
            script.args(job.flags, game)
            return None  # new runs are accepted on that game, so it is this job's game that was refused
        with suppress(BadInput):
            return script.args(job.flags, game, seed=seed, run_dir=path.parent)
    return None
