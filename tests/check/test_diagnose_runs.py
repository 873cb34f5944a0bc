"""`dqnpro diagnose` on run folders."""

import json
import math
import multiprocessing
import os
import shutil
import signal
import tarfile
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch

import dqn_gym
import dqn_pro_atari as pro
from dqnpro.diagnose import snapshots
from support.agents import ROOT, changed_copy, shrink_network
from support.checks import dqnpro
from support.envs import registered
from support.processes import assert_refused
from support.runs import contents, logged, small_run, stopped_run

FORWARD, GREEDY = "return self.output(x)", "return self.q_network(obs[None]).argmax()"
DEVICE = "self.device = self.weights[0].device"
NOISY = {FORWARD: "return self.output(x) + 9 * torch.randn(len(x), 2)"}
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


def measure_with_the_fixtures_network(script, models):
    shrink_network(script, stride=72)
    return snapshots.measure_run(script, models)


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


def test_probe_states_are_drawn_evenly_from_long_episodes():
    env = SimpleNamespace(advance=lambda action: (0.0, None, False, False))
    evaluation = snapshots.Evaluation(dqn_gym.Agent(dqn_gym.Args(), torch.nn.Linear(1, 2)), env)
    for step in range(10_000):
        env.obs = np.float32([step])
        env.advance(0)
    states = np.concatenate(evaluation.states())
    assert len(set(states)) == 1000 and np.histogram(states, 4, (0, 10_000))[0] == pytest.approx(4 * [250], abs=50)


def test_returns_and_churn_are_those_of_the_policy_that_acts(monkeypatch):
    mine = changed_copy(dqn_gym, {GREEDY: "return (self.q_network(obs[None])[0] > 1.6).sum()"})
    run_with_tables(monkeypatch, [TRUE_Q, TRUE_Q + 0.25], mine)  # the argmax is 1 everywhere, in both
    assert dqnpro("diagnose", "run", "--script", "mine.py").status == 0
    first, second = diagnostics()
    assert first["q_bias"] == pytest.approx(((1.75 - 1) + (0.5 - 0) + (0 - 0)) / 3)  # it takes actions 1, 0 and 0
    assert second["churn"] == pytest.approx(1 / 3)  # and then 1, 1 and 0


@pytest.mark.parametrize(
    "changes",
    [
        NOISY,
        {FORWARD: "return self.output(x) + 9 * torch.from_numpy(np.random.randn(len(x), 2)).float()"},
        {
            GREEDY: "return (self.q_network(obs[None]) + 9 * torch.tensor(self.rng.random(2))).argmax()",
            DEVICE: f"{DEVICE}; self.rng = random_stream(args, 'noise')",
        },
    ],
    ids=["torch", "numpy", "a generator of the agent's"],
)
def test_a_noisy_policy_has_no_churn_between_equal_weights(changes):
    flags = dict(learning_starts=1000, start_e=0.5, snapshot_frequency=40, eval_episodes=3)
    small_run(changed_copy(dqn_gym, changes), **flags)
    assert dqnpro("diagnose", "run", "--script", "mine.py").status == 0
    assert [(row["weight_change"], row["output_change"], row["churn"]) for row in diagnostics()[1:]] == 2 * [(0, 0, 0)]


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


def test_the_episodes_are_those_of_the_snapshots_own_evaluation_even_with_noise():
    mine = changed_copy(dqn_gym, NOISY)
    small_run(mine, snapshot_frequency=80, eval_episodes=20, eval_epsilon=0.5)
    outcomes = snapshots.evaluate(mine, mine.Args(eval_model="run/snapshots/80.pt", cuda=False)).outcomes
    ends = [step for step, (_, terminated, truncated) in enumerate(outcomes, 1) if terminated or truncated]
    assert len(outcomes) > snapshots.BATCH  # so the noisy network has been used in the middle of an episode
    assert [(80, score) for score in np.diff([0, *ends])] == logged("run", "eval/episodic_return")[:20]  # 1 a step


def test_a_full_disk_gives_one_line_and_leaves_nothing():
    for run in ("sweep/a", "sweep/b"):
        small_run(dqn_gym, run)
    before = contents("sweep")
    Path(f"sweep/a/.{os.getpid()}.partial").symlink_to("/dev/full")
    assert_refused(dqnpro("diagnose", "sweep", "--workers=1"), "cannot write sweep/a/diagnostics.jsonl", "No space")
    assert not list(Path("sweep").rglob("*.partial")) and contents("sweep") == before


@pytest.mark.parametrize("signum", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_gives_one_line_and_ends_the_workers(signum):
    small_run(dqn_gym, "sweep/a")
    shutil.copytree("sweep/a", "sweep/b")
    before = contents("sweep")
    stop = f"os.kill({os.getpid()}, {int(signum)}); signal.pause()"
    changed_copy(dqn_gym, {"    agent, env = load_model(args)\n": f"    {stop}\n"}, "dqn_gym")
    result = dqnpro("diagnose", "sweep", "--script", "dqn_gym.py", "--workers=1")
    assert (result.status, result.out, result.err) == (128 + signum, "", f"stopped by {signum.name}\n")
    assert not multiprocessing.active_children() and contents("sweep") == before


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
        monkeypatch.setattr("dqnpro.diagnose.folders.measure_run", measure_with_the_fixtures_network)
    result = dqnpro("diagnose", folder)
    assert result.status == 0, result.err
    (row,) = diagnostics(folder)
    assert row["global_step"] == step and row["action_gap"] > 0


def test_a_run_of_0_3_gets_the_diagnostics_that_0_3_gave_it():
    with tarfile.open(ROOT / "tests/data/agents/0.3.tar.xz") as archive:
        archive.extractall(members=[x for x in archive if x.name.startswith("longer")], filter="data")
    stored = diagnostics("longer")
    assert dqnpro("diagnose", "longer").out == "runs: 1 done already\n"
    Path("longer/diagnostics.jsonl").unlink()
    assert dqnpro("diagnose", "longer").out == "runs: 1 measured\n"
    assert diagnostics("longer") == [pytest.approx(row, abs=1e-5) for row in stored]


def test_on_atari_a_lost_life_ends_the_return(tiny):
    flags = dict(preset="cleanrl", total_timesteps=1, max_episode_steps=2000, eval_epsilon=1.0)
    args = pro.Args(eval_model=small_run(pro, **flags) / "model.pt", cuda=False)
    _, terminated, _ = zip(*snapshots.evaluate(pro, args).outcomes, strict=True)
    assert sum(terminated) == 5 and terminated[-1]  # Breakout's lives


def test_bad_input():
    small_run(dqn_gym)
    changed_copy(dqn_gym, {"def load_model(": "def load_weights("}, "old")
    assert_refused(dqnpro("diagnose", "run", "absent"), "absent")
    assert_refused(dqnpro("diagnose", "run", "--script", "absent.py"), "not a file")
    assert_refused(dqnpro("diagnose", "run", "--script", "old.py"), "lacks load_model")
    assert_refused(dqnpro("diagnose", "run", "--workers", "0"), "--workers")
    assert not Path("run/diagnostics.jsonl").exists()
