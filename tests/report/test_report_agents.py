"""Which agent and protocol a run's flags make."""

import importlib
import itertools
import json
from typing import get_args, get_type_hints

import pytest

from dqnpro.runs.algorithms import SCRIPTS, usual
from dqnpro.runs.reader import NOT_SETTINGS
from support.reports import FR, edit_config, fake_run, methods, pairs, report, table


@pytest.mark.parametrize(
    ("script", "flags", "name", "baseline"),
    [
        ("dqn_gym", {}, "DQN", None),
        ("dqn_gym", {"c": 0.25}, "DQNPro", {}),
        ("dqn_gym", {"double": True}, "DDQN", {}),
        ("dqn_gym", {"double": True, "c": 0.25}, "DDQNPro", {"double": True}),
        ("dqn_gym", FR, "FR", {}),
        ("dqn_gym", {"bootstrap": "online"}, "DQL", None),
        ("dqn_gym", FR | {"c": 0.25}, "FR with the pull", FR),
        ("dqn_gym", {"kappa": 5.0}, "DQN + output penalty", {}),
        ("dqn_atari", {"tau": 0.5}, "Polyak", None),
        ("dqn_per_atari", {}, "PER", None),
        ("rainbow_pro_atari", {}, "Rainbow Pro", {"c": "inf"}),
        ("rainbow_pro_atari", {"c": "inf"}, "Rainbow", None),
        ("rainbow_pro_atari", {"c": "inf", "n_step": 1}, "Rainbow", None),
        ("rainbow_pro_atari", {"c": "inf", "n_step": 1, "prioritised": False}, "C51", None),
        ("dqn_atari", {"kappa": 1.0, "c": 3}, "DQN", None),  # a user's own flags of these names
        ("FR", {}, "FR.py", None),
    ],
)
def test_agents_are_named_by_their_settings_and_have_a_baseline(script, flags, name, baseline):
    fake_run(script, **flags)
    assert methods() == {name: 1}
    if baseline is not None:
        fake_run(script, **baseline)
        fake_run(script, **baseline, gamma=0.5)
        ((method, over),) = pairs()
        assert method == name and over.endswith(" γ=0.99")


def test_every_combination_of_flags_is_an_agent_and_double_changes_nothing_online():
    choices = itertools.product((1.0, "inf"), (0.0, 1.0), (False, True), ("online", "target"))
    for seed, (c, kappa, double, bootstrap) in enumerate(choices):
        fake_run("dqn_gym", seed=seed, c=c, kappa=kappa, double=double, bootstrap=bootstrap)
    found = methods()
    assert len(found) == 12 and not any("dqn" in name or "=" in name for name in found)
    assert {name for name in found if found[name] == 2} == {"DQL", "DQL with the pull", "FR", "FR with the pull"}


def test_dqn_is_one_method_from_any_script_and_is_tn_beside_fr():
    fake_run(preset="cleanrl")
    fake_run("dqn_pro_atari", seed=1, preset="cleanrl", c="inf")
    fake_run("dqn_fr_atari", preset="cleanrl")
    assert [name.partition(" fire")[0] for name in methods()] == ["DQN (TN)", "FR"]


@pytest.mark.parametrize(
    ("flag", "value"),
    [("noop_max", 30), ("fire_on_reset", True), ("terminal_on_life_loss", True), ("full_action_space", True)]
    + [("mode", 4), ("difficulty", 1)],
)
def test_protocols_are_never_pooled_or_compared(flag, value):
    edit_config(fake_run(), without=[flag])
    fake_run(seed=1, **{flag: value})
    fake_run("dqn_pro_atari", **{flag: value})
    assert f"{flag}={value}" in report().err and len(table("summary")) == 3
    assert "DQN" not in {*table("improvement").method, *table("difference").over}
    assert table("runs").normalised.count() == (1 if flag in ("mode", "difficulty") else 3)  # humans played the usual


def test_runs_from_before_our_new_flags_pool_with_those_at_their_defaults():
    fake_run("dqn_gym")
    fake_run("dqn_gym", seed=1, gradient_steps=1, hidden_sizes=None, obs_layout="auto", env_kwargs={})
    fake_run("dqn_gym", seed=2, hidden_sizes=[8, 8])
    assert len(methods()) == 2


@pytest.mark.parametrize("name", SCRIPTS)
def test_the_report_knows_each_agents_flags(name):
    script = importlib.import_module(name)
    assert set(script.FREE_FLAGS) <= set(NOT_SETTINGS)
    for preset in get_args(get_type_hints(script.Args)["preset"]):
        flags = script.flags_as_json(script.checked(script.parse_args(["--preset", preset, "--buffer-size", "99999"])))
        assumed = {flag: x for flag, x in usual(flags).items() if flag in flags and flag not in SCRIPTS[name]}
        assert set(SCRIPTS[name]) <= flags.keys() and assumed.items() <= flags.items()


def test_a_real_run_is_read():
    flags = "--total-timesteps 1000 --learning-starts 900 --eval-episodes 2 --c 0.1 --no-cuda --run-dir runs/real"
    importlib.import_module("dqn_gym").main(flags.split())
    with open("runs/real/metrics.jsonl") as log:
        games = [row["eval/episodic_return"] for row in map(json.loads, log) if "eval/episodic_return" in row]
    assert methods() == {"DQNPro": 1}
    assert table("runs")[["game", "score", "code"]].values.tolist() == [["CartPole-v1", sum(games) / 2, "dqn_gym"]]
