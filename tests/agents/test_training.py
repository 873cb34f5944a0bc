"""Whole runs: the schedule, the log, and the agents that are settings of others."""

import itertools
import json
import math
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import torch

import ddqn_pro_atari as ddqn_pro
import dqn_atari as dqn
import dqn_fr_atari as fr
import dqn_gym
import dqn_pro_atari as pro
from support.agents import LEARNERS, RUNTIMES, after_call, every_agent
from support.processes import command
from support.runs import argv, assert_same_run, logged, rows, small_run, stopped_run, weights
from support.tables import every_dqn

pytestmark = pytest.mark.usefixtures("tiny", "reused_emulators")
LIVELY = dict(learning_rate=0.01, max_episode_steps=25)  # so that the two networks come to prefer different actions


@pytest.fixture(scope="module")
def dqn_run(tiny, tmp_path_factory):
    return small_run(dqn, tmp_path_factory.mktemp("dqn"), **LIVELY)


@pytest.mark.parametrize(
    ("script", "flags", "same"),
    [
        (dqn, {}, True),
        (pro, {"c": math.inf}, True),
        (fr, {"preset": "pro", "bootstrap": "target", "kappa": 0}, True),
        (dqn, {"eval_episodes": 0}, True),
        (dqn, {"seed": 2}, False),
        (dqn, {"tau": 0.5}, False),
        (pro, {}, False),
        (ddqn_pro, {"c": math.inf}, False),
        (fr, {"preset": "pro", "bootstrap": "target"}, False),
        (fr, {"preset": "pro", "kappa": 0}, False),
    ],
)
def test_which_settings_are_dqn_bit_for_bit(dqn_run, script, flags, same):
    assert torch.equal(weights(small_run(script, **LIVELY, **flags)), weights(dqn_run)) == same


def test_dql_is_dqn_with_a_sync_every_step_whatever_its_own_period():
    dql = small_run(fr, "dql", preset="pro", kappa=0)
    assert torch.equal(weights(dql), weights(small_run(dqn, target_network_frequency=1)))
    assert logged(dql, "losses/fr_loss")[0][1] > 0


def test_double_dqn_is_dqn_while_the_networks_are_equal():
    double = small_run(ddqn_pro, "double", c=math.inf, target_network_frequency=1)
    assert_same_run(double, small_run(dqn, target_network_frequency=1))


def snapshots(folder):
    """By step, the flattened weights of the online and the target network."""
    found = {int(path.stem): torch.load(path) for path in Path(folder).glob("snapshots/*.pt")}
    return {
        step: [torch.cat([w.flatten() for w in x[name].values()]) for name in ("q_network", "target_network")]
        for step, x in found.items()
    }


def test_updates_target_updates_and_evaluations_come_on_their_steps_in_that_order():
    flags = dict(total_timesteps=40, learning_starts=10, train_frequency=10, target_network_frequency=8)
    at = snapshots(small_run(dqn, **flags, eval_frequency=10, snapshot_frequency=1))
    changes = [[step for step in range(2, 41) if not torch.equal(at[step][i], at[step - 1][i])] for i in (0, 1)]
    assert changes == [[20, 30, 40], [24, 32, 40]] and torch.equal(*at[40])
    assert [step for step, _ in logged("run", "eval/episodic_return")] == [20, 30, 40]


def test_the_log_holds_means_since_the_last_line_and_every_game(monkeypatch):
    losses, moves, update, sync = [], [], dqn.Agent.update, dqn.Agent.sync

    def watched_update(agent, batch):
        stats = update(agent, batch)
        losses.append([stats["td_loss"].mean().item(), stats["q_values"].mean().item()])
        return stats

    def watched_sync(agent):
        moves.append(
            sum(((w - t).double() ** 2).sum().item() for w, t in zip(agent.weights, agent.target_weights, strict=True))
            ** 0.5
        )
        return sync(agent)

    monkeypatch.setattr(dqn.Agent, "update", watched_update)
    monkeypatch.setattr(dqn.Agent, "sync", watched_sync)
    folder = small_run(dqn, total_timesteps=1040, learning_starts=960, exploration_steps=80, eval_frequency=0)
    lines = [row for row in rows(folder) if "charts/SPS" in row]
    assert [(row["global_step"], row["charts/epsilon"]) for row in lines] == [(1000, 0.65), (1040, pytest.approx(0.3))]
    for row, since, move in zip(lines, (losses[:10], losses[10:]), moves[1:], strict=True):
        assert [row["losses/td_loss"], row["losses/q_values"]] == pytest.approx(np.mean(since, 0), rel=1e-5)
        assert row["charts/target_update_norm"] == pytest.approx(move, rel=1e-3)
    assert logged(folder, "charts/episodic_length") == [(step, 45) for step in range(45, 1041, 45)]
    assert [step for step, _ in logged(folder, "eval/episodic_return")] == [1040]


def test_speed_leaves_evaluation_out(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(dqn.time, "perf_counter", lambda: clock[0])
    after_call(dqn.Replay, "add", None, lambda *_: clock.append(clock.pop() + 0.01), monkeypatch.setattr)
    after_call(dqn, "evaluate", None, lambda *_: clock.append(clock.pop() + 1000), monkeypatch.setattr)
    assert logged(small_run(dqn), "charts/SPS") == [(120, 100)]


def time_left(monkeypatch, seconds_at, evaluation, **flags):
    """The minutes that the bar shows ten steps before the end, where a step takes seconds_at(step)."""
    clock, bars, steps = [0.0], [], itertools.count(1)
    monkeypatch.setattr("tqdm.std.time", lambda: clock[0])
    for owner, name, seconds in [
        (dqn_gym.Replay, "add", lambda: seconds_at(next(steps))),
        (dqn_gym, "evaluate", lambda: evaluation),
    ]:
        after_call(owner, name, None, lambda *_, f=seconds: clock.append(clock.pop() + f()), monkeypatch.setattr)
    after_call(dqn_gym.Run, "end_step", 390, lambda run: bars.append(run.log.bar.format_dict), monkeypatch.setattr)
    small_run(dqn_gym, total_timesteps=400, train_frequency=400, **flags)
    (bar,) = bars
    return 10 / (bar["rate"] or (bar["n"] - bar["initial"]) / bar["elapsed"]) / 60


def test_the_time_left_forgets_the_fast_steps_before_learning(monkeypatch):
    assert time_left(monkeypatch, lambda step: 1 if step <= 385 else 60, 0, learning_starts=385) == pytest.approx(10)


def test_the_time_left_follows_the_recent_speed_and_includes_evaluation(monkeypatch):
    left = time_left(monkeypatch, lambda step: 120 if step < 200 else 60, 300, learning_starts=0, eval_frequency=10)
    assert left == pytest.approx(10 + 5, rel=0.1)


@pytest.mark.parametrize("name", [*RUNTIMES, "rainbow_pro_atari"])  # each text of train
def test_gradient_steps_make_that_many_updates_each_on_its_own_batch(name, monkeypatch):
    script, batches = LEARNERS[name], []
    after_call(script.Agent, "update", None, lambda _, batch: batches.append(batch.obs.clone()), monkeypatch.setattr)
    flags = dict(gradient_steps=3, train_frequency=10, eval_episodes=0)
    stopped_run(script, 65, **flags)
    small_run(script, **flags, keep_checkpoint=True, snapshot_frequency=27)
    assert torch.load("run/checkpoint.pt")["agent"]["optimizer"]["moments"][0]["step"] == 3 * 8
    assert torch.equal(*snapshots("run")[81]) and torch.equal(*snapshots("run")[108])  # T still counts steps
    assert not any(map(torch.equal, batches, batches[1:]))
    assert_same_run("run", small_run(script, "unbroken", **flags))


@every_agent
def test_the_atari100k_preset(script):
    expected = dict(total_timesteps=100_000, learning_starts=1600, train_frequency=1, batch_size=32, noop_max=30)
    expected |= dict(buffer_size=120_000, target_network_frequency=2000, exploration_steps=2000, end_e=0.01)
    expected |= dict(sticky_actions=0, fire_on_reset=False, terminal_on_life_loss=True, gradient_steps=1)
    expected |= dict(eval_frequency=0, eval_episodes=100, eval_epsilon=0.001)
    assert asdict(script.checked(script.parse_args(["--preset", "atari100k"]))).items() >= expected.items()


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"preset": "pro"}, {1: 1, 20_000: 1, 145_000: 0.505, 270_000: 0.01, 10**7: 0.01}),
        ({"preset": "cleanrl"}, {500_000: 0.505, 10**6: 0.01, 10**7: 0.01}),
        ({"preset": "pro", "exploration_fraction": 0.5, "total_timesteps": 1000}, {250: 0.505, 500: 0.01}),
        ({"preset": "cleanrl", "exploration_steps": 0}, {80_000: 1, 80_001: 0.01}),
    ],
)
def test_epsilon(flags, expected):
    args = dqn.checked(dqn.Args(buffer_size=10, **flags))
    assert {step: dqn.epsilon_at(args, step) for step in expected} == pytest.approx(expected)


@every_dqn
def test_the_presets_are_the_papers_and_a_given_flag_beats_them(script):
    both = dict(learning_rate=1e-4, adam_eps=1e-8, gamma=0.99, train_frequency=4, max_episode_steps=27_000, tau=1)
    both |= dict(loss="mse", start_e=1, end_e=0.01, env_id="Breakout", checkpoint_frequency=250_000, cuda_graphs=False)
    names = "total_timesteps sticky_actions buffer_size batch_size learning_starts target_network_frequency"
    names += " eval_frequency eval_episodes eval_epsilon"
    for preset, values in (
        ("pro", (30_000_000, 0.25, 200_000, 64, 20_000, 8_000, 10_000, 2, 0.001)),
        ("cleanrl", (10_000_000, 0, 1_000_000, 32, 80_000, 1_000, 0, 10, 0.05)),
        ("rainbow", (30_000_000, 0, 1_000_000, 64, 20_000, 8_000, 250_000, 10, 0.001)),
    ):
        expected = both | dict(zip(names.split(), values, strict=True))
        assert asdict(script.parse_args(["--preset", preset])).items() >= expected.items()
    args = script.parse_args(["--batch_size", "64", "--preset", "cleanrl", "--learning-starts=7"])
    assert (args.batch_size, args.learning_starts, args.buffer_size) == (64, 7, 1_000_000)
    default = script.parse_args([])
    assert default.preset == ("cleanrl" if script is fr else "pro")
    assert (getattr(default, "c", 0.2), getattr(default, "kappa", 1)) == (0.2, 1)


def test_no_two_seeds_purposes_or_steps_share_a_stream():
    keys = [(seed, purpose, step) for seed in (0, 1, 2) for purpose in ("game", "evaluation") for step in (0, 1)]
    assert len({dqn.random_stream(dqn.Args(seed=seed), *rest).random() for seed, *rest in keys}) == len(keys)


def test_the_run_folder():
    result = command(pro, argv(c="inf", env_id="ALE/pong-v5", learning_starts=500))
    (folder,) = Path("runs").iterdir()
    config = json.loads((folder / "config.json").read_text(), parse_constant=pytest.fail)
    assert folder.name == f"Pong__dqn_pro_atari__1__{config['run_id']}"
    files = {"config.json", "metrics.jsonl", "model.pt", "agent.pt", "script.py"}
    assert {path.name for path in folder.glob("[!.]*")} == files
    facts = {"format", "algorithm", "run_id", "versions", "defaults", "threads", "gpu_platform"}
    assert config.keys() == facts | asdict(pro.Args()).keys()
    expected = {"format": 1, "algorithm": "dqn_pro_atari", "c": "inf", "env_id": "Pong", "learning_starts": 500}
    assert config.items() >= expected.items()
    assert config["defaults"].items() >= {"c": 0.2, "learning_starts": 20_000, "exploration_steps": 250_000}.items()
    assert (folder / "script.py").read_bytes() == Path(pro.__file__).read_bytes()
    assert "preset pro" in result.out.splitlines()[0] and "ends before learning starts" in result.out


def test_runs_that_start_together_get_their_own_folders(monkeypatch):
    monkeypatch.setattr(dqn.time, "time", lambda: 0)
    assert len({dqn.train(dqn.Args(total_timesteps=1, eval_episodes=0, cuda=False)) for _ in range(3)}) == 3


def test_a_script_copied_alone_trains(monkeypatch):
    flags = dict(total_timesteps=48, eval_episodes=0)
    shutil.copy(pro.__file__, "mine.py")
    subprocess.run([sys.executable, "-I", "mine.py", *argv(run_dir="alone", **flags)], check=True)
    monkeypatch.setattr(pro, "QNetwork", pro.QNetwork.__base__)  # the real one
    assert_same_run("alone", small_run(pro, **flags))
    assert json.loads(Path("alone/config.json").read_text())["algorithm"] == "mine"
