from dataclasses import fields
from pathlib import Path

import pytest

import dqn_pro_atari as pro
from support.agents import argv, assert_refused, command, every_agent

NAN, INF = float("nan"), float("inf")
OUT_OF_RANGE = {
    "gamma start_e end_e eval_epsilon sticky_actions exploration_fraction": [-0.1, 1.1, NAN],
    "priority_exponent start_beta": [-0.1, 1.1, NAN],
    "tau": [0, 1.1, NAN],
    "learning_rate adam_eps": [0, -1, INF, NAN],
    "c": [0, -1, 0.6e-4, NAN],
    "kappa": [-1, INF, NAN],
    "n_step": [0],
    "noop_max": [-1, 10**9],
    "mode difficulty": [-1, 99],
    "total_timesteps max_episode_steps train_frequency target_network_frequency": [0, -1],
    "seed learning_starts exploration_steps eval_frequency eval_episodes checkpoint_frequency": [-1],
    "snapshot_frequency": [-1],
    "batch_size": [0, 10**9],
    "buffer_size": [5, 10**12],
    "num_envs": [0, 2],
    "loss bootstrap preset env_id device": ["other"],
    "exp_name": ["", "../up", 300 * "x"],
}


@every_agent
def test_every_number_has_a_range_and_a_value_outside_it_is_refused_by_name(script):
    bad = {name: values for names, values in OUT_OF_RANGE.items() for name in names.split()}
    for field in fields(script.Args):
        assert field.name in bad or field.type not in (int, float, int | None, float | None)
        for value in bad.get(field.name, []):
            with pytest.raises(script.BadInput, match=f"^--{field.name.replace('_', '-')} "):
                script.train(script.Args(**{"buffer_size": 10, "total_timesteps": 1, field.name: value}))
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"env_id": "Breakuot"}, ["--env-id", "nearest are Breakout"]),
        ({"gamma": "nan"}, ["--gamma", "from 0 to 1"]),
        ({"c": 1e-5}, ["--c", "0.0001"]),
        ({"buffer_size": 10**12}, ["--buffer-size", "at most", "GB"]),
        ({"n_step": 45, "max_episode_steps": 99}, ["--n-step", "at most 44"]),
        ({"n_step": 3, "buffer_size": 7}, ["--buffer-size", "at least 8"]),
        ({"exploration_fraction": 0.5}, ["--exploration-steps", "--exploration-fraction"]),
        ({"run_dir": __file__}, ["--run-dir", "folder"]),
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
