"""Each agent's algorithm is written by hand. It differs from DQN only where its method does."""

import ast
import re
from pathlib import Path

import pytest

from support.agents import LEARNERS

PULL = {"Args.c", "Args.__post_init__", "Agent.update"}
PRIORITIES = {"Batch.importance", "Agent.loss", "prioritised_update", "train"}
DIFFERENCES = {
    "dqn_pro_atari": PULL,
    "ddqn_pro_atari": {*PULL, "Agent.loss"},
    "dqn_fr_atari": {"Args.preset", "Args.kappa", "Args.bootstrap", "Agent.loss"},
    "dqn_per_atari": {*PRIORITIES, "Args.priority_exponent", "Args.start_beta", "schedule_change"},
    "rainbow_pro_atari": {*PULL, *PRIORITIES, "project", "QNetwork"}
    | {f"Args.{name}" for name in "preset prioritised learning_rate adam_eps loss n_step".split()},
    "dqn_gym": {*PULL, "Agent.loss", "make_gym_env", "QNetwork", "make_network", "Preset", "PRESETS", "JSON", "train"}
    | {"SIZES"}
    | {f"Args.{name}" for name in "__init__ preset kappa bootstrap double learning_rate end_e hidden_sizes".split()}
    | {f"Args.{name}" for name in "env_id env_kwargs obs_layout max_episode_steps sticky_actions noop_max".split()}
    | {f"Args.{name}" for name in "fire_on_reset terminal_on_life_loss full_action_space mode difficulty".split()},
}


def parts(name):
    """The text of each definition above the runtime, comments and help included, by name."""
    lines = Path(LEARNERS[name].__file__).read_text().partition("# =====")[0].splitlines()
    found, last = {}, None
    for node in ast.parse("\n".join(lines)).body[1:]:
        is_split = getattr(node, "name", "") in ("Args", "Agent", "Batch")
        for part in node.body if is_split else [node]:
            text = "\n".join(lines[part.lineno - 1 : part.end_lineno])
            if not isinstance(part, ast.Import | ast.ImportFrom):
                key = getattr(part, "name", None) or re.match(r"\s*([\w.]*)", text)[1]
                last = f"{node.name}.{key}" if is_split and key else key or last  # help belongs to the field above it
                found[last] = found.get(last, "") + text
    return found


@pytest.mark.parametrize("name", sorted(LEARNERS.keys() - {"dqn_atari"}))
def test_an_agent_differs_from_dqn_only_by_its_method(name):
    ours, base = parts(name), parts("dqn_atari")
    assert {key for key in ours | base if ours.get(key) != base.get(key)} == DIFFERENCES[name]


def test_the_pull_is_one_text():
    assert len({parts(name)["Agent.update"] for name in DIFFERENCES if "pro" in name}) == 1
