"""Which low and high score normalise a task: the built-in ones, or those of --reference."""

import re
from pathlib import Path

import ale_py
import gymnasium as gym
import pytest
from pytest import approx
from random_play import random_returns

from dqnpro.games import RANDOM_AND_HUMAN
from dqnpro.runs.algorithms import FIRST_MODES
from dqnpro.runs.references import SHIPPED, THRESHOLD
from support.reports import assert_refused, edit_config, fake_run, report, table


def gym_run(game, score, kwargs=None, **flags):
    return edit_config(fake_run("dqn_gym", game, scores=[score], **flags), environment={"kwargs": kwargs or {}})


def normalised(*words):
    result = report("runs", *words)
    assert result.status == 0, result.err
    return table("runs").sort_values("folder").normalised.fillna(-1).tolist()


@pytest.mark.filterwarnings("ignore:.*out of date")
@pytest.mark.parametrize("env_id", SHIPPED)
def test_a_shipped_reference_describes_the_installed_environment(env_id):
    (low, high, scale), time_limit, kwargs = SHIPPED[env_id]
    if scale != THRESHOLD:
        pytest.importorskip("minatar")
    returns = random_returns(env_id, episodes=2 if "Freeway" in env_id else 10, seed=1)
    assert returns.mean() == approx(low, abs=0.2 * (high - low) if "Seaquest" in env_id else 0.1 * (high - low))
    spec = gym.spec(env_id)
    assert spec.kwargs == kwargs and (spec.max_episode_steps or 10_000) == time_limit
    assert scale != THRESHOLD or spec.reward_threshold == high


def test_a_shipped_reference_holds_only_for_the_usual_form_of_its_task():
    breakout = {"game": "breakout", "use_minimal_action_set": False}
    gym_run("CartPole-v1", 475)
    gym_run("CartPole-v1", 22.5, max_episode_steps=500)
    gym_run("MinAtar/Breakout-v0", 9, breakout)
    gym_run("CartPole-v1", 475, max_episode_steps=1000)
    gym_run("CartPole-v1", 475, {"sutton_barto_reward": True})
    gym_run("MinAtar/Breakout-v0", 9, breakout | {"sticky_action_prob": 0})
    gym_run("mine:CartPole-v1", 475)
    assert normalised() == approx([1, 0, 1, -1, -1, -1, -1])


def test_the_users_file_goes_before_a_built_in_reference():
    gym_run("mine:Maze-v0", 5)
    gym_run("CartPole-v1", 250)
    gym_run("Acrobot-v1", -100)
    fake_run(game="Freeway", scores=[1])  # 29.6 points
    Path("scale.csv").write_text("game,low,high\nMaze,-10,10\nCartPole-v1,0,500\nFreeway,0,296\n")
    assert normalised("--reference", "scale.csv") == approx([0.75, 0.5, 1, 0.1])


def test_a_row_names_a_task_by_its_arguments_whichever_others_are_in_the_report():
    Path("scale.csv").write_text("game,low,high\nMaze-v0 size=5,0,10\nMaze-v0 size=9,0,100\n")
    gym_run("mine:Maze-v0", 10, {"size": 9})
    assert normalised("--reference", "scale.csv") == approx([0.1])
    gym_run("mine:Maze-v0", 10, {"size": 5})
    assert normalised("--reference", "scale.csv") == approx([0.1, 1])
    Path("scale.csv").write_text("game,low,high\nMaze-v0,0,10\n")
    assert_refused(report("runs", "--reference", "scale.csv"), "line 2", "size=5", "size=9", "write which")


def test_the_atari_game_is_not_taken_for_a_task_that_has_its_own_row():
    gym_run("MinAtar/Breakout-v0", 10)
    Path("scale.csv").write_text("game,low,high\nBreakout,1.7,30.5\nMinAtar/Breakout-v0,0,20\n")
    assert normalised("--reference", "scale.csv") == approx([0.5])


def test_atari_has_no_normalised_score_under_another_time_limit():
    fake_run(game="Skiing", scores=[1.08], max_episode_steps=500)
    assert normalised() == [-1] and "Skiing with this time limit" in report().err


def test_a_games_first_mode_is_the_game_without_one():
    fake_run(game="BattleZone")
    fake_run(game="BattleZone", seed=1, mode=1, difficulty=0)
    fake_run(game="Pong", mode=0)
    assert report().err == "" and table("summary")[["method", "games", "runs"]].values.tolist() == [["DQN", 2, 3]]
    fake_run(game="Pong", mode=1)
    assert normalised() == approx([1, 1, 1, -1])


@pytest.mark.parametrize(
    "games", [["BattleZone", "Pong"], pytest.param(RANDOM_AND_HUMAN, marks=pytest.mark.all_games)], ids=["two", "all"]
)
def test_the_first_modes_are_the_emulators(games):
    for game in games:
        ale = ale_py.ALEInterface()
        ale.loadROM(ale_py.roms.get_rom_path(re.sub(r"(?<=.)(?=[A-Z])", "_", game).lower()))
        assert (ale.cloneState().getCurrentMode(), ale.cloneState().getDifficulty()) == (FIRST_MODES.get(game, 0), 0)
