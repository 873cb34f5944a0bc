import os

# Before torch is imported: exact comparisons need one thread count everywhere, and W&B must stay on this machine.
os.environ |= {"OMP_NUM_THREADS": "1", "WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # so that a GPU's convolutions can be compared with a CPU's

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("helpers")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
