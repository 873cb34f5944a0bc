import os
import signal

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
