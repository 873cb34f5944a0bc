"""The agents, and ordinary edits of them, on the simulated GPU. test_gpu.py has the tests that need a real one."""

import json
from pathlib import Path
from unittest import mock

import pytest
import torch

import dqn_gym
import dqn_pro_atari as pro
from dqnpro.check.simulated_gpu import on_gpu, simulated_gpu
from support.agents import after_call, changed_copy, every_learner
from support.edits import EDITS, SCHEDULES
from support.replays import frame, new_replay
from support.runs import assert_same_run, logged, small_run, stopped_run

pytestmark = pytest.mark.usefixtures("reused_emulators")
QUICK = dict(total_timesteps=70, train_frequency=1, eval_frequency=0, eval_episodes=0)
GPU = dict(device="cuda")
GRAPHS = GPU | dict(cuda_graphs=True)


@every_learner
def test_a_run_moves_from_the_cpu_to_eager_and_graphed_launches_and_plays(tiny, script):
    flags = QUICK | dict(learning_starts=8, total_timesteps=32, target_network_frequency=7, max_episode_steps=9)
    flags |= dict(eval_episodes=1, exploration_steps=0, end_e=0.1)
    on_cpu = small_run(script, "cpu", **flags)
    stopped_run(script, 12, **flags)
    with simulated_gpu():
        stopped_run(script, 4, **flags | GPU)
        assert_same_run(small_run(script, **flags | GRAPHS), on_cpu)
        assert script.play(script.Args(eval_model="run/model.pt", **GPU)) == [script.final_score(on_cpu)]


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_graph_never_freezes_a_schedule(name, capsys):
    mine = changed_copy(dqn_gym, SCHEDULES[name])
    flags = QUICK | dict(total_timesteps=95, learning_starts=55, c=0.01, end_e=1.0)
    eager = small_run(mine, "eager", **flags)
    with simulated_gpu():
        assert_same_run(small_run(mine, **flags | GRAPHS), eager)
    assert capsys.readouterr().err.count("without a CUDA graph") == ("in update" in name)


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_does_on_the_gpu_what_it_did_on_the_cpu(name, capsys):
    """The run is eager up to a stop, and then has graphs."""
    changes, can_replay = EDITS[name]
    mine, flags, captured = changed_copy(dqn_gym, changes), QUICK | dict(end_e=1.0), []
    on_cpu = small_run(mine, "cpu", **flags)
    with simulated_gpu(own_generator=False):
        after_call(mine.Agent, "update", None, lambda *_: captured.append(torch.cuda.is_current_stream_capturing()))
        stopped_run(mine, 45, **flags | GPU)
        assert_same_run(small_run(mine, **flags | GRAPHS), on_cpu)
    assert any(captured) == can_replay != ("without a CUDA graph" in capsys.readouterr().err)


def eager_calls(values):
    """The calls that ran a function's Python, where a number of the agent's has each of these values in turn."""
    with simulated_gpu():
        agent, ran = pro.Agent(pro.Args(cuda_graphs=True), torch.nn.Linear(1, 1, device="cuda")), []
        on_device = pro.OnDevice(agent, lambda x: ran.append(call) or x * agent.gain)
        for call, agent.gain in enumerate(values):  # noqa: B020
            assert on_device(torch.tensor(float(call))) == call * agent.gain
    return ran


def test_a_graph_is_replayed_until_a_number_changes_and_each_capture_waits_longer():
    assert eager_calls(50 * [1] + 50 * [2]) == [*range(11), *range(50, 71)]
    assert eager_calls([call // 12 for call in range(99)]) == [*range(11), *range(12, 99)]


@every_learner
def test_between_log_lines_only_a_prioritised_replay_reads_an_update_back(tiny, script, monkeypatch):
    reads = []
    with simulated_gpu() as gpu:
        after_call(script.Replay, "add", None, lambda *_: reads.append(gpu.reads), monkeypatch.setattr)
        folder = small_run(
            script, **QUICK | GPU | dict(total_timesteps=14, learning_starts=10, end_e=1.0)
        )  # none greedy
    assert logged(folder, "losses/td_loss") and reads[-1] - reads[0] == 3 * hasattr(script, "SumTree")


def test_an_update_of_64_sends_five_frames_a_step_once_from_pinned_memory():
    with simulated_gpu() as gpu:
        agent = pro.Agent(pro.Args(), torch.nn.Linear(1, 1, device="cuda"))
        replay, moved = new_replay(pro, buffer_size=8), []
        replay.for_gpu = True
        replay.add(1, 1, frame(1), False)
        batch = replay.sample(64)
        after_call(gpu, "moved", None, lambda x, _: on_gpu(x) or moved.append(x.nbytes))
        sent = pro.OnDevice(agent, lambda batch: batch)(batch)
        assert moved.count(64 * 5 * 84 * 84) == 1 and batch.obs.is_pinned()
        assert sent.obs.is_cuda and sent.obs.is_contiguous() and sent.next_obs[0, 0, 0].tolist() == [0, 0, 0, 1]


def test_the_card_and_its_libraries_are_recorded_and_another_is_noticed(monkeypatch, capsys):
    with simulated_gpu(), mock.patch.object(torch.backends.cudnn, "version", lambda: 91002):
        for _ in range(2):
            stopped_run(dqn_gym, 1, **GPU)
        assert "warning" not in capsys.readouterr().err
        with monkeypatch.context() as patch:
            patch.setattr(torch.cuda, "get_device_name", lambda _: "Another GPU")
            stopped_run(dqn_gym, 1, **GPU)
    recorded = f"Simulated GPU, torch {torch.__version__}, cuDNN 91002"
    assert f"{recorded}, and goes on with Another GPU" in capsys.readouterr().err
    assert json.loads(Path("run/config.json").read_text())["gpu_platform"] == recorded


@pytest.mark.parametrize("script", [pro, dqn_gym], ids=["atari", "gym"])
def test_the_memory_allowance_covers_the_cuda_build_and_its_context(script, monkeypatch):
    def needed(**flags):
        return script.memory_needed(script.Args(buffer_size=10, batch_size=4, **flags))

    monkeypatch.setattr(torch.version, "cuda", "13.0")
    assert 759e6 < needed(device="cpu") == needed(cuda=False) < 1e9  # a tiny run peaks at 759 MB with that build
    with simulated_gpu():
        assert needed() == needed(device="cuda:0") > needed(cuda=False) + 1e9
