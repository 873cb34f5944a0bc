"""Flags: their spellings, their ranges, and what is said of a wrong one."""

import json
import re
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

import dqn_pro_atari as pro
from support.agents import every_learner, every_runtime
from support.processes import assert_refused, command, in_process
from support.runs import SMALL, argv, small_run, stopped_run

pytestmark = pytest.mark.usefixtures("reused_emulators")
NAN, INF = float("nan"), float("inf")
OUT_OF_RANGE = {
    "gamma start_e end_e eval_epsilon sticky_actions exploration_fraction": [-0.1, 1.1, NAN],
    "priority_exponent start_beta": [-0.1, 1.1, NAN],
    "tau": [0, 1.1, NAN],
    "learning_rate adam_eps": [0, -1, INF, NAN],
    "c": [0, -1, 0.6e-4, NAN],
    "kappa": [-1, INF, NAN],
    "n_step gradient_steps": [0, 10**6],
    "eval_episodes": [-1, 10**9],
    "hidden_sizes": [[0]],
    "noop_max": [-1, 10**9],
    "mode": [-1, 99],
    "difficulty": [-1],
    "total_timesteps max_episode_steps train_frequency target_network_frequency": [0, -1],
    "seed learning_starts exploration_steps eval_frequency checkpoint_frequency": [-1],
    "snapshot_frequency": [-1],
    "batch_size": [0, 10**9],
    "buffer_size": [5, 10**13],
    "num_envs": [0, 2],
    "loss bootstrap preset env_id device obs_layout": ["other"],
    "exp_name": ["", "../up", 300 * "x"],
}


@every_learner
def test_every_number_has_a_range_and_a_value_outside_it_is_refused_by_name(script):
    bad = {name: values for names, values in OUT_OF_RANGE.items() for name in names.split()}
    for field in fields(script.Args):
        assert field.name in bad or not re.search(r"\b(int|float)\b", str(field.type))
        for value in bad.get(field.name, []):
            with pytest.raises(script.BadInput, match=f"^--{field.name.replace('_', '-')} "):
                script.train(script.Args(**{"buffer_size": 10, "total_timesteps": 1, "cuda": False, field.name: value}))
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"env_id": "Breakuot"}, ["--env-id", "nearest are Breakout"]),
        ({"gamma": "nan"}, ["--gamma", "less than or equal to 1"]),
        ({"c": 1e-5}, ["--c", "0.0001"]),
        ({"buffer_size": 10**12, "total_timesteps": 10**12}, ["--buffer-size", "at most", "GB"]),
        ({"n_step": 45, "max_episode_steps": 99}, ["--n-step", "at most 44"]),
        ({"n_step": 3, "buffer_size": 7}, ["--buffer-size", "at least 8"]),
        ({"exploration_fraction": 0.5}, ["--exploration-steps", "--exploration-fraction"]),
        ({"run_dir": __file__}, ["--run-dir", "in the way"]),
        ({"eval_model": ""}, ["--eval-model"]),
        ({"eval_model": "missing.pt"}, ["--eval-model", "missing.pt"]),
    ],
)
def test_the_command_exits_2_with_one_line(flags, words):
    assert_refused(command(pro, argv(**flags)), *words)
    assert not list(Path().iterdir())


def test_the_parser_refuses_an_unknown_flag_and_help_shows_the_presets_values():
    assert command(pro, ["--kappa", "1"]).status == 2
    assert "1000000" in command(pro, ["--preset", "cleanrl", "--help"]).out


@every_runtime
def test_a_whole_number_in_any_spelling_is_that_number(script):
    args = script.checked(script.parse_args("--total-timesteps 1e7 --buffer_size=1_000 --batch-size 8.0".split()))
    assert json.dumps([args.total_timesteps, args.buffer_size, args.batch_size]) == "[10000000, 1000, 8]"
    assert script.parse_args(["--seed", str(2**70 + 1)]).seed == 2**70 + 1
    args = script.checked(script.Args(buffer_size=1e3, seed=np.int64(3)))
    assert json.dumps([args.buffer_size, args.seed]) == "[1000, 3]"


@pytest.mark.parametrize("value", ["1.5", "1e-3", "nan", "inf", "ten", "", "None"])
def test_any_other_number_is_refused(value, capsys):
    result = in_process(pro, f"--total-timesteps={value}", capsys)
    assert result.status == 2 and "--total-timesteps" in result.err


@pytest.mark.parametrize("name", ["track", "cuda", "fire_on_reset"])
def test_truth_values_in_every_spelling(name, capsys):
    spellings = {"--{}": True, "--no-{}": False, "--{}=True": True, "--{} FALSE": False, "--no_{0} --{0} true": True}
    for spelling, truth in spellings.items():
        args = pro.parse_args([*spelling.format(name).split(), "--c", "1"])
        assert getattr(args, name) is truth and args.c == 1
    assert in_process(pro, f"--{name}=maybe", capsys).status == 2


def test_text_that_looks_like_a_truth_value_or_a_flag_stays_text():
    args = pro.parse_args(["--exp-name", "false", "--wandb-group=--no-track True", "--track"])
    assert (args.exp_name, args.wandb_group, args.track) == ("false", "--no-track True", True)


def test_a_stored_run_may_have_what_a_new_one_may_not(tiny, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pro, "LIMITS", {})
        stopped_run(pro, 5, eval_episodes=10**6)
    assert pro.checked(pro.Args(**SMALL | {"eval_episodes": 10**6}, run_dir="run")).eval_episodes == 10**6
    with pytest.raises(pro.BadInput, match="--eval-episodes must be at most 100000"):
        small_run(pro, "new", eval_episodes=10**6)


def latin_1(_):
    sys.stdout.reconfigure(encoding="latin-1")


@every_runtime
def test_help_in_a_narrow_encoding(script):
    result = command(script, ["--help"], latin_1)
    assert result.status == 0 and "--total-timesteps" in result.out
