"""Turns a run's folder into the report's record of it: its settings, its final score and its curves."""

import json
import math
import os
import re
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dqnpro.runs.algorithms import Settings, usual
from dqnpro.runs.compute import recorded
from dqnpro.runs.folder import HIT_STEP_LIMIT, Config, Log, RunFolder
from dqnpro.runs.run import BINS, CLOCK, DIAGNOSTICS, ENDED, RETURNS, SYNC_DISTANCE, Curve, Run, Tuning, binned
from dqnpro.runs.search import SearchRecord
from dqnpro.terminal import Note

NOT_SETTINGS = """format algorithm run_id versions defaults environment env_versions threads env_id seed exp_name
    run_dir eval_model checkpoint_frequency keep_checkpoint snapshot_frequency save_model capture_video device cuda
    cuda_graphs torch_deterministic tensorboard track wandb_project_name wandb_entity wandb_group
    gpu_platform""".split()
SPEED = re.compile(r'"global_step": (\d+),.*"charts/SPS": (?!0\.0\b)([\d.]+)')  # far faster than parsing every line


def comparable(config: Config) -> Settings:
    """The entries that can be settings, as values that can be compared and hashed."""
    flags = {}
    for flag, value in config.items():
        if value is None:  # left to the preset
            value = usual(config).get(flag)
        elif isinstance(value, list | dict) or value != value:
            value = str(value)
        flags[flag] = math.inf if value == "inf" else value
    return {flag: value for flag, value in flags.items() if flag not in NOT_SETTINGS}


def flags_in(config: Config, source: bytes) -> Settings:
    """Only flags are settings. A config of 0.1.0 does not list them, but its script declares them."""
    names = config.get("defaults") or re.findall(r"(?m)^    (\w+): ", source.decode(errors="replace"))
    return comparable({flag: x for flag, x in config.items() if flag in names or "total_timesteps" not in names})


def series(log: Log, metric: str, at_most: int | None = None) -> Curve:
    """The finite values of one metric. With `at_most`, they are evenly thinned."""
    rows = [row for row in log.rows(metric, at_most) if type(row[metric]) in (int, float, bool)]
    steps, values = (np.array([row[column] for row in rows], float) for column in ("global_step", metric))
    return Curve(steps[np.isfinite(values)], values[np.isfinite(values)])


def clock_in(log: Log) -> Curve:
    """The seconds of training at up to BINS of the steps. Each charts/SPS is the speed since the one before it."""
    steps, speeds = np.array(SPEED.findall("\n".join(log.lines)), float).reshape(-1, 2).T
    kept = np.linspace(0, steps.size - 1, min(BINS, steps.size)).astype(int)
    return Curve(steps[kept], np.cumsum(np.diff(steps, prepend=0) / speeds)[kept].round(3))


def has_whole_log(config: Config, log: Log, episode_steps: np.ndarray) -> bool:
    """Whether a finished run's log reaches the end of its last evaluation."""
    if not config.get("eval_episodes"):
        return log.step >= config["total_timesteps"]
    episodes = np.sum(episode_steps >= config["total_timesteps"])
    in_the_first = np.sum(episode_steps == episode_steps[0]) if episode_steps.size else 1
    return bool(episodes >= (config["eval_episodes"] if log.torn else in_the_first))


def evaluates_along_the_way(config: Config) -> bool:
    every = config.get("eval_episodes") and config.get("eval_frequency")
    return bool(every) and (config["total_timesteps"] - 1) // every > config.get("learning_starts", 0) // every


def diagnostics_in(folder: RunFolder, note: Note) -> dict[str, Curve]:
    if "diagnostics.jsonl" not in folder.files:
        return {}
    try:
        log = Log((folder.path / "diagnostics.jsonl").read_text(encoding="utf-8").splitlines(), torn=False)
        return {f"diagnostics/{name}": series(log, name) for name in DIAGNOSTICS}
    except (ValueError, KeyError) as error:
        note(f"its diagnostics.jsonl cannot be read, and is left out ({error})")
        return {}


def tuning_of(folder: Path, game: str) -> Tuning:
    """A run's part in a search, which its method's folder shows."""
    own = folder.resolve().parent
    root, place = own.parent.parent, f"{own.parent.name}/{own.name}"
    methods = SearchRecord.read(root).methods if own.parent.name in ("trials", "tuned") else []
    for method in methods:
        is_apart = [other.name for other in methods].count(method.name) > 1
        name = f"{method.name} on {','.join(method.tune_games)}" if is_apart else method.name
        tuning = Tuning(os.path.relpath(root), "test", name, tuple(method.ranges), len(method.trials))
        if place == method.test_folder and (game in method.test_games or not is_apart):
            return tuning
        for i, trial in enumerate(method.trials):
            if place == trial.folder and (game in method.tune_games or not is_apart):
                return tuning._replace(role="chosen" if i == method.chosen else "trial", trial=i + 1, score=trial.score)
    return Tuning(os.path.relpath(root), "former") if methods else Tuning()


def curves_in(log: Log, episodes: Curve, returns: str, metrics: Sequence[str]) -> dict[str, Curve]:
    curves = {RETURNS[returns]: episodes if returns == "evaluation" else series(log, RETURNS[returns], 100 * BINS)}
    curves |= {SYNC_DISTANCE: series(log, SYNC_DISTANCE, 20 * BINS), CLOCK: clock_in(log)}
    return curves | {metric: series(log, metric, 100 * BINS) for metric in metrics if metric not in curves}


def checked_state(folder: RunFolder, log: Log, episodes: Curve, last_evals: int, note: Note) -> str:
    """The report's state of a run. It notes whatever is missing from the log."""
    if log.torn:
        note("its last line is torn, and was skipped")
    ending = folder.ending()
    if ending != "finished":
        return ending or "unfinished"
    if not has_whole_log(folder.config, log, episodes.steps):
        note("finished, but its log breaks off")
        return "truncated"
    if 0 < np.unique(episodes.steps).size < last_evals:
        note("has fewer evaluations than --last-evals")
    elif 0 < (count := np.sum(episodes.steps == log.step)) < folder.config.get("eval_episodes", 0):
        note(f"its last evaluation has only {count} of {folder.config['eval_episodes']} episodes")
    return "finished"


def read_run(path: Path, last_evals: int, metrics: Sequence[str] | None, note: Note) -> Run:
    """The run with its usual curves and those of `metrics`, or with no curves if that is None."""
    folder = RunFolder(path)
    config, log = folder.checked_config(), folder.log()
    episodes = series(log, RETURNS["evaluation"])
    state = checked_state(folder, log, episodes, last_evals, note)
    evaluations = np.unique(episodes.steps)
    scored_steps = evaluations[-last_evals:] if state == "finished" else np.empty(0)
    scores = episodes.values[np.isin(episodes.steps, scored_steps)]
    final_q = next(log.latest("losses/q_values"), None) if state == "finished" else None
    at_limit = Log([line for line in log.lines if HIT_STEP_LIMIT in line], torn=False)

    # A run that has not finished shows the kind of return that its finished seeds show.
    several = evaluations.size > 1 or (state != "finished" and evaluates_along_the_way(config))
    returns = "evaluation" if several else "training"
    curves = {} if metrics is None else curves_in(log, episodes, returns, metrics) | diagnostics_in(folder, note)
    last_step = config["total_timesteps"] if state in ENDED else max(log.step, 1)

    source = next(map(Path.read_bytes, folder.scripts()), b"")
    flags, defaults = flags_in(config, source), comparable(config.get("defaults", {}))
    environment = config.get("environment", {"kwargs": config.get("env_kwargs") or None})
    label = folder.label() or {"label": "", "flags": []}
    return Run(
        folder=path,
        script=config["algorithm"],
        game=config["env_id"],
        seed=config["seed"],
        flags=flags,
        changed=frozenset(flag for flag, _ in flags.items() - defaults.items()) if defaults else None,
        script_crc=zlib.crc32(source),
        code="+".join(sorted(folder.versions())) or None,
        env_kwargs=None if environment["kwargs"] is None else json.dumps(environment["kwargs"], sort_keys=True),
        env_code=None if environment.get("code") is None else f"x{environment['code']:08x}",
        state=state,
        last_step=last_step,
        last_evals=last_evals,
        final_score=scores.mean() if scores.size else math.nan,
        final_q=math.nan if final_q is None else float(final_q),
        returns=returns,
        curves={name: x if name == CLOCK else binned(x, last_step) for name, x in curves.items() if x.steps.size},
        tuning=tuning_of(path, config["env_id"]),
        env_versions=tuple(sorted(f"x{x:08x}" for x in config.get("env_versions", []) if x is not None)),
        same_code=frozenset(folder.same_code()),
        hit_step_limit=int(np.isin(series(at_limit, f"eval/{HIT_STEP_LIMIT}").steps, scored_steps).sum()),
        training_hit_step_limit=len(at_limit.rows(f"charts/{HIT_STEP_LIMIT}")),
        threads=folder.threads(),
        device=config.get("device"),
        compute=recorded(folder),
        label=label["label"],
        label_flags=tuple(label["flags"]),
    )


def try_run(folder: Path, last_evals: int, metrics: Sequence[str] | None) -> tuple[Run | None, list[str]]:
    """For a worker process: the run if it can be read, and what the user should know about it."""
    remarks: list[str] = []
    try:
        return read_run(folder, last_evals, metrics, remarks.append), remarks
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        return None, [f"cannot be read, and left out ({type(error).__name__}: {error})"]
