"""Which task a run of dqn_gym.py had: whether the seed fixes it, and the version of its code."""

import importlib
import json
import sys
from pathlib import Path

import gymnasium as gym
import pytest
from gymnasium import spaces

import dqn_gym
from support.envs import Noise, registered
from support.runs import small_run, stopped_run

BRIEF = dict(total_timesteps=9, eval_episodes=0)


def test_an_environment_that_draws_its_task_when_it_is_built_is_refused(monkeypatch):
    maps = iter([["SFF", "FHF", "FFG"], ["SFH", "FFF", "FFG"]])
    monkeypatch.setattr("gymnasium.envs.toy_text.frozen_lake.generate_random_map", lambda: next(maps))
    with pytest.raises(dqn_gym.BadInput, match="the seed does not fix FrozenLake-v1.*--env-kwargs"):
        small_run(dqn_gym, env_id="FrozenLake-v1", env_kwargs={"map_name": None})
    assert not Path("run").exists()


def test_one_that_never_repeats_itself_runs_and_says_so_first(monkeypatch, capsys):
    small_run(dqn_gym, env_id=registered(Noise, monkeypatch, space=spaces.Box(0, 1), seeded=False), **BRIEF)
    assert capsys.readouterr().err.startswith("warning: the seed does not fix Mine-v0")


@pytest.mark.parametrize("env_id", ["FrozenLake-v1", "Blackjack-v1", "Acrobot-v1", "MinAtar/Seaquest-v0"])
def test_an_environment_that_the_seed_fixes_gets_no_word(env_id, capsys):
    small_run(dqn_gym, env_id=env_id, **BRIEF)
    assert "seed" not in capsys.readouterr().err


FILES = {
    "world/__init__.py": "import gymnasium\ngymnasium.register('Task-v0', 'world.env:Task', kwargs={'steps': 10})\n",
    "world/env.py": '''"""A world."""
import support.envs
from . import rules
class Task(support.envs.Guess):
    def step(self, action):
        from loose.bonus import BONUS
        obs, reward, *rest = super().step(action)
        return obs, rules.PAY * reward + BONUS, *rest
    def render(self):
        from .viewer import show
''',
    "world/rules.py": "from constants import PAY\n",
    "constants.py": "PAY = 1\ntry:\n    from . import x\nexcept ImportError:\n    pass\n",
    "world/viewer.py": "raise RuntimeError('no screen')\n",
    "loose/bonus.py": "BONUS = 0\n",  # in a namespace package, and imported only once a step is taken
    "unused.py": "X = 1\n",
}


@pytest.fixture
def launch(monkeypatch):
    """Writes the environment's files with an edit, and trains on it as a new process would."""
    monkeypatch.syspath_prepend(".")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        gym.registry.pop("Task-v0", None)
        for name in [name for name in sys.modules if name.split(".")[0] in ("world", "constants", "loose")]:
            del sys.modules[name]

    def launch(folder, old="", new="", stop=None):
        for name, text in FILES.items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text(text.replace(old, new))
        forget()
        importlib.invalidate_caches()
        flags = BRIEF | dict(env_id="world:Task-v0")
        stopped_run(dqn_gym, stop, folder, **flags) if stop else small_run(dqn_gym, folder, **flags)
        return json.loads(Path(folder, "config.json").read_text())

    yield launch
    forget()


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("PAY = 1", "PAY=1  # a comment", True),
        ("A world.", "The world.", True),
        ("action):\n", "action):\n        '''A new docstring.'''\n", True),
        ("X = 1", "X = 2", True),
        ("PAY = 1", "PAY = 100", False),
        ("BONUS = 0", "BONUS = 1", False),
        ("* reward", "+ reward", False),
        ("'steps': 10", "'steps': 5", False),
    ],
)
def test_a_version_covers_the_code_of_the_users_own_modules(launch, old, new, is_same):
    first, second = launch("first"), launch("second", old, new)
    assert len(first["env_versions"]) == 1 and (first["env_versions"] == second["env_versions"]) == is_same
    assert first["environment"]["kwargs"] == {"steps": 10}


def test_a_run_records_the_version_of_every_launch(launch, capsys):
    first = launch("run", stop=2)["env_versions"]
    assert launch("run", "A world.", "The world.", stop=2)["env_versions"] == first
    assert "warning" not in capsys.readouterr().err
    both = launch("run", "PAY = 1", "PAY = 100")["env_versions"]
    assert "warning: the code of world:Task-v0 has changed" in capsys.readouterr().err
    assert both == first + launch("other", "PAY = 1", "PAY = 100")["env_versions"]


def test_a_run_that_starts_again_from_step_0_has_only_the_new_version(launch):
    launch("run", stop=2)
    Path("run/checkpoint.pt").unlink()
    again, other = (launch(folder, "* reward", "+ reward") for folder in ("run", "other"))
    assert (again["env_versions"], again["environment"]) == (other["env_versions"], other["environment"])


@pytest.mark.parametrize(("new", "versions"), [("* reward", 1), ("+ reward", 2)])
def test_an_edit_shows_in_a_run_that_recorded_only_its_environments_own_module(launch, new, versions):
    config = launch("run", stop=2)
    del config["env_versions"]
    Path("run/config.json").write_text(json.dumps(config))
    assert len(launch("run", "* reward", new)["env_versions"]) == versions
