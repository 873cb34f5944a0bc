"""`dqnpro diagnose` on run folders."""

import json
import math
import shutil
import tarfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import dqn_gym
import dqn_pro_atari as pro
from dqnpro.diagnose import snapshots
from dqnpro.scripts import load_script
from support.agents import ROOT, assert_refused, changed_copy, contents, logged, shrink_network, small_run, stopped_run
from support.checks import dqnpro
from support.envs import registered

GAMMA = 0.5
TRUE_Q = np.array([[0.75, 1.75], [0.5, 1.5], [0, 1]])  # of Steps, by cell and action


class Steps(gym.Env):
    """Three steps, whatever is done. Action 1 pays 1."""

    observation_space, action_space = gym.spaces.Discrete(3), gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.cell = 0
        return 0, {}

    def step(self, action):
        self.cell += 1
        return self.cell % 3, float(action), self.cell == 3, False, {}


def diagnostics(folder="run"):
    return [json.loads(line) for line in Path(folder, "diagnostics.jsonl").read_text().splitlines()]


def run_with_tables(monkeypatch, tables, script=dqn_gym, **flags):
    """A run on Steps whose network is a table of Q, and whose snapshots at steps 1, 2, ... hold these tables."""
    flags = dict(env_id=registered(Steps, monkeypatch), hidden_sizes=[], gamma=GAMMA, eval_epsilon=0) | flags
    small_run(script, total_timesteps=len(tables), snapshot_frequency=1, **flags)
    for step, table in enumerate(tables, 1):
        weights = {"output.weight": torch.tensor(table.T).float(), "output.bias": torch.zeros(2)}
        torch.save({"q_network": weights}, f"run/snapshots/{step}.pt")


def test_every_measure_on_a_task_whose_q_is_known(monkeypatch):
    wrong_in_the_last_cell = TRUE_Q + [[0, 0], [0, 0], [3, 0]]  # so it earns 1, 1 and 0
    run_with_tables(monkeypatch, [wrong_in_the_last_cell, TRUE_Q, TRUE_Q + 2, TRUE_Q * math.nan])
    result = dqnpro("diagnose", "run")
    assert (result.status, result.out) == (0, "runs: 1 measured\n")
    names = ["global_step", "q_bias", "weight_change", "output_change", "churn", "action_gap"]
    assert diagnostics() == [
        pytest.approx(dict(zip(names, values, strict=True)))
        for values in [
            (1, ((1.75 - 1.5) + (1.5 - 1) + (3 - 0)) / 3, None, None, None, (1 + 1 + 2) / 3),
            (2, 0, 3, (3**2 / 6) ** 0.5, 1 / 3, 1),
            (3, 2, (6 * 2**2) ** 0.5, 2, 0, 1),
            (4, None, None, None, None, None),
        ]
    ]


def test_q_is_that_of_the_action_taken(monkeypatch):
    run_with_tables(monkeypatch, [np.array([[0.0, 1]] * 3)], gamma=0, eval_epsilon=1, eval_episodes=20)
    dqnpro("diagnose", "run")
    assert diagnostics()[0]["q_bias"] == 0  # half of the actions are not the greedy one


def test_returns_are_of_the_rewards_that_the_agent_learns_from(monkeypatch):
    mine = changed_copy(
        dqn_gym, {"    return env\n": "    return gym.wrappers.TransformReward(env, lambda r: 4 * r)\n"}
    )
    run_with_tables(monkeypatch, [4 * TRUE_Q + 1], mine)
    assert dqnpro("diagnose", "run", "--script", "mine.py").status == 0
    assert diagnostics()[0]["q_bias"] == 1


def test_probe_states_are_drawn_evenly_from_long_games(monkeypatch):
    steps = (snapshots.Step(np.float32([t]), 0, 0.0, False, False) for t in range(10_000))
    agent = dqn_gym.Agent(dqn_gym.Args(), torch.nn.Linear(1, 2))
    states = np.concatenate(snapshots.evaluate(agent, steps, GAMMA)[1])
    assert len(set(states)) == 1000 and np.histogram(states, 4, (0, 10_000))[0] == pytest.approx(4 * [250], abs=50)


def test_a_sweep_is_measured_once_and_again_where_a_run_has_gone_on():
    small_run(dqn_gym, "sweep/a/model only")
    stopped_run(dqn_gym, 70, "sweep/b/snapshots", snapshot_frequency=30, eval_frequency=60)
    stopped_run(dqn_gym, 5, "sweep/b/nothing yet")
    result = dqnpro("diagnose", "sweep", "sweep/a")
    assert result.out == "runs: 2 measured, 1 without a snapshot or a model\n"
    (row,) = diagnostics("sweep/a/model only")
    assert (row["global_step"], row["churn"]) == (120, None) and row["action_gap"] > 0

    before = contents("sweep")
    assert "2 done already" in dqnpro("diagnose", "sweep").out and contents("sweep") == before
    small_run(dqn_gym, "sweep/b/snapshots", snapshot_frequency=30, eval_frequency=60)
    assert "1 done already, 1 measured" in dqnpro("diagnose", "sweep", "--workers", "1").out
    assert [row["global_step"] for row in diagnostics("sweep/b/snapshots")] == [30, 60, 90, 120]


def test_a_damaged_run_is_named_and_the_others_are_measured():
    small_run(dqn_gym, "sweep/whole")
    for name in ("model.pt", "config.json"):
        (shutil.copytree("sweep/whole", Path("sweep", name)) / name).write_text("[1]")
    result = dqnpro("diagnose", "sweep")
    assert (result.status, result.out) == (1, "runs: 2 failed, 1 measured\n")
    assert "sweep/model.pt: error: " in result.err and "sweep/config.json: error: " in result.err


def test_the_games_are_those_of_the_snapshots_own_evaluation():
    small_run(dqn_gym, snapshot_frequency=80, eval_episodes=5, eval_epsilon=0.5)
    args = dqn_gym.Args(eval_model="run/snapshots/80.pt", cuda=False)
    steps = list(snapshots.steps_of_games(dqn_gym, args, *dqn_gym.load_model(args)))
    ends = [t for t, step in enumerate(steps, 1) if step.terminated or step.truncated]
    assert [(80, score) for score in np.diff([0, *ends])] == logged("run", "eval/episodic_return")[:5]  # 1 a step


def test_an_edited_agent_with_our_name_is_not_taken_for_ours():
    small_run(changed_copy(dqn_gym, {"return self.output(x)": "return 2 * self.output(x)"}, "dqn_gym"))
    assert "an edited dqn_gym.py" in dqnpro("diagnose", "run").err
    assert dqnpro("diagnose", "run", "--script", "dqn_gym.py").out == "runs: 1 measured\n"


@pytest.mark.parametrize("script", ["mine.py", "run/script.py"])
def test_a_users_agent_runs_only_when_it_is_named(script):
    small_run(changed_copy(dqn_gym, {"class Batch(": "Path('ran').touch()\n\n\nclass Batch("}))
    Path("ran").unlink()
    result = dqnpro("diagnose", "run")
    assert result.status == 1 and "mine.py; name that file with --script" in result.err
    assert not Path("ran").exists()
    assert dqnpro("diagnose", "run", "--script", script).status == 0 and len(diagnostics()) == 1


@pytest.mark.parametrize("change", [{"algorithm": "run/code"}, {"env_id": "run.code:CartPole-v1"}])
def test_a_config_cannot_lead_to_code_in_its_folder(change):
    config = small_run(dqn_gym) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    Path("run/code.py").write_text("open('ran', 'w')")
    result = dqnpro("diagnose", "run")
    assert result.status == 1 and "--script" in result.err and not Path("ran").exists()


@pytest.mark.parametrize(
    ("name", "step"),
    [("0.1/dqn_pro_atari", 120), ("0.2/dqn_gym", 120), ("0.2/rainbow_pro_atari", 120), ("0.2/longer", 80)],
)
def test_a_run_of_an_earlier_release_is_measured_by_todays_agent(name, step, monkeypatch):
    release, run = name.split("/")
    with tarfile.open(ROOT / f"tests/data/agents/{release}.tar.xz") as archive:
        archive.extractall(members=[x for x in archive if x.name.startswith(run)], filter="data")
    (folder,) = (path.parent for path in Path(run).rglob("model.pt") if "earlier" not in path.parts)
    algorithm = json.loads((folder / "config.json").read_text())["algorithm"]
    if algorithm != "dqn_gym":
        shrink_network(load_script(ROOT / f"{algorithm}.py").module, monkeypatch.setattr, stride=72)
    result = dqnpro("diagnose", folder)
    assert result.status == 0, result.err
    (row,) = diagnostics(folder)
    assert row["global_step"] == step and row["action_gap"] > 0


def test_on_atari_a_lost_life_ends_the_return(tiny):
    flags = dict(preset="cleanrl", total_timesteps=1, max_episode_steps=2000, eval_epsilon=1.0)
    args = pro.Args(eval_model=small_run(pro, **flags) / "model.pt", cuda=False)
    steps = list(snapshots.steps_of_games(pro, args, *pro.load_model(args)))
    assert sum(step.terminated for step in steps) == 5 and steps[-1].terminated  # Breakout's lives


def test_bad_input():
    small_run(dqn_gym)
    Path("old.py").write_text("")
    assert_refused(dqnpro("diagnose", "run", "absent"), "absent")
    assert_refused(dqnpro("diagnose", "run", "--script", "absent.py"), "cannot load")
    assert_refused(dqnpro("diagnose", "run", "--script", "old.py"), "no load_model")
    assert_refused(dqnpro("diagnose", "run", "--workers", "0"), "--workers")
    assert not Path("run/diagnostics.jsonl").exists()
