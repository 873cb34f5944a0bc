import gc
import os
import signal
from collections import Counter, defaultdict

# Before torch is imported: exact comparisons need one thread count everywhere, and W&B must stay on this machine.
os.environ |= {"OMP_NUM_THREADS": "1", "WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # so that a GPU's convolutions can be compared with a CPU's

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A shell ignores these in its background jobs, and the agents would leave them ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
EMULATORS = defaultdict(list)


def pytest_sessionfinish():
    gc.unfreeze()  # a command that ran in this process froze its garbage, and ALE reports emulators that are left


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def tiny():
    """From here to the module's end the agents have a tiny network, which is enough where the folder is the subject."""
    from support.agents import AGENTS, shrink_network

    with pytest.MonkeyPatch.context() as patch:
        for script in AGENTS.values():
            shrink_network(script, patch.setattr)
        yield


@pytest.fixture
def reused_emulators(monkeypatch):
    """Loading a game is half of a small run, so a test takes over the emulators of earlier tests, in their first state.
    Those of a process that a test starts are loaded afresh, and the runs of the two kinds are compared."""
    from support.agents import AGENTS

    base = AGENTS["dqn_atari"].Emulator.__base__
    load, taken = base.load_game, Counter()

    def load_game(env):
        key = env._game, env._game_mode, env._game_difficulty, env.ale.getInt("random_seed")
        key += (env.ale.getFloat("repeat_action_probability"),)
        if taken[key] == len(EMULATORS[key]):
            load(env)
            EMULATORS[key].append((env.ale, env.ale.cloneState(include_rng=True)))
        else:
            env.ale, first_state = EMULATORS[key][taken[key]]
            env.ale.restoreState(first_state)
        taken[key] += 1

    monkeypatch.setattr(base, "load_game", load_game)


@pytest.fixture(scope="module")
def atari_schedule():
    """Small runs of dqn_gym.py update as Atari's do. They test the same runtime, and start no emulator."""
    from support.runs import SMALL

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(SMALL, "train_frequency", 4)
        yield
