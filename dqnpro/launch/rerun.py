"""The jobs that repeat stored runs, and the comparison of their results."""

import json
import math
import os
from pathlib import Path

from dqnpro.errors import BadInput
from dqnpro.games import RANDOM_AND_HUMAN
from dqnpro.launch.launch import Launch
from dqnpro.launch.stored_runs import Source
from dqnpro.runs.folder import ENDED
from dqnpro.runs.reader import try_run
from dqnpro.runs.run import Run
from dqnpro.scripts.kept import Code
from dqnpro.scripts.script import Script, load_script
from dqnpro.scripts.trust import script_for
from dqnpro.study.jobs import Job, Planned
from dqnpro.terminal import print_table, say


def words_for(run: Run, script: Script, has_gpus: bool) -> tuple[str, ...]:
    unknown = [flag for flag in run.flags if flag.replace("_", "-") not in script.flags]
    if unknown:
        raise BadInput(f"it has the setting {unknown[0]}, which {script.path} lacks; name its script with --script")
    on_cpu = run.device == "cpu" and not has_gpus  # a GPU would round otherwise
    return script.words(run.flags | ({"device": "cpu"} if on_cpu else {}), run.game)


def jobs_for(sources: list[Source], named: dict[str, Path], launch: Launch) -> list[Job]:
    """Also gives the launch the scripts that stand for the stored ones."""
    codes: dict[str, Code] = {}
    words: dict[str, tuple[str, ...]] = {}  # parsing is slow, so runs with the same settings share theirs
    jobs, out, cwd = [], launch.out, os.getcwd()
    for run, method, place in sources:
        key = json.dumps([run.script, run.code, run.game in RANDOM_AND_HUMAN or run.game, run.device, run.flags])
        try:
            if key not in words:
                script = load_script(script_for(run.script, run.code.split("+") if run.code else [], run.game, named))
                words[key], launch.originals[run.script] = words_for(run, script, bool(launch.resources.gpus)), script
        except BadInput as error:
            raise BadInput(f"cannot rerun {run.folder}: {error}") from error
        if run.script not in codes:
            games = {source.run.game for source in sources if source.run.script == run.script}
            codes[run.script] = launch.originals[run.script].code(games, run.script)
        code, total = codes[run.script], run.flags["total_timesteps"]
        job = Job(out / place, code, words[key], run.game, run.seed, code.copy_in(out), total, method, cwd, run.threads)
        jobs.append(job)
    edited = {x.run.script for x in sources if x.run.code not in (None, codes[x.run.script].version)}
    say(*(f"note: {launch.originals[name].path} is not the code that the stored runs had" for name in sorted(edited)))
    return jobs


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


def compare(sources: list[Source], reruns: list[Planned]) -> None:
    rows, differing = [], 0
    causes: dict[str, None] = {}
    for (old, method, _), (job, _, state) in zip(sources, reruns, strict=True):
        new = try_run(job.folder, old.last_evals, None)[0] if state in ENDED else None
        verdict = "-"
        if new and new.state in ENDED and old.state in ENDED:
            verdict = "yes" if is_same(old, new) else "no"
        if new and verdict == "no":
            differing += 1
            causes |= dict.fromkeys(differences(old, new))
        rows.append([method, old.game, str(old.seed), outcome(old), outcome(new) if new else state, verdict])
    print_table(["method", "game"], ["seed", "stored", "rerun", "exact"], rows)
    if differing:
        known = f" What differs: {'; '.join(causes)}." if causes else ""
        print(f"{differing} did not repeat exactly.{known} Other hardware or library versions also change a run.")
