"""Synthetic run folders, and ways to report them and to look at the result. Nothing here imports an agent."""

import io
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pandas as pd
import tyro

from dqnpro.__main__ import main as dqnpro
from dqnpro.games import RANDOM_AND_HUMAN
from dqnpro.report import inputs, scoring
from dqnpro.report.figures import drawings

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests/data/report"
FR = {"bootstrap": "online", "kappa": 1.0}
SHARED = dict(gamma=0.99, end_e=0.01, tau=1.0, n_step=1, target_network_frequency=8000, learning_rate=1e-4)
SHARED |= dict(total_timesteps=1000, learning_starts=0, eval_frequency=0, eval_episodes=2, eval_epsilon=0.001)
ATARI = SHARED | dict(preset="pro", sticky_actions=0.25, max_episode_steps=27_000, noop_max=0, fire_on_reset=False)
ATARI |= dict(terminal_on_life_loss=False, full_action_space=False, mode=None, difficulty=None)
DEFAULTS = {
    "dqn_pro_atari": ATARI | {"c": 0.2},
    "ddqn_pro_atari": ATARI | {"c": 0.2},
    "dqn_fr_atari": ATARI | FR,
    "rainbow_pro_atari": ATARI | {"c": 0.05, "n_step": 3, "prioritised": True},
    "dqn_gym": SHARED | {"preset": "classic", "c": "inf", "kappa": 0.0, "bootstrap": "target", "double": False},
}
DEFAULTS["gym_copy"] = SHARED | {"preset": "classic"}  # a user's copy of dqn_gym.py, with the defaults that it is given


def fake_run(script="dqn_atari", game="Freeway", seed=0, scores=(1.0,), end="model.pt", folder=None, **flags):
    """A run of 1,000 steps, with an evaluation of two games for each score. On Atari, the scores are human-normalised.

    A flag that the script lacks is taken for a new one, which is at its default.
    """
    defaults = flags | DEFAULTS.get(script, ATARI)
    config = {"format": 1, "algorithm": script, "env_id": game, "seed": seed, "defaults": defaults} | defaults | flags
    folder = Path(folder or f"runs/{len(list(Path().glob('runs/*'))):03}")
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    random, human = RANDOM_AND_HUMAN.get(game, (0, 1))
    for i, score in enumerate(scores, 1):
        step = {"global_step": 1000 * i // len(scores)}
        append(folder, step | {"charts/episodic_return": 1, "losses/q_values": i, "charts/target_update_norm": 0.5})
        append(folder, *(step | {"eval/episodic_return": random + score * (human - random) + x} for x in (-1, 1)))
    (folder / end).touch()
    return folder


def fake_seeds(scores, *arguments, first_seed=0, **flags):
    """A run for each final score. None diverges."""
    return [
        fake_run(*arguments, seed=seed, scores=[score or 0], **{"end": "diverged"} if score is None else {}, **flags)
        for seed, score in enumerate(scores, first_seed)
    ]


def searched(name, trials, chosen, script="dqn_gym", **fixed):
    """A method's entry in search.json, and its runs. A trial is its values and its score, or None if it diverged."""
    entry = {"name": name, "ranges": dict.fromkeys(trials[0][0], [1e-4, 3]), "trials": [], "chosen": chosen}
    for i, (values, score) in enumerate(trials):
        folder, end = f"trials/{name}{i}", "diverged" if score is None else "model.pt"
        fake_run(script, "Maze-v0", 100, [score or 0], end, f"runs/{folder}/100", **values, **fixed)
        entry["trials"].append({"values": values, "folder": folder, "score": score})
    for seed in range(2):
        fake_run(script, "Maze-v0", seed, [seed], folder=f"runs/tuned/{name}/{seed}", **trials[chosen][0], **fixed)
    return entry | {"test_folder": f"tuned/{name}"}


def write_search(*entries):
    Path("runs/search.json").write_text(json.dumps({"format": 1, "methods": entries}))


def record_compute(folder, wall_seconds, cpu_seconds, gpu=None, sharers=1):
    times = dict(wall_seconds=wall_seconds, cpu_seconds=cpu_seconds, gpu_seconds=wall_seconds / sharers if gpu else 0)
    append(folder, times | {"hardware": ["Some CPU", *(["Some GPU"] if gpu else [])]}, file="compute.jsonl")


def append(folder, *rows, file="metrics.jsonl"):
    with (folder / file).open("a") as log:
        log.writelines(json.dumps(row) + "\n" for row in rows)


def edit_config(folder, without=(), **entries):
    config = json.loads((folder / "config.json").read_text()) | entries
    (folder / "config.json").write_text(json.dumps({key: x for key, x in config.items() if key not in without}))
    return folder


@cache
def parsed(options, *words, cli=tyro.cli, **kwargs):
    """Parsing is a fifth of a small report, and most tests give the same words."""
    return cli(options, args=words, **kwargs)


def report(*words, draw=False):
    """Runs the command in this process. Drawing is slow, so unless it is wanted, `figures` draws each on demand."""
    result = SimpleNamespace(status=0, figures={})

    def save_later(draws, out, width, _):
        for name, draw in draws.items():
            result.figures[name] = partial(draw, width)
            for suffix in ("png", "pdf"):
                Path(out, f"{name}.{suffix}").touch()

    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err, ExitStack() as patches:
        patches.enter_context(mock.patch.object(tyro, "cli", lambda *x, args, **kwargs: parsed(*x, *args, **kwargs)))
        if not draw:
            patches.enter_context(mock.patch.object(drawings, "save_all", save_later))
            for module in (inputs, scoring):
                patches.enter_context(mock.patch.object(module, "Workers", partial(ThreadPoolExecutor, 1)))
        try:
            result.status = dqnpro(["report", *map(str, words or ["runs"])])
        except SystemExit as stop:
            result.status = stop.code
    result.out, result.err = out.getvalue(), err.getvalue()
    return result


def assert_refused(result, *words):
    """Exit status 2, and one line that holds these words."""
    (line,) = result.err.splitlines()
    assert result.status == 2 and line.startswith("error: ") and all(word in line for word in words), line


def table(name, folder="figures"):
    return pd.read_csv(Path(folder, f"{name}.csv"))


def written(folder="figures"):
    """The names of the tables and notes."""
    return {path.name for path in Path(folder).glob("[!.]*") if path.suffix not in (".png", ".pdf")}


def methods(*words):
    """Each method that the command reports, with its number of runs that have a result."""
    assert (result := report(*words)).status == 0, result.err
    return dict(table("summary")[["method", "runs"]].values.tolist())


def pairs(*words):
    """Each method and baseline that the command compares."""
    assert (result := report(*words)).status == 0, result.err
    return table("difference")[["method", "over"]].drop_duplicates().values.tolist()


def drawn(folder="figures"):
    return {path.stem for path in Path(folder).glob("*.pdf")}


def curves(draw, panel=0):
    """The heights of each line in a panel, but for the marks of divergence."""
    return [list(line.get_ydata()) for line in draw().axes[panel].lines if line.get_marker() != "x"]


def legend(draw):
    return [text.get_text() for text in draw().legends[0].texts]


def write_dopamine(game, rainbow):
    """Two runs of two iterations. Each agent's mean is its value in the first, and twice that in the second."""
    theirs = [
        {"Agent": agent, "Iteration": i, "Value": (i + 1) * (value + run)}
        for agent, value in (("DQN", 99), ("DQN (Adam + MSE in JAX)", 4), ("C51", 8), ("Rainbow", rainbow))
        for run in (-1, 1)
        for i in (0, 1)
    ]
    Path(f"{game.lower()}.json").write_text(json.dumps(theirs))
