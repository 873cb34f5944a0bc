"""Choosing a device and a number of threads."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import dqn_pro_atari as pro
from support.agents import LEARNERS, ROOT, after_call, every_learner, every_runtime, is_shrunk
from support.processes import assert_refused, in_process
from support.replays import frame
from support.runs import contents, logged, small_run, stopped_run

pytestmark = pytest.mark.usefixtures("reused_emulators")
without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")


class NoFloat64(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        assert getattr(result, "dtype", None) != torch.float64, operation
        return result


@every_learner
def test_nothing_on_the_device_is_float64_which_apples_lack(tiny, script, monkeypatch):
    if hasattr(script, "SumTree"):  # whose priorities stay on the host
        monkeypatch.setattr(script.PrioritisedReplay, "state_dict", dict)
    with NoFloat64():
        small_run(script, total_timesteps=8, learning_starts=4, target_network_frequency=8, eval_episodes=0)


@pytest.mark.parametrize("name", [pytest.param("cuda", marks=without_gpu), "cuda:99", "gpu", "meta", ""])
def test_a_named_device_that_cannot_be_used_is_refused(name, capsys):
    assert_refused(in_process(LEARNERS["dqn_gym"], f"--device={name}", capsys), f"--device {name} cannot be used")
    assert not list(Path().iterdir())


@without_gpu
def test_the_default_warns_and_the_folder_records_the_device(tiny, capsys):
    small_run(pro, cuda=True, total_timesteps=1, eval_episodes=0)
    err = capsys.readouterr().err
    assert err.count("warning: using the CPU") == 1 and "Error" not in err
    assert json.loads(Path("run/config.json").read_text()).items() >= {"device": "cpu", "threads": 1}.items()
    small_run(pro, "named", cuda=True, device="cpu", total_timesteps=1, eval_episodes=0)
    assert "warning" not in capsys.readouterr().err


def threads_of(script, available):
    """The thread count that a run records, where torch would take this many."""
    torch.set_num_threads(available)
    try:
        folder = stopped_run(script, 2, script.__name__)
        assert torch.get_num_threads() == available  # the caller's count comes back
    finally:
        torch.set_num_threads(1)
    return json.loads((folder / "config.json").read_text())["threads"]


@pytest.mark.parametrize(("name", "counts"), [("dqn_gym", [1, 1]), ("dqn_pro_atari", [2, 4])])
def test_only_a_large_network_gets_several_threads_and_never_many(name, counts, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setattr(pro, "QNetwork", pro.QNetwork.__base__ if is_shrunk(pro) else pro.QNetwork)
    for available, count in zip([2, 8], counts, strict=True):
        shutil.rmtree(name, ignore_errors=True)
        assert threads_of(LEARNERS[name], available) == count


def test_a_resumed_run_keeps_its_thread_count_unless_one_is_set(tiny, monkeypatch, capsys):
    assert threads_of(pro, 3) == 3  # as OMP_NUM_THREADS had it
    with monkeypatch.context() as patch:
        patch.delenv("OMP_NUM_THREADS")
        assert threads_of(pro, 8) == 3 and "warning" not in capsys.readouterr().err
    threads_of(pro, 8)
    assert capsys.readouterr().err.count("warning: the run started with threads 3, and goes on with 8") == 1


def test_idle_threads_spin_only_briefly():
    environment = {name: x for name, x in os.environ.items() if "OMP_" not in name} | {"OMP_DISPLAY_ENV": "verbose"}
    result = subprocess.run(
        [sys.executable, ROOT / "dqn_gym.py", "-h"], env=environment, capture_output=True, text=True
    )
    spinning = set(re.findall(r"(?:GOMP_SPINCOUNT = |KMP_BLOCKTIME=)'(\d+)", result.stderr))  # GNU's OpenMP, or LLVM's
    assert spinning in ({"2000"}, {"0"})


@every_runtime
def test_a_run_on_the_cpu_leaves_a_gpu_alone(tiny, script, monkeypatch):
    def touched(*_, **__):
        raise RuntimeError("the GPU is full")

    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "current_stream", touched)
    monkeypatch.setattr(torch.cuda, "_lazy_init", touched)
    with pytest.raises(RuntimeError, match="full"):
        torch.optim.Adam([torch.ones(1)]).step()
    assert logged(small_run(script, device="cpu", cuda=True, total_timesteps=50, eval_episodes=0), "losses/td_loss")


class Apple(str, nullcontext):
    """Torch takes this for the CPU, and an agent takes it for Apple's GPU."""

    enter_result = None

    type = "mps"


@pytest.mark.parametrize("name", ["dqn_pro_atari", "rainbow_pro_atari"])  # the two networks
def test_on_mps_weights_and_inputs_are_contiguous(name, monkeypatch):
    script = LEARNERS[name]
    monkeypatch.setattr(script, "find_device", lambda args: Apple("cpu"))
    agent, layouts = script.make_agent(script.Args(), SimpleNamespace(num_actions=4)), []
    after_call(torch.nn.functional, "conv2d", None, lambda *x: layouts.extend(x[:2]), monkeypatch.setattr)
    for network in (agent.q_network, agent.target_network):
        network(torch.from_numpy(frame(0))[None])
    assert layouts and all(x.is_contiguous() for x in layouts)


def test_running_out_of_gpu_memory_while_resuming_loses_nothing(tiny, monkeypatch):
    def out_of_memory(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory")

    before = contents(stopped_run(pro, 50))
    monkeypatch.setattr(torch, "empty_like", out_of_memory)
    with pytest.raises(torch.OutOfMemoryError):
        small_run(pro)
    assert contents("run") == before


@without_gpu
def test_make_test_gpu_fails_without_one():
    words = ["make", "-C", ROOT, "test-gpu", "--old-file=setup", f"BIN={Path(sys.executable).parent}"]
    result = subprocess.run(words, capture_output=True, text=True)
    assert result.returncode != 0 and "skipped" not in result.stdout and "cuda" in result.stderr.lower()
