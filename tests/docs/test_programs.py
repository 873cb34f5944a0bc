"""The programs in the manual run, and do what it says."""

import re
import shutil
from pathlib import Path

import ale_py
import numpy as np
import pytest

import dqn_gym
import dqn_pro_atari as pro
from support.agents import ROOT, changed_copy
from support.runs import SMALL, logged, small_run


def programs(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_training_and_playing_from_python(tiny, monkeypatch):
    for name, value in (SMALL | {"eval_frequency": 0}).items():
        if name in pro.PRESETS:
            monkeypatch.setitem(pro.PRESETS, name, 4 * (value,))
    names = {}
    exec(programs("agents.md")[0].replace("25_000", "120, max_episode_steps=300"), names)
    assert names["scores"] == [pro.final_score(names["folder"])] and names["scores"][0] < 0


def test_a_users_program_measures_snapshots_with_the_names_in_the_manual(tiny, capsys):
    flags = dict(snapshot_frequency=20, target_network_frequency=40, learning_rate=0.01, eval_episodes=0)
    small_run(pro, "runs/mine", **flags)
    capsys.readouterr()
    exec((ROOT / "tests/data/snapshot_program.txt").read_text(), {})
    lines = re.findall(r"step (\d+): distance (\S+), greedy action changed in (\S+)%", capsys.readouterr().out)
    steps, distances, changed = zip(*([float(x) for x in line] for line in lines), strict=True)
    assert [step for step, x in zip(steps, distances, strict=True) if x > 0] == [60, 100]  # between syncs
    assert changed[1] == 0 < max(changed[2:])  # learning starts after step 40


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_the_corridor_is_learned_and_its_policy_walks_it_in_another_program(monkeypatch):
    environment, other_program = programs("gym.md")
    Path("corridor.py").write_text(environment)
    monkeypatch.syspath_prepend(".")
    flags = dict(total_timesteps=1500, learning_starts=100, train_frequency=2, target_network_frequency=50)
    dqn_gym.train(dqn_gym.Args(env_id="corridor:Corridor-v0", eval_epsilon=0, cuda=False, run_dir="runs/lake", **flags))
    assert {score for _, score in logged("runs/lake", "eval/episodic_return")} <= {-5, -6, -7, -8, -9}  # straight there
    names = {}
    exec(other_program, names)
    assert (names["obs"], names["terminated"]) == (9, True)


def test_a_copy_plays_the_rom_in_the_current_folder(monkeypatch):
    shutil.copy(ale_py.roms.get_rom_path("breakout"), ".")
    monkeypatch.setattr(ale_py.roms, "get_rom_path", None)  # so that it is put back after the copy has replaced it
    (line,) = programs("learning.md")
    mine = changed_copy(pro, {"def make_gym_env(": f"{line}def make_gym_env("})
    assert mine.Emulator(mine.Args(env_id="Breakout"), np.random.default_rng(0)).action_space.n == 4
    with pytest.raises(FileNotFoundError, match=r"qbert\.bin"):
        mine.Emulator(mine.Args(env_id="Qbert"), np.random.default_rng(0))
