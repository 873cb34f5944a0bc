import copy
import csv
import functools
from pathlib import Path

import filelock
import numpy as np
import pytest
import torch
from helpers import after_call, assert_refused, command, wandb_runs
from torch import nn

import four_rooms_fr as rooms
from four_rooms_fr import CELLS, GOAL, NEXT, REWARD, START, Run

CPU = torch.device("cpu")
RUNS = [
    Run("dql", 0.9, 0.5, None, None, None, 0),
    Run("tn", 0.99, 0.75, None, None, 3, 1),
    Run("fr", 0.99, 0.5, 0.7, None, 4, 1),
    Run("pro", 0.95, 0.5, None, 0.001, 5, 2),
]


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
    net = nn.Sequential(nn.Linear(CELLS, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 4)).double()
    for w, initial in zip(net.parameters(), rooms.initial_weights([run.seed]), strict=True):
        w.data.copy_(initial[0].T.squeeze())
    lagging, adam, one_hot = copy.deepcopy(net), torch.optim.Adam(net.parameters(), 1e-4), torch.eye(CELLS).double()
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


def test_the_batched_update_equals_a_plain_one():
    agents = rooms.Agents(RUNS, CPU, torch.float64)
    steps = torch.randint(4 * 24, (12, len(RUNS), 32), generator=torch.Generator().manual_seed(0))  # near the goal
    for step, batch in enumerate(steps, 1):
        agents.update(batch // 4, batch % 4)
        agents.sync(step)
    for run, q, batches in zip(RUNS, rooms.q_table(agents.weights), steps.transpose(0, 1), strict=True):
        torch.testing.assert_close(q, plain_values(run, [(x // 4, x % 4) for x in batches]), atol=1e-10, rtol=0)


def test_a_run_does_not_depend_on_its_batch_even_beside_one_that_overflows():
    together = rooms.train([RUNS[0]._replace(gamma=np.inf), *RUNS], CPU, steps=150)
    assert np.isnan(together[0]).any()
    for run, q in zip(RUNS, together[1:], strict=True):
        assert rooms.train([run], CPU, steps=150)[0] == pytest.approx(q, abs=1e-3)


def test_fr_solves_a_discount_at_which_dql_diverges():
    dql, fr = rooms.train(
        [Run("dql", 0.9999, 0.5, None, None, None, 0), Run("fr", 0.9999, 0.5, 0.1, None, 500, 0)], CPU
    )
    assert rooms.q_error(dql, 0.9999) > 100 and rooms.mean_return(dql, 0) < -1
    assert rooms.q_error(fr, 0.9999) < 0.01 and rooms.mean_return(fr, 0) > 0.75


def test_the_papers_grid_comes_seed_by_seed_and_flags_cross_only_where_they_apply():
    assert [run.seed for run in rooms.grid(rooms.PAPER)] == np.repeat(range(40), 6 * (1 + 4 + 12 + 4)).tolist()
    args = rooms.Args(gamma=(0.9, 0.9), kappa=(1, 2), c=(1, 2, 3), period=(5,), num_seeds=1)
    assert [run.method for run in rooms.grid(args)] == ["dql", "tn", "fr", "fr", "pro", "pro", "pro"]


def interrupt(*_):
    raise KeyboardInterrupt


def shorten(script, stop_after=None):
    script.STEPS = 20
    if stop_after:
        after_call(script, "write_results", stop_after, interrupt)


def test_the_same_command_goes_on_where_it_stopped():
    words = "--paper --methods dql fr --gamma 0.9 --epsilon 0.5 --period 5 --num-seeds 12 --out o --track".split()
    assert command(rooms, words, functools.partial(shorten, stop_after=1)).status == 130
    saved = Path("o/results.csv").read_text()
    result = command(rooms, words, shorten)
    assert result.status == 0 and "FR, κ = 0.5, T = 5" in result.out
    lines = Path("o/results.csv").read_text().splitlines()
    assert lines[0] == "method,gamma,epsilon,kappa,c,period,seed,return,q_error"
    assert lines[:43] == saved.splitlines() and len({tuple(row[:7]) for row in csv.reader(lines[1:])}) == 48
    assert {path.name for path in Path("o").glob("*.p*")} == {
        f"{name}.{suffix}" for name in ("return", "q_error", "maze") for suffix in ("png", "pdf")
    }
    (tracked,) = wandb_runs()
    assert tracked.history[0].keys() >= {"results", "return", "q_error", "maze"}


@pytest.mark.parametrize(
    "words", ["--gamma 2", "--epsilon nan", "--kappa -1", "--c 1e-5", "--period 0", "--num-seeds 0", "--methods"]
)
def test_bad_flags(words):
    assert_refused(command(rooms, words.split()), words.split()[0])
    assert not list(Path().iterdir())


def test_a_foreign_results_file_or_a_busy_folder_is_refused():
    Path("results.csv").write_text("a,b\n1,2\n")
    assert_refused(command(rooms, ["--out", "."]), "line 2", "results.csv")
    with filelock.FileLock(".lock"):
        assert_refused(command(rooms, ["--out", "."]), "in use")
    assert Path("results.csv").read_text() == "a,b\n1,2\n"
