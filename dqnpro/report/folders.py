"""Finds and reads run folders."""

import json
import math
import os
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from dqnpro.report.algorithms import Settings, usual
from dqnpro.report.runs import BINS, DIAGNOSTICS, ENDED, RETURNS, SYNC_DISTANCE, Curve, Run, Tuning, binned
from dqnpro.run_folder import Config, RunFolder

Note = Callable[[str], None]  # takes a remark for the user
NOT_SETTINGS = """format algorithm run_id versions defaults environment threads env_id seed exp_name run_dir eval_model
    checkpoint_frequency keep_checkpoint snapshot_frequency save_model capture_video device cuda cuda_graphs
    torch_deterministic tensorboard track wandb_project_name wandb_entity wandb_group""".split()


def files_in(root: Path, note: Note) -> Iterator[Path]:
    """The files at any depth. Links are followed, and no folder is entered twice."""
    seen = set()
    for folder, inner, files in os.walk(root, followlinks=True, onerror=lambda error: note(f"left out: {error}")):
        if os.path.realpath(folder) in seen:
            inner.clear()
            continue
        seen.add(os.path.realpath(folder))
        inner.sort()
        for path in (Path(folder, file) for file in files):
            if os.path.exists(path):
                yield path
            else:
                note(f"{path}: left out, since this link leads nowhere")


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


def flags_in(config: Config, sources: list[bytes]) -> Settings:
    """Only flags are settings. A config of 0.1.0 does not list them, but its script declares them."""
    declared = re.findall(r"(?m)^    (\w+): ", b"".join(sources).decode(errors="replace"))
    names = config.get("defaults") or (declared if "total_timesteps" in declared else config)
    return comparable({flag: value for flag, value in config.items() if flag in names})


def series(lines: list[str], metric: str, at_most: int | None = None) -> Curve:
    """One metric, thinned evenly. Only its lines are parsed, since a sweep logs gigabytes."""
    key = json.dumps(metric)
    found = [line for line in lines if key in line]
    found = found[:: 1 + len(found) // at_most] if at_most else found
    rows = [row for row in json.loads(f"[{','.join(found)}]") if type(row.get(metric)) in (int, float, bool)]
    steps, values = (np.array([row[column] for row in rows], float) for column in ("global_step", metric))
    return Curve(steps[np.isfinite(values)], values[np.isfinite(values)])


def last_value(lines: list[str], metric: str, default: float) -> float:
    value = next((json.loads(line).get(metric) for line in reversed(lines) if f'"{metric}"' in line), None)
    return default if value is None else value


def has_whole_log(config: Config, reached: int, game_steps: np.ndarray, torn: bool) -> bool:
    """Whether a finished run's log reaches the end of its last evaluation."""
    if not config.get("eval_episodes"):
        return reached >= config["total_timesteps"]
    games = np.sum(game_steps >= config["total_timesteps"])
    games_before = np.sum(game_steps == game_steps[0]) if game_steps.size else 1
    return bool(games >= (config["eval_episodes"] if torn else games_before))


def evaluates_along_the_way(config: Config) -> bool:
    every = config.get("eval_episodes") and config.get("eval_frequency")
    return bool(every) and (config["total_timesteps"] - 1) // every > config.get("learning_starts", 0) // every


def diagnostics_in(folder: Path, note: Note) -> dict[str, Curve]:
    path = folder / "diagnostics.jsonl"
    try:
        lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
        return {f"diagnostics/{name}": series(lines, name) for name in DIAGNOSTICS}
    except (ValueError, KeyError) as error:
        note(f"its diagnostics.jsonl cannot be read, and is left out ({error})")
        return {}


def tuning_of(folder: Path) -> Tuning:
    """A search keeps its runs in trials/METHOD and tuned/METHOD, beside the search.json that says which is which."""
    own = folder.resolve().parent
    root, place = own.parent.parent, f"{own.parent.name}/{own.name}"
    if own.parent.name not in ("trials", "tuned") or not (root / "search.json").exists():
        return Tuning()
    search = os.path.relpath(root)
    for method in json.loads((root / "search.json").read_bytes())["methods"]:
        tuning = Tuning(search, "test", method["name"], tuple(method["ranges"]), len(method["trials"]))
        if place == method["test_folder"]:
            return tuning
        for i, trial in enumerate(method["trials"]):
            if place == trial["folder"]:
                role = "chosen" if i == method["chosen"] else "trial"
                return tuning._replace(role=role, trial=i + 1, score=trial["score"])
    return Tuning(search, "former")


def curves_in(lines: list[str], games: Curve, returns: str, metrics: Sequence[str]) -> dict[str, Curve]:
    curves = {RETURNS[returns]: games if returns == "evaluation" else series(lines, RETURNS[returns], 100 * BINS)}
    curves[SYNC_DISTANCE] = series(lines, SYNC_DISTANCE, 20 * BINS)
    return curves | {metric: series(lines, metric, 100 * BINS) for metric in metrics if metric not in curves}


def read_run(folder: Path, last_evals: int, metrics: Sequence[str], note: Note) -> Run:
    stored = RunFolder(folder)
    config, state = stored.checked_config(), stored.ending() or "unfinished"
    lines, torn = stored.log()
    if torn:
        note("its last line is torn, and was skipped")
    reached = int(last_value(lines, "global_step", 0))
    games = series(lines, RETURNS["evaluation"])
    evaluations = np.unique(games.steps)

    if state == "finished" and not has_whole_log(config, reached, games.steps, torn):
        state = "truncated"
        note("finished, but its log breaks off")
    elif state == "finished" and 0 < evaluations.size < last_evals:
        note("has fewer evaluations than --last-evals")
    elif state == "finished" and 0 < (count := np.sum(games.steps == reached)) < config.get("eval_episodes", 0):
        note(f"its last evaluation has only {count} of {config['eval_episodes']} games")
    last_games = games.values[np.isin(games.steps, evaluations[-last_evals:])]

    # A run that has not finished shows the kind of return that its finished seeds show.
    several = evaluations.size > 1 or (state != "finished" and evaluates_along_the_way(config))
    returns = "evaluation" if several else "training"
    curves = curves_in(lines, games, returns, metrics) | diagnostics_in(folder, note)
    last_step = config["total_timesteps"] if state in ENDED else max(reached, 1)

    sources = [path.read_bytes() for path in stored.scripts()]
    flags, defaults = flags_in(config, sources), comparable(config.get("defaults", {}))
    environment = config.get("environment", {"kwargs": config.get("env_kwargs") or None})
    return Run(
        folder=folder,
        script=config["algorithm"],
        game=config["env_id"],
        seed=config["seed"],
        flags=flags,
        changed=frozenset(flag for flag, _ in flags.items() - defaults.items()) if defaults else None,
        script_crc=zlib.crc32(sources[0]) if sources else 0,
        code="+".join(sorted(stored.versions())) or None,
        env_kwargs=None if environment["kwargs"] is None else json.dumps(environment["kwargs"], sort_keys=True),
        env_code=None if environment.get("code") is None else f"x{environment['code']:08x}",
        state=state,
        last_step=last_step,
        last_evals=last_evals,
        final_score=last_games.mean() if state == "finished" and last_games.size else math.nan,
        final_q=float(last_value(lines, "losses/q_values", math.nan)) if state == "finished" else math.nan,
        returns=returns,
        curves={metric: binned(curve, last_step) for metric, curve in curves.items() if curve.steps.size},
        tuning=tuning_of(folder),
    )


def try_run(folder: Path, last_evals: int, metrics: Sequence[str]) -> tuple[Run | None, list[str]]:
    """For a worker process: the run if it can be read, and what the user should know about it."""
    remarks: list[str] = []
    try:
        return read_run(folder, last_evals, metrics, remarks.append), remarks
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        return None, [f"cannot be read, and left out ({type(error).__name__}: {error})"]
