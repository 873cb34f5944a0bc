"""The maze and the four methods of Four Rooms."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import four_rooms_fr as rooms
from four_rooms_fr import CELLS, GOAL, NEXT, REWARD, START, Run

CPU = torch.device("cpu")
RUNS = [
    Run("dql", 0.9, 0.5, None, None, None, 0),
    Run("tn", 0.99, 0.75, None, None, 3, 1),
    Run("fr", 0.99, 0.5, 0.7, None, 4, 1),
    Run("pro", 0.95, 0.5, None, 0.001, 5, 2),
]


def train(runs, steps, device=CPU):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rooms, "STEPS", steps)
        return rooms.train(runs, device, lambda _: None)


@pytest.fixture
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def test_the_mazes_reference_values():
    q, path = rooms.optimal_q(0.99), [START]
    while path[-1] != GOAL:
        path.append(NEXT[path[-1], q[path[-1]].argmax()])
    assert (len(path) - 1, rooms.SCORED.sum()) == (20, 121 - 17 - 1)
    assert q[START].max() == pytest.approx(0.6523, abs=5e-5)
    assert rooms.mean_return(q, 0, episodes=5000) == pytest.approx(0.786, abs=0.002)
    assert rooms.mean_return(-q, 0, epsilon=0) == pytest.approx(-1.21)
    assert (rooms.q_error(q + 2, 0.99), rooms.q_error(q * np.nan, 0.99)) == (pytest.approx(4), np.inf)


def plain_values(run, batches):
    """The run's values after these updates, by one ordinary network."""
    net = nn.Sequential(nn.Linear(CELLS, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 4))
    for w, initial in zip(net.parameters(), rooms.initial_weights([run.seed]), strict=True):
        w.data.copy_(initial[0].T.squeeze())
    lagging, adam, one_hot = copy.deepcopy(net), torch.optim.Adam(net.parameters(), 1e-4), torch.eye(CELLS)
    for step, (cells, actions) in enumerate(batches, 1):
        after = torch.tensor(NEXT)[cells, actions]
        next_q = (net if run.method in ("dql", "fr") else lagging)(one_hot[after]).amax(1).detach()
        y = torch.tensor(REWARD)[cells, actions] + run.gamma * torch.where(after == GOAL, 0, next_q)
        q, lagging_q = (network(one_hot[cells])[range(len(cells)), actions] for network in (net, lagging))
        adam.zero_grad()
        (((y - q) ** 2).mean() / 2 + (run.kappa or 0) / 2 * ((q - lagging_q.detach()) ** 2).mean()).backward()
        for w, theta in zip(net.parameters(), lagging.parameters(), strict=True):
            w.data += 1e-4 / (run.c or np.inf) * (theta.data - w.data)
        adam.step()
        if run.period and step % run.period == 0:
            lagging = copy.deepcopy(net)
    return net(one_hot).detach()


@pytest.mark.parametrize("on_cpu", [True, False], ids=["the CPU's first layer", "a GPU's first layer"])
def test_the_batched_update_equals_a_plain_one(on_cpu, float64, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cpu", on_cpu)
    agents = rooms.Agents(RUNS, CPU)
    steps = torch.randint(4 * 24, (12, len(RUNS), 32), generator=torch.Generator().manual_seed(0))  # near the goal
    for step, batch in enumerate(steps, 1):
        agents.update(batch // 4, batch % 4)
        agents.sync(step)
    for run, q, batches in zip(RUNS, rooms.q_table(agents.weights), steps.transpose(0, 1), strict=True):
        torch.testing.assert_close(q, plain_values(run, [(x // 4, x % 4) for x in batches]), atol=1e-10, rtol=0)


def test_other_devices_get_no_float64_and_no_gradient_that_is_summed_in_any_order(monkeypatch):
    calls = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            calls.append((function.__name__.split(".")[0].strip("_"), getattr(result, "dtype", None)))
            return result

    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    with Recorder():
        train(RUNS, steps=2)
    names, dtypes = map(set, zip(*calls, strict=True))
    assert "threshold_backward" in names and "index_add" not in names and torch.float64 not in dtypes


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_gpu_repeats_itself_and_is_near_the_cpu():
    first, second = (train(RUNS, 150, torch.device("cuda")) for _ in range(2))
    assert np.array_equal(first, second)
    assert first == pytest.approx(train(RUNS, steps=150), abs=1e-2)


def test_a_run_does_not_depend_on_its_batch_even_beside_one_that_overflows():
    together = train([RUNS[0]._replace(gamma=np.inf), *RUNS], steps=150)
    assert np.isnan(together[0]).any()
    for run, q in zip(RUNS, together[1:], strict=True):
        assert train([run], steps=150)[0] == pytest.approx(q, abs=1e-3)


def test_fr_solves_a_discount_at_which_dql_diverges():
    runs = [Run("dql", 0.9999, 0.5, None, None, None, 0), Run("fr", 0.9999, 0.5, 0.1, None, 500, 0)]
    dql, fr = train(runs, steps=5000)  # half a run, by which both have happened
    assert rooms.q_error(dql, 0.9999) > 100 and rooms.mean_return(dql, 0) < -1
    assert rooms.q_error(fr, 0.9999) < 0.01  # whether its greedy path arrives by then depends on the CPU's rounding


def test_the_papers_grid_comes_seed_by_seed_and_flags_cross_only_where_they_apply():
    assert [run.seed for run in rooms.grid(rooms.PAPER)] == np.repeat(range(40), 6 * (1 + 4 + 12 + 4)).tolist()
    args = rooms.Args(gamma=(0.9, 0.9), kappa=(1, 2), c=(1, 2, 3), period=(5,), num_seeds=1)
    assert [run.method for run in rooms.grid(args)] == ["dql", "tn", "fr", "fr", "pro", "pro", "pro"]


def test_the_defaults_are_the_documented_ones():
    assert (len(rooms.grid(rooms.Args())), rooms.STEPS) == (80, 10_000)


def test_training_on_the_cpu_opens_no_gpu(monkeypatch):
    def full(*_):
        raise RuntimeError("CUDA error: out of memory")

    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "current_stream", full)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", full)
    assert np.isfinite(train(RUNS, 2, rooms.choose_device(rooms.Args(device="cpu")))).all()


def test_the_device_follows_cuda_unless_it_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", lambda *_, device: torch.tensor(1))
    flags = [{}, {"cuda": False}, {"device": "cpu"}, {"cuda": False, "device": "cuda:1"}]
    assert [str(rooms.choose_device(rooms.Args(**x))) for x in flags] == ["cuda", "cpu", "cpu", "cuda:1"]


def test_a_gpu_that_is_listed_and_unusable_is_a_warning(monkeypatch, capsys):
    def no_kernel(*_, device):
        raise RuntimeError("no kernel image")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert rooms.choose_device(rooms.Args()) == CPU and "no kernel image" in capsys.readouterr().err
