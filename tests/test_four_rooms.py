import copy
import csv
import functools
import signal
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import filelock
import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import four_rooms_fr as rooms
from four_rooms_fr import CELLS, GOAL, NEXT, REWARD, START, Run
from support.agents import (
    after_call,
    assert_refused,
    assert_truetype,
    closed_pipe,
    command,
    help_in,
    in_process,
    wandb_runs,
)

CPU = torch.device("cpu")
RESULTS = Path("results.csv")
HEADER, ROW = "method,gamma,epsilon,kappa,c,period,seed,return,q_error", "fr,0.99,0.5,0.7,,4,1,0.25,inf"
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


@pytest.mark.parametrize("on_cpu", [True, False], ids=["the CPU's first layer", "a GPU's first layer"])
def test_the_batched_update_equals_a_plain_one(on_cpu, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cpu", on_cpu)
    agents = rooms.Agents(RUNS, CPU, torch.float64)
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

    agents = rooms.Agents(RUNS, CPU)
    monkeypatch.setattr(rooms, "Agents", lambda *_: agents)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    with Recorder():
        rooms.train(RUNS, CPU, steps=2)
    names, dtypes = map(set, zip(*calls, strict=True))
    assert "threshold_backward" in names and "index_add" not in names and torch.float64 not in dtypes


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_gpu_repeats_itself_and_is_near_the_cpu():
    first, second = (rooms.train(RUNS, torch.device("cuda"), steps=150) for _ in range(2))
    assert np.array_equal(first, second)
    assert first == pytest.approx(rooms.train(RUNS, CPU, steps=150), abs=1e-2)


def test_a_run_does_not_depend_on_its_batch_even_beside_one_that_overflows():
    together = rooms.train([RUNS[0]._replace(gamma=np.inf), *RUNS], CPU, steps=150)
    assert np.isnan(together[0]).any()
    for run, q in zip(RUNS, together[1:], strict=True):
        assert rooms.train([run], CPU, steps=150)[0] == pytest.approx(q, abs=1e-3)


def test_fr_solves_a_discount_at_which_dql_diverges():
    runs = [Run("dql", 0.9999, 0.5, None, None, None, 0), Run("fr", 0.9999, 0.5, 0.1, None, 500, 0)]
    dql, fr = rooms.train(runs, CPU, steps=5000)  # half a run, by which both have happened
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


def test_the_same_command_resumes():
    words = "--paper --methods dql fr --gamma 0.9 --epsilon 0.5 --period 5 --num-seeds 12 --out o --track".split()
    words.append("--no-cuda")  # where a batch is 42 runs
    assert command(rooms, words, functools.partial(shorten, stop_after=1)).status == 130
    saved = Path("o/results.csv").read_text()
    result = command(rooms, words, shorten)
    assert result.status == 0 and "FR, κ = 0.5, T = 5" in result.out
    lines = Path("o/results.csv").read_text().splitlines()
    assert lines[0] == HEADER
    assert lines[:43] == saved.splitlines() and len({tuple(row[:7]) for row in csv.reader(lines[1:])}) == 48
    assert {path.name for path in Path("o").glob("*.p*")} == {
        f"{name}.{suffix}" for name in ("return", "q_error", "maze") for suffix in ("png", "pdf")
    }
    assert_truetype("o")
    (tracked,) = wandb_runs()
    assert tracked.history[0].keys() >= {"results", "return", "q_error", "maze"}


@pytest.fixture
def quick(monkeypatch):
    """A command of two short runs, with empty figures."""
    monkeypatch.setattr(rooms, "STEPS", 2)
    monkeypatch.setattr(torch, "set_flush_denormal", lambda _: None)  # it would outlast the test
    for name in ("draw_against_period", "draw_mazes"):
        monkeypatch.setattr(rooms, name, lambda *_: rooms.Figure())
    return "--methods dql --gamma 0.9 --num-seeds 2 --out . --no-cuda"


@pytest.fixture
def send(monkeypatch):
    """Send ourselves a signal, which starts with this handler, once the first trained run has been scored."""
    previous = {}

    def arrange(signum, handler):
        def action(*_):
            assert signal.getsignal(signum) != signal.SIG_DFL  # which would end pytest
            signal.raise_signal(signum)

        previous[signum] = signal.signal(signum, handler)
        after_call(rooms, "mean_return", 1, action, monkeypatch.setattr)

    yield arrange
    for signum, handler in previous.items():
        signal.signal(signum, handler)


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU"])
def test_a_signal_loses_no_finished_run(name, quick, send, capsys):
    signum = signal.Signals[name]
    send(signum, signal.SIG_DFL)
    assert in_process(rooms, quick, capsys).status == 128 + signum
    assert len(rooms.read_results(RESULTS)) == 2 and signal.getsignal(signum) == signal.SIG_DFL


def test_an_ignored_signal_stays_ignored(quick, send, capsys):
    send(signal.SIGHUP, signal.SIG_IGN)
    assert in_process(rooms, quick, capsys).status == 0


def test_a_closed_pipe_loses_nothing(quick):
    with closed_pipe() as out, closed_pipe() as err, redirect_stdout(out), redirect_stderr(err):
        rooms.main(quick.split())
    assert len(rooms.read_results(RESULTS)) == 2 and Path("maze.pdf").exists()


def test_help_and_the_table_in_latin_1(quick):
    assert "--num-seeds" in help_in("latin-1", rooms)
    with open("table", "w", encoding="latin-1") as screen, redirect_stdout(screen):
        rooms.main(quick.split())
    assert "median Q error" in Path("table").read_text()


def track_within_a_callers_run(script):
    import wandb

    with wandb.init() as mine:
        script.track(script.Args(), {RUNS[0]: (0.5, 0.1)}, [])
        wandb.log({"still open": 1})
        assert wandb.run is mine


def test_a_callers_wandb_run_stays_open():
    result = command(rooms, ["--help"], track_within_a_callers_run)
    assert result.status == 0, result.err
    assert sorted(list(run.history[0]) for run in wandb_runs()) == [["results"], ["still open"]]


@pytest.mark.parametrize("kept", [0, 100, 1000], ids=lambda kept: f"{kept} bytes")
def test_damaged_values_are_recomputed(kept, quick):
    runs = RUNS[:1]
    results, path = rooms.run_grid(runs, Path(), CPU), rooms.values_path(Path(), runs[0])
    whole = path.read_bytes()
    path.write_bytes(whole[:kept])
    assert rooms.run_grid(runs, Path(), CPU) == results and path.read_bytes() == whole


def test_one_seed_has_no_interval(capsys):
    summaries = rooms.summarise({RUNS[2]: (0.5, 0.1)})
    rooms.print_table(summaries)
    assert capsys.readouterr().out.splitlines()[1].split()[-3:] == ["1", "0.50", "1.0e-01"]
    figure = rooms.draw_against_period(summaries, "score")
    assert "no intervals" in figure.get_supxlabel()
    assert [len(segment) for segment in figure.axes[0].collections[0].get_segments()] == [0]


def test_errors_within_one_decade_still_have_a_scale():
    figure = rooms.draw_against_period(
        rooms.summarise({RUNS[2]: (0.5, 0.3), RUNS[2]._replace(period=9): (0.5, 0.6)}), "error"
    )
    assert any(tick.get_text() for tick in figure.axes[0].get_yticklabels(minor=True))


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}\n{ROW}\n,,,,,,,,\n",
        f"\ufeff\n{HEADER}\r\n\r\n{ROW},,\r\n",
        f"{HEADER}\nFR , 0.99,5E-01,0.7, ,4.0,1.0,0.25,inf",
        f",{HEADER.title()},note\n0,{ROW}\n",
        ",".join(HEADER.split(",")[::-1]) + "\n" + ",".join(ROW.split(",")[::-1]),
        f"{HEADER}\n{ROW}\n{ROW}\n",
    ],
)
def test_results_as_a_spreadsheet_saves_them_are_read(text):
    RESULTS.write_bytes(text.encode())
    assert rooms.read_results(RESULTS) == {RUNS[2]: (0.25, np.inf)}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{HEADER}\n{ROW}".replace(",", ";"), "line 1 .*not semicolons"),
        (f"My results,,\n{HEADER}\n{ROW}", "line 1 .* 0 columns named method"),
        (f"{HEADER},seed\n{ROW},2", "line 1 .* 2 columns named seed"),
        (f"{HEADER}\n{ROW}".replace("0.25", '"0,25"'), "line 2 .* '0,25' as its return"),
        (f"{HEADER}\n{ROW}".replace("0.25", "0,25"), "line 2 .* 10 cells"),
        (f"{HEADER}\n{ROW}".replace(",4,", ",4.5,"), "line 2 .* '4.5' as its period, which must be a whole number"),
        (f"{HEADER}\n{ROW}".replace(",,", ",NaN,"), "line 2 .* 'NaN' as its c"),
        (f"{HEADER}\n{ROW}".replace(",inf", ""), "line 2 .* '' as its q_error"),
        (f"{HEADER}\n{ROW}\nTotal,,,,,,,0.25,", "line 3 .* 'Total' as its method"),
        (f"{HEADER}\n{ROW}\n{ROW.replace('0.25', '0.5')}", "line 3 .* repeats"),
        (f'{HEADER},note\n{ROW},"open\n{ROW},', "line 3 .* paired quotes"),
    ],
)
def test_other_results_are_refused_with_the_cause(text, cause):
    RESULTS.write_text(text)
    with pytest.raises(rooms.BadInput, match=cause):
        rooms.read_results(RESULTS)


def test_a_users_columns_survive_more_runs(quick):
    notes = b'"caf\xe9, ""best""\nso far",007'  # not UTF-8, as Excel saves it
    RESULTS.write_bytes(f"{HEADER},Note,Note\n{ROW},".encode() + notes)
    rooms.run_grid(RUNS[:1], Path(), CPU)
    header, old, new, _ = RESULTS.read_bytes().split(b"\r\n")
    assert (header, old) == (f"{HEADER},Note,Note".encode(), f"{ROW},".encode() + notes)
    assert new.startswith(b"dql,") and new.endswith(b",,")


@pytest.mark.parametrize(
    ("words", "args"),
    [
        ("--period 1e4 5.0 --num-seeds 1e1", rooms.Args(period=(10_000, 5), num_seeds=10)),
        ("--period 10000 --num-seeds 10", rooms.Args(period=(1e4,), num_seeds=1e1)),
        ("--track=True --cuda FALSE", rooms.Args(track=True, cuda=False)),
        ("--track --no-cuda --paper=false", rooms.Args(track=True, cuda=False)),
        ("--paper=tRuE --track false", rooms.PAPER),
    ],
)
def test_spellings_of_flags(words, args):
    assert repr(rooms.parse_args(words.split())) == repr(args)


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


@pytest.mark.parametrize(
    "words",
    [
        "--gamma 2",
        "--epsilon nan",
        "--kappa -1",
        "--c 1e-5",
        "--period 0",
        "--num-seeds 0",
        "--methods",
        "--period 10 2.5",
        "--period inf",
        "--num-seeds 1.5",
        "--num-seeds 1000000000",
        "--device gpu",
        "--device cuda:99",
        "--device meta",
    ],
)
def test_bad_flags(words, quick, capsys):
    assert_refused(in_process(rooms, words, capsys), words.split()[0])
    assert not list(Path().iterdir())


def test_a_foreign_results_file_or_a_busy_folder_is_refused(quick, capsys):
    Path("results.csv").write_text("a,b\n1,2\n")
    assert_refused(in_process(rooms, quick, capsys), "line 1", "results.csv")
    with filelock.FileLock(".lock"):
        assert_refused(in_process(rooms, quick, capsys), "in use")
    assert Path("results.csv").read_text() == "a,b\n1,2\n"
