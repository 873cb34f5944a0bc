"""Small runs, and ways to read and compare their folders."""

import json
import signal
from pathlib import Path

import pytest
import torch

from support.agents import after_call

# Passes through 20 updates, 3 syncs, cut-offs, a wrap of the replay and two evaluations.
SMALL = dict(
    total_timesteps=120,
    learning_starts=40,
    batch_size=4,
    buffer_size=70,
    target_network_frequency=27,
    exploration_steps=40,
    end_e=0.3,
    max_episode_steps=45,
    eval_frequency=80,
    eval_episodes=1,
    cuda=False,
)


def small_run(script, folder="run", **flags):
    return script.train(script.Args(**SMALL | flags, run_dir=Path(folder)))


def stopped_run(script, steps, folder="run", **flags):
    """The folder of a small run that SIGTERM has stopped, this many steps after its launch."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(script.Stopped):
        after_call(script.Replay, "add", steps, lambda *_: signal.raise_signal(signal.SIGTERM), patch.setattr)
        small_run(script, folder, **flags)
    return Path(folder)


def argv(**flags):
    """The command line of a small run."""
    words = []
    for name, value in (SMALL | flags).items():
        name = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{name}" if value else f"--no-{name}")
        elif value is not None:
            words.append(f"--{name}={value}")
    return words


def rows(folder):
    return [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]


def logged(folder, name):
    return [(row["global_step"], row[name]) for row in rows(folder) if name in row]


def weights(folder):
    return torch.cat([w.flatten() for w in torch.load(Path(folder, "model.pt"), weights_only=True).values()])


def assert_same_run(folder, other):
    assert torch.equal(weights(folder), weights(other))
    assert [row | {"charts/SPS": 0} for row in rows(folder)] == [row | {"charts/SPS": 0} for row in rows(other)]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"}
