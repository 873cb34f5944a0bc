"""Choosing a device, and the CUDA branch through its stand-in. test_gpu.py has the tests that need a real GPU."""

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
from dqnpro.check.cuda_standin import pretend_cuda, refuse
from support.agents import LEARNERS, ROOT, after_call, changed_copy, every_agent, every_learner, is_shrunk
from support.processes import assert_refused, command
from support.replays import frame, new_replay
from support.runs import argv, assert_same_run, contents, logged, small_run, stopped_run

FLAGS = dict(total_timesteps=100, train_frequency=2, eval_frequency=0, end_e=0.1)
without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")


@pytest.mark.parametrize("name", ["dqn_pro_atari", "dqn_gym"])
def test_a_run_moves_between_the_cpu_and_eager_and_graphed_launches(tiny, name, monkeypatch):
    script = LEARNERS[name]
    on_cpu = small_run(script, "cpu", **FLAGS)
    stopped_run(script, 50, **FLAGS)
    pretend_cuda(script, monkeypatch.setattr)
    stopped_run(script, 16, **FLAGS)
    assert_same_run(small_run(script, **FLAGS, cuda_graphs=True), on_cpu)


INIT, UPDATE, TRAIN = "        self.device = self.w", "        loss.backward()\n", "            run.end_step()"
SCHEDULES = {
    "a counter in update": {
        INIT: "        self.updates = 0\n" + INIT,
        UPDATE: "        self.updates += 1\n        (loss * (1 + self.updates // 30)).backward()\n",
    },
    "a strength that train sets": {TRAIN: "            args.c = 0.01 / (1 + global_step // 70)\n" + TRAIN},
    "a rate that train lowers": {
        TRAIN: "            agent.optimizer.param_groups[0]['lr'] = 1e-3 / (1 + global_step // 70)\n" + TRAIN
    },
    "a scheduler in update": {
        "\n    def loss(": "        self.rates = torch.optim.lr_scheduler.StepLR(self.optimizer, 30)\n\n    def loss(",
        "        self.optimizer.step()\n": "        self.optimizer.step()\n        self.rates.step()\n",
    },
    "a number on the network": {
        "return self.output(x)": "return self.output(x) * getattr(self, 'gain', 1)",
        TRAIN: "            agent.q_network.gain = 1 + global_step // 70\n" + TRAIN,
    },
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_graph_never_freezes_a_schedule(name, monkeypatch, capsys):
    mine = changed_copy(LEARNERS["dqn_gym"], SCHEDULES[name])
    flags = dict(total_timesteps=200, train_frequency=1, c=0.01, eval_frequency=0)
    eager = small_run(mine, "eager", **flags)
    pretend_cuda(mine, monkeypatch.setattr)
    assert_same_run(small_run(mine, **flags, cuda_graphs=True), eager)
    assert capsys.readouterr().err.count("without a CUDA graph") == ("in update" in name)


def eager_calls(values, monkeypatch):
    """The calls that ran a function's Python, where a number of the agent's has each of these values in turn."""
    pretend_cuda(pro, monkeypatch.setattr)
    agent, ran = pro.Agent(pro.Args(cuda_graphs=True), torch.nn.Linear(1, 1)), []
    on_device = pro.OnDevice(agent, lambda x: ran.append(call) or x * agent.gain)
    for call, agent.gain in enumerate(values):  # noqa: B020
        assert on_device(torch.tensor(float(call))) == call * agent.gain
    return ran


def test_a_graph_is_replayed_until_a_number_changes_and_each_capture_waits_longer(monkeypatch):
    assert eager_calls(50 * [1] + 50 * [2], monkeypatch) == [*range(11), *range(50, 71)]
    assert eager_calls([call // 12 for call in range(99)], monkeypatch) == [*range(11), *range(12, 99)]


@pytest.mark.parametrize("read", ["loss.item()", "loss.tolist()", "bool(loss > 0)"])
def test_the_stand_in_refuses_a_read_during_capture(tiny, monkeypatch, read):
    mine = changed_copy(pro, {"loss.backward()\n": f"loss.backward(), {read}\n"})
    pretend_cuda(mine, monkeypatch.setattr)
    with pytest.raises(RuntimeError, match="read back"):
        small_run(mine, cuda_graphs=True)


@every_learner
def test_between_log_lines_only_a_prioritised_replay_reads_an_update_back(tiny, script, monkeypatch):
    def refuse_reads(*_):
        for name in ("cpu", "item", "tolist", "__float__"):
            patch.setattr(torch.Tensor, name, refuse)

    flags = dict(total_timesteps=80, train_frequency=2, end_e=1.0, eval_episodes=0)  # no action is greedy
    expected = pytest.raises(RuntimeError, match="read back") if hasattr(script, "SumTree") else nullcontext()
    with monkeypatch.context() as patch, expected:
        after_call(script.Replay, "add", 41, refuse_reads, patch.setattr)
        after_call(script.Replay, "add", 80, lambda *_: patch.undo(), patch.setattr)
        assert logged(small_run(script, **flags), "losses/td_loss")


def test_an_update_of_64_sends_five_frames_a_step_and_copies_none_to_pin_them(monkeypatch):
    pretend_cuda(pro, monkeypatch.setattr)
    replay, copied = new_replay(pro, buffer_size=8), []
    after_call(torch.Tensor, "pin_memory", None, lambda x: copied.append(x.nbytes), monkeypatch.setattr)
    replay.add(1, 1, frame(1), False)
    batch = replay.sample(64)
    sent = pro.OnDevice(pro.Agent(pro.Args(), pro.QNetwork(4)), lambda batch: batch)(batch)
    block = batch.obs._base
    assert block is batch.next_obs._base and block.is_pinned() and block.nbytes == 64 * 5 * 84 * 84
    assert sum(copied) < 2000
    assert sent.obs.is_contiguous() and sent.next_obs[0, 0, 0].tolist() == [0, 0, 0, 1]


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
        small_run(script, total_timesteps=56, eval_episodes=0)


@pytest.mark.parametrize("name", [pytest.param("cuda", marks=without_gpu), "cuda:99", "gpu", "meta", ""])
def test_a_named_device_that_cannot_be_used_is_refused(name):
    assert_refused(command(pro, argv(device=name)), f"--device {name} cannot be used")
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
    assert {int(count) for count in re.findall(r"GOMP_SPINCOUNT = '(\d+)'", result.stderr)} == {2000}


@every_learner
def test_a_run_on_the_cpu_leaves_a_gpu_alone(tiny, script, monkeypatch):
    def touched(*_, **__):
        raise RuntimeError("the GPU is full")

    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "current_stream", touched)
    monkeypatch.setattr(torch.cuda, "_lazy_init", touched)
    with pytest.raises(RuntimeError, match="full"):
        torch.optim.Adam([torch.ones(1)]).step()
    assert logged(small_run(script, device="cpu", cuda=True, total_timesteps=52), "losses/td_loss")


class Apple(str):
    """Torch takes this for the CPU, and an agent takes it for Apple's GPU."""

    type = "mps"


@every_agent
def test_on_mps_weights_and_inputs_are_contiguous(script, monkeypatch):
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
