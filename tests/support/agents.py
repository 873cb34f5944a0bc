"""The agents, tiny versions of them, and users' copies."""

import importlib
import importlib.util
from pathlib import Path

import pytest
import torch
from torch import nn

from dqnpro.runs.algorithms import SCRIPTS

ROOT = Path(__file__).parents[2]
LEARNERS = {name: importlib.import_module(name) for name in SCRIPTS}
AGENTS = {name: script for name, script in LEARNERS.items() if name.endswith("_atari")}
every_agent = pytest.mark.parametrize("script", AGENTS.values(), ids=AGENTS)
every_learner = pytest.mark.parametrize("script", LEARNERS.values(), ids=LEARNERS)
# `make sync` keeps the runtime one text, so these three have every section of it.
RUNTIMES = {name: LEARNERS[name] for name in ("dqn_pro_atari", "dqn_per_atari", "dqn_gym")}
every_runtime = pytest.mark.parametrize("script", RUNTIMES.values(), ids=RUNTIMES)
both_presets = pytest.mark.parametrize("preset", ["pro", "cleanrl"])


def shrink_network(script, patch=setattr, stride=12):
    """Replace the layers of the script's network by a few thousand weights, with the same input and output."""

    class Tiny(script.QNetwork):
        def __init__(self, num_actions):
            with torch.random.fork_rng(devices=[]):
                super().__init__(num_actions)
            outputs = self.network[-1].out_features
            features = 4 * (1 + 72 // stride) ** 2
            self.network = nn.Sequential(
                nn.Conv2d(4, 4, 12, stride), nn.ReLU(), nn.Flatten(), nn.Linear(features, outputs)
            )

    patch(script, "QNetwork", Tiny)


def is_shrunk(script):
    return getattr(script, "QNetwork", object).__name__ == "Tiny"


def changed_copy(script, changes, name="mine"):
    """A user's copy of the script, in which each text of `changes` has been replaced, as a module."""
    code = Path(script.__file__).read_text()
    for old, new in changes.items():
        assert code.count(old) == 1, old
        code = code.replace(old, new)
    path = Path(f"{name}.py").absolute()
    path.write_text(code)
    mine = importlib.util.module_from_spec(importlib.util.spec_from_file_location(name, path))
    exec(compile(code, path, "exec"), vars(mine))
    if is_shrunk(script):
        shrink_network(mine)
    return mine


def after_call(owner, name, number, action, patch=setattr):
    """Have action(*arguments) run when owner.name returns for the number-th time (every time, for None)."""
    original, calls = getattr(owner, name), []

    def wrapper(*arguments, **keywords):
        result = original(*arguments, **keywords)
        calls.append(None)
        if number in (None, len(calls)):
            action(*arguments)
        return result

    patch(owner, name, wrapper)
