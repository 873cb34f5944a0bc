"""Four Rooms as a command: its flags, its folder, stopping and resuming."""

import shutil
import signal
from pathlib import Path

import filelock
import numpy as np
import pandas as pd
import pytest
import torch

import four_rooms_fr as rooms
from four_rooms_fr import Run
from support.experiments import (
    ROOT,
    STORED,
    assert_figures,
    assert_refused,
    command,
    print_to_a_closed_pipe,
    printed_in_ascii,
    program,
)

RESULTS = Path("results.csv")
FR = Run("fr", 0.99, 0.5, 0.7, None, 4, 1)
STOPS = [signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU]
# The flags with which each release wrote its stored folder, at two seeds and with STEPS = 150.
RELEASES = {
    "0.1.0": "--gamma 0.9999 --epsilon 0.95 --kappa 1 --c inf --period 50 --no-cuda",
    "0.2.0": "--gamma 0.9 --kappa 0.5 --c 0.01 --period 7 --no-cuda",
}


@pytest.fixture(autouse=True)
def process_as_it_was():
    """The command sets these for the rest of its process."""
    handlers = {signum: signal.signal(signum, signal.SIG_DFL) for signum in STOPS}
    yield
    for signum, handler in handlers.items():
        signal.signal(signum, handler)
    torch.set_flush_denormal(False)


@pytest.fixture
def quick(monkeypatch):
    """A command of two short runs, with no figures."""
    monkeypatch.setattr(rooms, "STEPS", 2)
    monkeypatch.setattr(rooms, "save_figures", lambda *_: [])
    return "--methods dql --gamma 0.9 --num-seeds 2 --out . --no-cuda"


@pytest.fixture
def trained(monkeypatch):
    """The runs that get trained."""
    runs, train = [], rooms.train
    monkeypatch.setattr(rooms, "train", lambda batch, *rest: runs.extend(batch) or train(batch, *rest))
    return runs


@pytest.fixture
def send(monkeypatch):
    """Send ourselves a signal as the first trained run is scored."""

    def arrange(signum):
        mean_return = rooms.mean_return

        def signalled(*arguments):
            monkeypatch.setattr(rooms, "mean_return", mean_return)
            assert signal.getsignal(signum) != signal.SIG_DFL  # which would end pytest
            signal.raise_signal(signum)
            return mean_return(*arguments)

        monkeypatch.setattr(rooms, "mean_return", signalled)

    return arrange


@pytest.mark.parametrize("release", RELEASES)
def test_a_releases_flags_give_its_numbers(release, quick, monkeypatch):
    monkeypatch.setattr(rooms, "STEPS", 150)
    rooms.main(f"{RELEASES[release]} --num-seeds 2 --out .".split())
    stored = STORED / f"four-rooms-{release}"
    results, expected = rooms.read_results(RESULTS), rooms.read_results(stored / RESULTS)
    assert list(results) == list(expected)
    for run, scores in results.items():
        assert scores == pytest.approx(expected[run], rel=1e-3)  # another CPU rounds otherwise
    for path in stored.glob("q_values/*.npy"):
        assert np.load(path.relative_to(stored)) == pytest.approx(np.load(path), abs=5e-4)


@pytest.mark.parametrize("release", RELEASES)
def test_a_releases_folder_is_resumed_extended_and_drawn(release, trained, monkeypatch):
    monkeypatch.setattr(rooms, "STEPS", 2)
    if release != "0.2.0":  # its figures are made too, but saving them takes most of the time
        monkeypatch.setattr(rooms.Figure, "savefig", lambda *_, **__: None)
    folder = shutil.copytree(STORED / f"four-rooms-{release}", Path("o"))
    stored = {path: path.read_bytes() for path in folder.rglob("*.*")}
    rooms.main(f"{RELEASES[release]} --num-seeds 3 --out o".split())
    assert [run.seed for run in trained] == [2] * 4
    assert len(stored) == 5 and all(path.read_bytes().startswith(data) for path, data in stored.items())
    assert len(rooms.read_results(folder / RESULTS)) == 12
    if release == "0.2.0":
        assert_figures(folder, "return", "q_error", "maze")


@pytest.mark.parametrize(
    ("name", "flags", "row"),
    [
        ("four-rooms", "--paper", "0.9999 0.5 FR, κ = 0.5, T = 500 40 0.75 ( 0.60, 0.81)"),
        (
            "four-rooms-long",
            "--methods fr --gamma 0.9999 --kappa 0.1 0.5 1 --period 1000 2500 --num-seeds 40",
            "0.9999 0.5 FR, κ = 1, T = 2500 40 -1.11 (-1.20, -0.94)",
        ),
    ],
    ids=["paper", "long"],
)
def test_the_pages_stored_runs_are_redrawn_without_training(name, flags, row, monkeypatch, capsys):
    monkeypatch.delattr(rooms, "train")
    monkeypatch.setattr(rooms.Figure, "savefig", lambda *_, **__: None)  # most of the time, and tested above
    shutil.copytree(ROOT / "docs/data" / name, "o")
    assert row in " ".join(command(rooms, f"{flags} --out o", capsys).out.split())


def test_the_same_command_resumes(quick, send, trained, capsys):
    words = "--paper --methods dql fr --gamma 0.9 --epsilon 0.5 --period 5 --num-seeds 12 --out . --no-cuda"
    send(signal.SIGINT)
    assert command(rooms, words, capsys).status == 130
    saved = RESULTS.read_bytes()
    assert len(rooms.read_results(RESULTS)) == 42  # one batch
    assert "FR, κ = 0.5, T = 5" in command(rooms, words, capsys).out
    assert RESULTS.read_bytes().startswith(saved)
    assert trained == list(rooms.read_results(RESULTS)) and len(trained) == 48


@pytest.mark.parametrize("signum", STOPS, ids=lambda signum: signum.name)
def test_a_signal_loses_no_finished_run(signum, quick, send, capsys):
    send(signum)
    assert command(rooms, quick, capsys).status == 128 + signum
    assert len(rooms.read_results(RESULTS)) == 2


def test_an_ignored_signal_stays_ignored(quick, send, capsys):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    send(signal.SIGHUP)
    assert command(rooms, quick, capsys).status == 0


def test_a_disk_that_fills_with_the_values_loses_no_score(quick, monkeypatch, capsys):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "save", full)
    result = command(rooms, quick, capsys)
    assert result.status == 1 and "No space left" in result.err
    assert len(rooms.read_results(RESULTS)) == 2


@pytest.mark.parametrize("kept", [0, 100, 1000], ids=lambda kept: f"{kept} bytes")
def test_damaged_values_are_trained_again_and_their_row_stays(kept, quick, capsys):
    RESULTS.write_text(",".join(rooms.COLUMNS) + "\ndql,0.9,0.5,,,,0,0.12,0.34")  # as if from another device
    rooms.main(quick.split())
    (path,) = Path("q_values").iterdir()
    whole = path.read_bytes()
    path.write_bytes(whole[:kept])
    assert " 0.12 " in command(rooms, f"{quick} --num-seeds 1", capsys).out
    assert np.load(path).shape == (121, 4)
    assert RESULTS.read_text().splitlines()[1] == "dql,0.9,0.5,,,,0,0.12,0.34"


def test_rows_that_are_added_during_training_stay(quick, monkeypatch):
    train = rooms.train
    monkeypatch.setattr(rooms, "train", lambda *x: rooms.add_results(RESULTS, {FR: (0.5, 0.1)}) or train(*x))
    rooms.main(quick.split())
    assert [run.method for run in rooms.read_results(RESULTS)] == ["fr", "dql", "dql"]


def test_a_closed_pipe_loses_no_file(quick, monkeypatch):
    monkeypatch.setattr(rooms, "save_figures", lambda *_: Path("maze.pdf").touch())
    print_to_a_closed_pipe(rooms, "--methods dql --gamma 0.9 --num-seeds 2 --out .")
    assert len(rooms.read_results(RESULTS)) == 2 and Path("maze.pdf").exists()


def test_help_and_the_table_in_ascii(quick):
    assert "--num-seeds" in printed_in_ascii(rooms, "--help")
    assert "median Q error" in printed_in_ascii(rooms, quick)


def test_in_a_new_process_threads_spin_only_briefly_and_tracking_leaves_the_callers_run_open():
    code = """
import wandb, four_rooms_fr
four_rooms_fr.STEPS = 2
four_rooms_fr.draw_mazes = four_rooms_fr.draw_against_period = lambda *_: four_rooms_fr.Figure((1, 1))
with wandb.init() as mine:
    four_rooms_fr.main("--methods dql --gamma 0.9 --num-seeds 1 --track".split())
    wandb.log({"still open": 1})
    assert wandb.run is mine
"""
    result = program(code, OMP_DISPLAY_ENV="verbose", OMP_WAIT_POLICY=None, GOMP_SPINCOUNT=None)
    assert "GOMP_SPINCOUNT = '2000'" in result.err or "KMP_BLOCKTIME='0" in result.err  # GNU's OpenMP, or LLVM's
    assert result.status == 0 and "W&B failed" not in result.err, result.err
    assert len(list(Path("wandb").glob("offline-run-*"))) == 2
    media = sorted(path.name.partition("_0_")[0] for path in Path("wandb").glob("offline-run-*/files/media/*/*"))
    assert media == ["maze", "q_error", "results", "return"]


def test_one_seed_has_no_interval(capsys):
    summaries = rooms.summarise({FR: (0.5, 0.1)})
    rooms.print_table(summaries)
    assert capsys.readouterr().out.splitlines()[1].split()[-3:] == ["1", "0.50", "1.0e-01"]
    figure = rooms.draw_against_period(summaries, "score")
    assert "no intervals" in figure.get_supxlabel()
    assert [len(segment) for segment in figure.axes[0].collections[0].get_segments()] == [0]


def test_intervals_by_hand():
    # With -6 and 6, the twelve values have a standard error of √(72 / 11 / 12), and t(11) is 2.201.
    assert rooms.mean_estimate(np.zeros(10), (-6, 6)) == pytest.approx((0, -1.626, 1.626), abs=1e-3)
    value, low, high = rooms.mean_estimate(np.full(40, -1.210000000000001))
    assert low == value < high
    assert rooms.median_estimate(np.array([*range(9), np.inf])) == (4.5, 1, 8)  # it misses 22 times in 1,024
    assert rooms.median_estimate(np.arange(1.0, 41)) == (20.5, 14, 27)
    assert np.isnan([rooms.mean_estimate(np.zeros(9))[1:], rooms.median_estimate(np.zeros(9))[1:]]).all()


@pytest.mark.parametrize("seeds", [10, 40])
def test_the_interval_of_the_mean_return_holds_on_resamples_of_the_stored_seeds(seeds):
    results = pd.read_csv(ROOT / "docs/data/four-rooms/results.csv")
    settings = np.stack(results.groupby(list(Run._fields[:-1]), dropna=False)["return"].apply(np.array))
    samples = settings[:, np.random.default_rng(0).integers(40, size=(500, seeds))]  # [setting, sample, seed]
    _, low, high = rooms.mean_estimate(samples)
    held = (low - 1e-9 <= settings.mean(1, keepdims=True)) & (settings.mean(1, keepdims=True) <= high)
    assert len(held) == 126 and held.mean() >= 0.93 and held.mean(1).min() >= 0.8


def test_errors_within_one_decade_still_have_a_scale():
    figure = rooms.draw_against_period(rooms.summarise({FR: (0.5, 0.3), FR._replace(period=9): (0.5, 0.6)}), "error")
    assert any(tick.get_text() for tick in figure.axes[0].get_yticklabels(minor=True))


def test_whole_numbers_may_be_typed_as_floats(quick):
    rooms.main(f"{quick} --methods tn --period 1e4 5.0 --num-seeds 1e0".split())
    assert [line.split(",")[5:7] for line in RESULTS.read_text().splitlines()[1:]] == [["10000", "0"], ["5", "0"]]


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
    assert_refused(command(rooms, words, capsys), words.split()[0])
    assert not list(Path().iterdir())


def test_a_foreign_results_file_or_a_busy_folder_is_refused(quick, capsys):
    Path("results.csv").write_text("a,b\n1,2\n")
    assert_refused(command(rooms, quick, capsys), "line 1", "results.csv")
    with filelock.FileLock(".lock"):
        assert_refused(command(rooms, quick, capsys), "in use")
    assert Path("results.csv").read_text() == "a,b\n1,2\n"
    assert_refused(command(rooms, "--out results.csv", capsys), "--out must be a folder")
