"""Synthetic run folders, and ways to report them and to look at the result."""

import io
import json
import secrets
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pandas as pd

import plot_results as plot
from support.agents import LEARNERS


def fake_run(algorithm="dqn_atari", game="Freeway", seed=0, scores=(1.0,), end="model.pt", scripts=LEARNERS, **flags):
    """A run folder with an evaluation of two games for each of these human-normalised scores, over 1,000 steps."""
    script = scripts.get(algorithm, scripts["dqn_atari"])
    config = script.make_config(script.checked(script.Args(total_timesteps=1000, eval_episodes=2)))
    config |= {"algorithm": algorithm, "env_id": game, "seed": seed} | flags
    folder = Path("runs", secrets.token_hex(6))
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    random, human = plot.ATARI57.get(game, (0, 1))
    lines = []
    for i, score in enumerate(scores, 1):
        step = {"global_step": 1000 * i // len(scores)}
        lines += [step | {"charts/episodic_return": 1, "losses/q_values": i, "charts/target_update_norm": 0.5}]
        lines += [step | {"eval/episodic_return": random + score * (human - random) + x} for x in (-1, 1)]
    append(folder, *lines)
    (folder / end).touch()
    return folder


def fake_seeds(scores, *arguments, **flags):
    """A run for each final score. None diverges."""
    for seed, score in enumerate(scores):
        end = "diverged" if score is None else "model.pt"
        fake_run(*arguments, seed=seed, scores=[score or 0], end=end, **flags)


def append(folder, *rows):
    with (folder / "metrics.jsonl").open("a") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def read(last_evals=1, **options):
    notes = []
    results = [plot.read_run(folder, last_evals, **options) for folder in Path("runs").iterdir()]
    runs = plot.group([run for run, _ in results if run], notes.append)
    return runs, "\n".join(notes + [remark for _, remarks in results for remark in remarks])


def figures(runs, dopamine=None, **options):
    return dict(plot.drawings(runs, plot.summary_table(runs), dopamine or {}, **options))


def curves(draw):
    return [list(line.get_ydata()) for line in draw().axes[0].lines]


def legend(draw):
    return [text.get_text() for text in draw().legends[0].texts]


def save_empty(path, *_):
    for suffix in ("png", "pdf"):
        Path(f"{path}.{suffix}").touch()


def report(*words, draw=False, script=plot):
    """Run the command in this process. Drawing takes most of its time, so figures are empty unless they are wanted."""
    out, err, status = io.StringIO(), io.StringIO(), 0
    saving = mock.patch.object(script, "save", script.save if draw else save_empty)
    with redirect_stdout(out), redirect_stderr(err), saving:
        try:
            script.main(list(map(str, words)))
        except SystemExit as stop:
            status = stop.code
    return SimpleNamespace(status=status, out=out.getvalue(), err=err.getvalue())


def table(name, folder="figures"):
    return pd.read_csv(Path(folder, f"{name}.csv"))


def drawn(folder="figures"):
    return {path.stem for path in Path(folder).glob("*.pdf")}


def write_dopamine(game, rainbow):
    """Two runs of two iterations. Each agent's mean is its value in the first, and twice that in the second."""
    theirs = [
        {"Agent": agent, "Iteration": i, "Value": (i + 1) * (value + run)}
        for agent, value in (("DQN", 99), ("DQN (Adam + MSE in JAX)", 4), ("C51", 8), ("Rainbow", rainbow))
        for run in (-1, 1)
        for i in (0, 1)
    ]
    Path(f"{game.lower()}.json").write_text(json.dumps(theirs))
