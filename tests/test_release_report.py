"""The released report's interface remains, and the release's runs are reported as it reported them."""

import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import plot_results as plot
from release import assert_interface_remains, checkout, released
from reports import drawn, fake_run, read, report, table
from support.agents import AGENTS, small_run

NAMES = ["dqn_atari", "dqn_pro_atari", "ddqn_pro_atari", "dqn_fr_atari", "dqn_per_atari"]


@pytest.fixture
def old_agents():
    return {name: released(name) for name in NAMES}


def assert_reported_alike():
    old = released("plot_results")
    assert report("runs", "--out", "old", script=old).status == report("runs", "--out", "new").status == 0
    for name in ("summary", "scores", "improvement", "gain"):
        before = table(name, "old")
        pd.testing.assert_frame_equal(before, table(name, "new").iloc[:, : before.shape[1]])
    assert Path("old/scores.md").read_text() == Path("new/scores.md").read_text()
    assert drawn("old") <= drawn("new")
    for folder in Path("runs").iterdir():
        (before, _), (after, _) = old.read_run(folder, 1), plot.read_run(folder, 1)
        np.testing.assert_equal({key: after[key] for key in before}, before)


def test_the_interface_remains():
    assert_interface_remains(released("plot_results"), plot)
    assert plot.Args((Path("runs"),), Path("out"), 2, Path("dopamine")).dopamine == Path("dopamine")


def test_the_releases_runs_and_a_users_copy_are_reported_alike_and_pool_with_todays():
    shutil.copy(checkout() / "dqn_pro_atari.py", "my_agent.py")
    short = {"env_id": "Pong", "total_timesteps": 60, "eval_frequency": 50, "max_episode_steps": 10}
    small_run(released("dqn_pro_atari"), "runs/old", **short)
    small_run(SimpleNamespace(**runpy.run_path("my_agent.py")), "runs/mine", **short)
    assert_reported_alike()
    small_run(AGENTS["dqn_pro_atari"], "runs/new", seed=2, **short)
    report("runs")
    assert table("summary")[["method", "runs"]].values.tolist() == [["DQNPro", 2], ["my_agent", 1]]
    assert len(table("improvement")) == 2


def test_the_papers_methods_are_reported_alike(old_agents):
    variants = [(name, {}) for name in [*NAMES, "mine"]]
    variants += [("dqn_atari", {"tau": 0.5}), ("dqn_pro_atari", {"c": 1.0}), ("ddqn_pro_atari", {"c": "inf"})]
    variants += [("dqn_fr_atari", flags) for flags in ({"kappa": 0}, {"bootstrap": "target"})]
    variants += [("dqn_fr_atari", {"kappa": 0, "bootstrap": "target", "target_network_frequency": 5})]
    rng = np.random.default_rng(0)
    for algorithm, flags in variants:
        for game, seed in (("Pong", 0), ("Pong", 1), ("Qbert", 0), ("Qbert", 1)):
            fake_run(algorithm, game, seed, rng.random(2), scripts=old_agents, **flags)
    fake_run(game="Pong", seed=2, end="diverged", scripts=old_agents)
    assert_reported_alike()


@pytest.mark.parametrize("name", NAMES)
def test_every_agent_pools_with_its_release_under_its_own_preset(old_agents, name):
    fake_run(name, scripts=old_agents)
    fake_run(name, seed=1)
    runs, _ = read()
    assert runs.method.nunique() == runs.protocol.nunique() == 1 and len(runs) == 2
