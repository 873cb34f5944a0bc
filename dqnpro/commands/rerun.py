"""Trains stored runs again, with their settings and thread count, and compares the scores."""

import argparse
import json
import math
import shlex
import sys
from collections.abc import Container
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

from dqnpro.errors import BadInput
from dqnpro.files import write_file
from dqnpro.launch import local, slurm
from dqnpro.launch.checks import check_launch
from dqnpro.launch.resources import Resources, add_options, not_empty, parse
from dqnpro.launch.stored_runs import Source, narrowed, read_sources
from dqnpro.runs.folder import ENDED, TO_LAUNCH, RunFolder
from dqnpro.runs.reader import try_run
from dqnpro.runs.run import Run
from dqnpro.scripts.script import Script, load_script
from dqnpro.scripts.stored_flags import flag_words
from dqnpro.scripts.trust import named_scripts, script_for
from dqnpro.study.jobs import Job
from dqnpro.study.model import Code, code_of
from dqnpro.study.queue import find_queued
from dqnpro.terminal import print_table, say, shown


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("dqnpro rerun", description=__doc__)
    add = parser.add_argument
    add("source", type=Path, metavar="SOURCE", help="a runs.csv, a run's folder, or a folder with runs at any depth")
    add("--out", type=Path, required=True, metavar="NEW", help="the folder for the new runs")
    add("--games", type=not_empty, action="append", default=[], metavar="LIST", help="only these games")
    add("--seeds", type=not_empty, action="append", default=[], metavar="LIST", help="only these seeds")
    about = "only this method, as runs.csv or its folder names it; repeatable"
    add("--method", type=not_empty, action="append", default=[], metavar="NAME", help=about)
    add("--script", type=Path, action="append", default=[], help="the agent for the runs with its name; repeatable")
    add("--dry-run", action="store_true", help="print the commands, and start nothing")
    add_options(parser)
    return parser


class Planner:
    """Makes the job that repeats a stored run. `scripts` holds those that the jobs use, by algorithm."""

    def __init__(self, out: Path, named: dict[str, Path], has_gpus: bool) -> None:
        self.out, self.named, self.has_gpus = out, named, has_gpus
        self.scripts: dict[str, Script] = {}
        self.codes: dict[str, Code] = {}
        self.flags: dict[str, tuple[str, ...]] = {}  # parsing is slow, and all seeds have the same flags

    def script(self, run: Run) -> Script:
        path = script_for(run.script, run.code.split("+") if run.code else [], run.game, self.named)
        if run.script not in self.scripts:
            self.scripts[run.script] = load_script(path)
            self.codes[run.script] = replace(code_of(self.scripts[run.script]), name=run.script)
        if not (script := self.scripts[run.script]).is_agent:
            raise BadInput(f"--script {path} is not a copy of one of our agents")
        return script

    def words(self, run: Run, script: Script) -> tuple[str, ...]:
        if unknown := [flag for flag in run.flags if flag.replace("_", "-") not in script.flags]:
            raise BadInput(f"it has the setting {unknown[0]}, which {script.path} lacks; name its script with --script")
        settings = run.flags | {"env_id": run.game}
        if run.device == "cpu" and not self.has_gpus and "device" in script.flags:  # a GPU would round otherwise
            settings["device"] = "cpu"
        words = flag_words(script.module, settings)
        game_at = words.index("--env-id")  # a job adds the game itself
        return tuple(words[:game_at] + words[game_at + 2 :])

    def job(self, source: Source) -> Job:
        run, folder = source.run, self.out / source.place
        try:
            script = self.script(run)
            if (key := json.dumps([run.script, run.game, run.device, run.flags])) not in self.flags:
                self.flags[key] = self.words(run, script)
            script.args(self.flags[key], run.game, seed=run.seed, run_dir=folder)  # refuses a folder with another run
        except ValueError as error:
            raise BadInput(f"cannot rerun {run.folder}: {error}") from error
        code, total, cwd = self.codes[run.script], run.flags["total_timesteps"], str(Path.cwd())
        return Job(folder, code, self.flags[key], run.game, run.seed, total, source.method, cwd, threads=run.threads)


def is_same(old: Run, new: Run) -> bool:
    """Scores are often whole numbers and equal by chance, so the last mean Q-value must agree too."""
    numbers = [(old.final_score, new.final_score), (old.final_q, new.final_q)]
    agree = (math.isclose(x, y, rel_tol=1e-12) or (math.isnan(x) and math.isnan(y)) for x, y in numbers)
    return old.state == new.state and all(agree)


def differences(old: Run, new: Run) -> list[str]:
    """What is known to differ between two runs with the same settings."""
    same_environment = old.env_versions == new.env_versions if old.env_versions else old.env_code == new.env_code
    causes = {
        "the script's code": old.code != new.code,
        "the version of our script": old.code == new.code == old.script and old.script_crc != new.script_crc,
        "the environment's code": bool(old.env_versions or old.env_code) and not same_environment,
        "the device": old.device not in (None, new.device),
        "perhaps the thread count, which was not stored": old.threads is None,
        "the hardware": bool(old.compute and new.compute and old.compute.hardware != new.compute.hardware),
    }
    return [cause for cause, differs in causes.items() if differs]


def outcome(run: Run) -> str:
    return f"{run.final_score:.6g}" if math.isfinite(run.final_score) else run.state


def compare(sources: list[Source], jobs: list[Job], queued: Container[Path]) -> None:
    rows, differing = [], 0
    causes: dict[str, None] = {}
    for source, job in zip(sources, jobs, strict=True):
        old, (new, _) = source.run, try_run(job.folder, source.run.last_evals, ())
        verdict = "-"
        if new and new.state in ENDED and old.state in ENDED:
            verdict = "yes" if is_same(old, new) else "no"
        if new and verdict == "no":
            differing += 1
            causes |= dict.fromkeys(differences(old, new))
        result = (
            outcome(new) if new and new.state in ENDED else RunFolder(job.folder).state(queued=job.folder in queued)
        )
        rows.append([source.method, old.game, str(old.seed), outcome(old), result, verdict])
    print_table(["method", "game"], ["seed", "stored", "rerun", "exact"], rows)
    if differing:
        known = f" What differs: {'; '.join(causes)}." if causes else ""
        print(f"{differing} did not repeat exactly.{known} Other hardware or library versions also change a run.")


def main(argv: list[str] | None = None) -> int:
    options = parse(make_parser(), sys.argv[1:] if argv is None else argv)
    if options.extra:
        raise BadInput("a rerun has the stored settings, so no flags may follow --; --dry-run prints commands to edit")
    resources, out = Resources.of(options, here=not options.dry_run), options.out.resolve()
    sources = narrowed(read_sources(options.source), options.method, options.games, options.seeds)
    if (out / "study.json").exists() or any(x.run.folder.resolve().is_relative_to(out / x.place) for x in sources):
        raise BadInput(f"--out must be a new folder, and {options.out} holds a study or the stored runs themselves")
    planner = Planner(out, named_scripts(options.script), has_gpus=bool(resources.gpus))
    with redirect_stdout(sys.stderr):  # what a script prints as it is imported is not a result
        jobs = list(map(planner.job, sources))
    edited = {x.run.script for x, job in zip(sources, jobs, strict=True) if x.run.code not in (None, job.code.version)}
    say(*(f"note: {planner.scripts[name].path} is not the code that the stored runs had" for name in sorted(edited)))
    queued = find_queued(out, must_ask_slurm=resources.slurm and not options.dry_run)
    left = [job for job in jobs if RunFolder(job.folder).state(job.total, job.folder in queued) in TO_LAUNCH]
    if options.dry_run:
        for job in left:
            threads = f"OMP_NUM_THREADS={job.threads} " if job.threads else ""
            print(" && ".join(threads + shlex.join(words) for words in job.commands(on_gpu=bool(resources.gpus))))
        return 0

    check_launch(left, planner.scripts, resources, trains_here=not resources.slurm)
    if len(left) < len(jobs):
        say(f"{len(jobs) - len(left)} of these runs are in {shown(out)} already, and are not started again")
    for code in {job.code for job in left}:  # as in a sweep, an edit does not reach the runs that are queued
        write_file(code.copy_in(out), planner.scripts[code.name].source)
    left = [job._replace(copy=job.code.copy_in(out)) for job in left]
    if left and resources.slurm:
        say("Once the jobs have ended, the same command compares the scores.")
        return slurm.submit(left, out, resources, min(resources.workers, len(jobs)))
    if left and (signum := local.launch(left, out, resources)):
        say("To go on, give the same command again.")
        return 128 + signum
    compare(sources, jobs, queued)
    return int(any(RunFolder(job.folder).state() == "failed" for job in jobs))
