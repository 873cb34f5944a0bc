"""dqnpro status."""

import fcntl
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from dqnpro.commands import status
from dqnpro.scripts.kept import ROOT
from support.launcher import assert_refused, contents, hold, in_process, interrupted, stand_in, started
from support.reports import append, fake_run, record_compute, searched, write_search


def shown(*words, **environment):
    """The line of counts, the table's cells by method and game, and the lines below it."""
    result = in_process(*words, command="status", **environment)
    assert result.returncode == 0, result.stderr
    counts, table, *rest = result.stdout.split("\n\n")
    rows = [re.split(r"\s{2,}", line.strip()) for line in table.splitlines()[1:]]
    return counts, {(method, game): cells for method, game, *cells in rows}, "".join(rest)


def run_at(step, seed=0, game="Pong", method="dqn", returns=(), end="checkpoint.pt"):
    """A run of 100,000 steps. It learns from step 2,000, at 100 steps a second, and was much faster before."""
    folder = f"runs/{method}/{game}__{seed}"
    folder = fake_run("dqn_atari", game, seed, (), end, folder, total_timesteps=100_000, learning_starts=2000)
    append(folder, *({"global_step": 1, "charts/episodic_return": x} for x in returns))
    steps = range(1000, step + 1, 1000)
    append(folder, *({"global_step": t, "charts/SPS": 100 if t > 2000 else 5000} for t in steps))
    return folder


@pytest.fixture
def running():
    with ExitStack() as stack:
        yield lambda folder: fcntl.flock(stack.enter_context((folder / "log").open("a")), fcntl.LOCK_EX)


def test_a_row_has_the_means_of_its_seeds_and_the_time_of_the_slowest(running):
    running(run_at(4000, returns=[99, *[1] * 10]))
    running(run_at(46_000, seed=1, returns=[2, 4]))
    run_at(3000, seed=2, returns=[-50], end="diverged")
    counts, table, rest = shown("runs")
    assert counts == "3 runs, 0 finished, 1 diverged, 2 running, 0 queued, 0 stopped, 0 failed, 0 new"
    assert table == {("dqn", "Pong"): ["1/3 (1 diverged)", "25,000 of 100,000", "2", "100", "16 min"]}
    assert "about 16 min, at 2 at a time" in rest and "running: runs/dqn/Pong__0, step 4,000 of 100,000 (4%)" in rest


def test_the_speed_before_learning_starts_gives_no_time_left():
    run_at(2000)
    assert shown("runs")[1]["dqn", "Pong"][-2:] == ["5,000", "?"]
    run_at(50_000, method="other")
    assert shown("runs")[1]["dqn", "Pong"][-1] == "16 min"


def test_the_recorded_time_of_a_finished_seed_counts_since_it_includes_evaluation():
    record_compute(run_at(100_000, end="model.pt"), 36_000, 0, gpu=None, sharers=1)
    run_at(50_000, seed=1)
    _, table, rest = shown("runs")
    assert table["dqn", "Pong"][-1] == "5.0 h" and "nothing is running now" in rest


def test_a_return_is_found_behind_many_other_lines():
    append(run_at(4000, returns=[7]), *[{"global_step": 4000, "mine": "x" * 100}] * 500)
    assert shown("runs")[1]["dqn", "Pong"][2] == "7"


def test_episodes_at_the_default_step_limit_are_counted():
    training = {"global_step": 4000, "charts/episodic_return": 1, "charts/hit_step_limit": 1}
    evaluation = {"eval/episodic_return": 1, "eval/hit_step_limit": 1}
    append(run_at(3000), {"global_step": 3000} | evaluation, training, training, {"global_step": 4000} | evaluation)
    assert "truncated 3 recent episodes of dqn on Pong" in shown("runs")[2]


def test_a_study_counts_runs_that_never_started_and_so_does_a_copy_without_its_script():
    hold()
    with interrupted("--algos", stand_in(), "--games", "A-v0,pkg/B-v0", "--seeds", "0,3", once=started(1)):
        assert "1 running, 3 queued" in shown("runs/sweep")[0]
        shutil.copytree("runs/sweep", "copy")
    Path("stand_in.py").unlink()
    shutil.copytree("copy/stand_in/A-v0__0", "copy/stand_in/A-v0__0.bak")
    before = contents("copy")
    counts, table, _ = shown("copy")
    assert counts == "4 runs, 0 finished, 0 diverged, 0 running, 0 queued, 1 stopped, 0 failed, 3 new"
    assert table["stand_in", "A-v0"][:2] == ["0/2", "25 of 100"] and table["stand_in", "pkg/B-v0"][0] == "0/2"
    assert shown("copy/stand_in")[0] == counts and shown("copy/stand_in/A-v0__0")[0].startswith("1 runs")
    assert contents("copy") == before

    program = "import sys; from dqnpro.commands.status import *; main(sys.argv[1:]); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program, Path("copy").resolve()], cwd=ROOT, check=True)


def test_a_dropped_method_is_marked_and_has_no_time_left():
    in_process("--algos", stand_in(), "--c", "2,3")
    Path("runs/sweep/stand_in__c=3/CartPole-v1__0/model.pt").unlink()
    assert "time left: about" in shown("runs/sweep")[2]
    in_process("--drop", "stand_in__c=3")
    _, table, rest = shown("runs/sweep")
    assert table["stand_in__c=3 (not in the study)", "CartPole-v1"][::4] == ["0/1", "-"] and "time left" not in rest
    assert table["stand_in__c=2", "CartPole-v1"][0] == "1/1"


def test_a_search_has_a_row_for_its_trials_and_one_for_its_test_runs():
    in_process("--algos", stand_in(), "--search", "c=0.1:1", "--trials", 2, "--tune-seeds", 100, "--seeds", "0,1")
    _, table, rest = shown("runs/sweep")
    done = {method: cells[0] for (method, _), cells in table.items()}
    assert done == {"stand_in__c=0.1:1 (trials)": "2/2", "stand_in__c=0.1:1 (tuned)": "1/2 (1 failed)"}
    assert "chosen from 2 trials" in rest and re.search(r"failed: \S+CartPole-v1__1/log", rest)

    Path("runs/sweep/study.json").write_text("{")
    counts, _, rest = shown("runs/sweep")
    assert counts.startswith("4 runs, 3 finished") and "study.json is not a study" in rest


def test_a_search_of_an_earlier_release():
    write_search(searched("pro", [({"c": 0.1}, 1), ({"c": 0.2}, None)], chosen=0))
    for folder in Path("runs").glob("*/*/[0-9]*"):
        folder.rename(folder.with_name(f"Maze-v0__{folder.name}"))
    counts, table, rest = shown("runs")
    assert counts.startswith("4 runs, 3 finished, 1 diverged") and table["tuned/pro", "Maze-v0"][0] == "2/2"
    assert "never started are not counted" in rest


def test_runs_that_were_started_by_hand_are_named_by_their_changed_flags():
    for seed, c in enumerate([0.2, 0.2, 0.5]):
        fake_run("dqn_pro_atari", seed=seed, c=c, folder=f"runs/Freeway__dqn_pro_atari__{seed}__123456")
    Path("runs/again").symlink_to(".")
    done = {method: cells[0] for (method, _), cells in shown("runs")[1].items()}
    assert done == {"dqn_pro_atari": "2/2", "dqn_pro_atari c=0.5": "1/1"}


def test_a_name_stays_text_and_a_damaged_log_stops_nothing(running):
    running(folder := run_at(0, method="[bold]x:smile:"))
    (folder / "metrics.jsonl").write_text('{"global_step": oops}\n')
    assert shown("runs")[1]["[bold]x:smile:", "Pong"][0] == "0/1"


def test_a_very_long_table_has_a_row_for_each_method_unless_all_is_asked_for(monkeypatch):
    monkeypatch.setattr(status, "MOST_ROWS", 2)
    for game in ("Pong", "Qbert", "Enduro"):
        run_at(100_000, game=game, returns=[1], end="model.pt")
    _, table, rest = shown("runs")
    assert table == {("dqn", "3 games"): ["3/3", "100,000 of 100,000", "-", "100", "-"]} and "--all" in rest
    assert len(shown("runs", "--all")[1]) == 3


def test_bad_input():
    assert_refused(in_process("nowhere", command="status"), "nowhere is not a folder")
    Path("config.json").write_text('{"editor": "vi"}')
    assert_refused(in_process(".", command="status"), "no run")


def test_a_run_whose_folder_cannot_be_read_is_listed_and_the_others_are_counted():
    in_process("--algos", stand_in(), "--seeds", "0,3")
    shutil.rmtree("runs/sweep/stand_in/CartPole-v1__3")
    Path("runs/sweep/stand_in/CartPole-v1__3").symlink_to("CartPole-v1__3")  # a permission would not stop root
    result = in_process("runs", command="status")
    assert result.returncode == 0 and "2 runs, 1 finished" in result.stdout and "1 unreadable" in result.stdout
    assert "unreadable: runs/sweep/stand_in/CartPole-v1__3 (Too many levels" in result.stdout


def test_runs_that_were_copied_without_their_models_have_finished_and_are_not_trained_again():
    words = ["--algos", stand_in(), "--seeds", "0,3"]
    in_process(*words)
    for path in Path("runs").rglob("*.pt"):
        path.unlink()
    assert in_process("runs", command="status").stdout.startswith("2 runs, 2 finished")
    assert in_process(*words).returncode == 0 and not list(Path("runs").rglob("*.pt"))
