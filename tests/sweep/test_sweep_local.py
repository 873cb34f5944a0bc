"""Starting and stopping runs on one machine, and the states that they pass through."""

import errno
import fcntl
import json
import os
import signal
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from dqnpro.runs import compute
from dqnpro.runs.folder import RunFolder
from dqnpro.scripts.kept import ROOT
from support.launcher import (
    ENVIRONMENT,
    HOSTILE,
    SMALL,
    assert_refused,
    benchmark,
    contents,
    files,
    hold,
    in_process,
    interrupted,
    stand_in,
    started,
    starts,
    train_small,
    wait_until,
    waiting_game,
    weights,
    with_lines,
)

EIGHT_CORES = {"SLURM_CPUS_PER_TASK": "8", "OMP_NUM_THREADS": ""}


def test_an_interrupted_sweep_resumes_to_the_same_runs():
    game = waiting_game()
    words = ["--algos", "dqn_gym", "--games", game, "--seeds", "1,2", "--workers", "2", "--out", HOSTILE, "--", *SMALL]
    with interrupted(*words, once=lambda: len(files("waiting")) == 2):
        assert "2 running" in in_process("--status", *words).stdout
    assert len(files("checkpoint.pt")) == 2

    result = in_process(*words)
    assert result.returncode == 0 and "2 stopped" in result.stderr and "2 finished" in result.stdout
    for seed in (1, 2):
        alone = train_small(f"alone{seed}", f"--env-id {game} --seed {seed}")
        assert weights(Path(HOSTILE, "dqn_gym", f"{game}__{seed}")) == weights(alone)

    before = contents(HOSTILE)
    assert_refused(in_process(*words, "--gamma", "0.5"), "--gamma 0.99")
    assert contents(HOSTILE) == before and not files("pwned")


def test_what_the_user_types_reaches_a_run_as_text():
    name = f"{HOSTILE}\t\né"
    words = ["--algos", stand_in("my agent.py"), "--out", HOSTILE, "--track", "--", "--exp-name", name]
    assert in_process(*words).returncode == 0
    assert [(start["exp_name"], start["wandb_group"]) for start in starts(HOSTILE)] == [(name, HOSTILE)]
    assert not files("pwned")


def test_what_one_script_sets_in_its_environment_does_not_reach_another():
    Path("first.py").write_text("import os; os.environ['LEAK'] = '1'\n" + Path(stand_in()).read_text())
    in_process("--algos", "first.py,stand_in.py")
    assert ["LEAK" in start for start in starts()] == [True, False]


def test_a_second_launch_starts_nothing_and_shows_how_far_the_first_has_got():
    words = ["--algos", stand_in(), "--seeds", "0,3"]
    hold()
    with interrupted(*words, once=started(1)):
        for second in (in_process(*words), in_process(*words, "--status", "--track")):
            assert second.returncode == 0
            assert second.stdout.splitlines() == [
                "2 runs, 0 finished, 0 diverged, 1 running, 1 queued, 0 stopped, 0 failed, 0 new",
                "running: runs/sweep/stand_in/CartPole-v1__0, step 25 of 100 (25%)",
            ]
    assert len(starts()) == 1


def test_a_run_outlives_a_killed_launcher_and_is_not_started_twice():
    words = ["--algos", stand_in(), "--seeds", "0,3"]
    held = hold()
    with subprocess.Popen([ROOT / "benchmark.sh", *words], env=ENVIRONMENT) as launch:
        wait_until(started(1))
        launch.kill()
    status = in_process(*words, "--status").stdout
    held.unlink()
    assert "1 running, 0 queued, 0 stopped, 0 failed, 1 new" in status
    assert in_process(*words).returncode == 0
    assert [start["seed"] for start in starts()] == [0, 3]


def test_under_nohup_a_hangup_stops_nothing():
    held = hold()
    with subprocess.Popen(["nohup", ROOT / "benchmark.sh", "--algos", stand_in()], env=ENVIRONMENT) as launch:
        wait_until(started(1))
        launch.send_signal(signal.SIGHUP)
        status = in_process("--algos", "stand_in.py", "--status").stdout
        held.unlink()
    assert "1 running" in status and launch.returncode == 0


@pytest.mark.parametrize("signum", [signal.SIGHUP, signal.SIGTERM, signal.SIGUSR2])
def test_a_signal_stops_the_runs_and_fails_none(signum):
    words = ["--algos", stand_in(), "--seeds", "0,3"]
    hold()
    with interrupted(*words, once=started(1), signum=signum):
        pass
    assert "0 running, 0 queued, 1 stopped, 0 failed, 1 new" in in_process(*words, "--status").stdout


@pytest.mark.parametrize(("status", "state"), [(129, "stopped"), (152, "stopped"), (137, "failed"), (255, "failed")])
def test_a_run_that_checkpoints_at_a_signal_of_its_own_has_not_failed(status, state):
    result = in_process("--algos", with_lines(f"if __name__ == '__main__': raise SystemExit({status})"))
    assert result.returncode == 1 and f"1 {state}" in result.stdout


def test_failures_are_listed_and_only_they_are_tried_again():
    words = ["--algos", stand_in(), "--seeds", "0,1,2,3", "--out", "out", "--workers", "4", "--gpus", "2,5"]
    held = hold("out")
    command, environment = [ROOT / "benchmark.sh", *words], ENVIRONMENT | {"OMP_NUM_THREADS": ""}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as launch:
        try:
            wait_until(lambda: len(starts("out")) == 4)  # so that each has a slot of its own
        finally:
            held.unlink()
        assert "failed: out/stand_in/CartPole-v1__1/log" in launch.stdout.read()
    assert launch.returncode == 1
    assert Counter(start["CUDA_VISIBLE_DEVICES"] for start in starts("out")) == {"2": 2, "5": 2}
    cores = len(os.sched_getaffinity(0))
    assert {int(start["OMP_NUM_THREADS"]) for start in starts("out")} == {min(max(1, cores // 4), 4)}
    assert (
        "4 runs, 2 finished, 1 diverged, 0 running, 0 queued, 0 stopped, 1 failed"
        in in_process(*words, "--status").stdout
    )
    assert in_process(*words).returncode == 1
    assert [start["seed"] for start in starts("out")] == [0, 1, 1, 2, 3]


@pytest.mark.parametrize(
    ("visible", "gpus", "cards"),
    [
        ("4,5", "0,1", ["4", "5"]),
        ("4,5", "4,5", ["4", "5"]),
        ("1,2", "0", ["1", "1"]),
        ("1,2", "2", ["2", "2"]),
        ("1,0", "0,1", ["0", "1"]),
        ("GPU-a,GPU-b", "GPU-a", ["GPU-a"] * 2),
        ("GPU-a,GPU-b", "1", ["GPU-b"] * 2),
    ],
)
def test_gpus_are_among_the_visible_ones_and_a_run_must_use_its_own(visible, gpus, cards):
    words = ["--algos", stand_in(), "--seeds", "0,3", "--gpus", gpus]
    assert in_process(*words, CUDA_VISIBLE_DEVICES=visible).returncode == 0
    assert sorted(start["CUDA_VISIBLE_DEVICES"] for start in starts()) == cards
    assert {start["device"] for start in starts()} == {"cuda"}


def test_a_number_that_could_mean_two_cards_is_refused():
    result = in_process("--algos", stand_in(), "--gpus", "1", CUDA_VISIBLE_DEVICES="1,2")
    assert_refused(result, "--gpus 1 could mean card 1 or, by position, card 2")


@pytest.mark.parametrize("gpu", ["3", "GPU-8932f937-d72c-4106-c12f-20bd9faed9f6", "MIG-8932f937-d72c"])
def test_a_gpu_is_named_as_nvidia_smi_names_it(gpu):
    assert in_process("--algos", stand_in(), "--gpus", gpu).returncode == 0
    assert [(x["CUDA_VISIBLE_DEVICES"], x["CUDA_DEVICE_ORDER"]) for x in starts()] == [(gpu, "PCI_BUS_ID")]


CUDA = """\
import sys, types
if "--device" in sys.argv:  # of two cards, the run uses the second
    sys.modules["torch.cuda"] = types.SimpleNamespace(
        is_initialized=lambda: True, device_count=lambda: 2, max_memory_reserved=int, get_device_name="GPU {}".format
    )
import time; sum(range(10**6)), time.sleep(0.02)"""


def test_each_attempt_at_a_run_records_its_time_and_the_card_that_it_used():
    words, folder = ["--algos", with_lines(CUDA), "--seeds", "1"], Path("runs/sweep/mine/CartPole-v1__1")
    in_process(*words)
    first = compute.recorded(RunFolder(folder))
    assert first.hardware == (compute.processor_name(),) and first.wall_seconds > 0 == first.gpu_seconds
    in_process(*words, "--gpus", "3")
    both = compute.recorded(RunFolder(folder))
    assert both.gpu_seconds == pytest.approx(both.wall_seconds - first.wall_seconds)
    assert set(both.hardware) == {compute.processor_name(), "GPU 1"} and both.cpu_seconds > first.cpu_seconds > 0


def test_time_is_recorded_while_a_run_goes_on(monkeypatch):
    monkeypatch.setattr(compute, "INTERVAL", 0.05)
    held, folder = hold(), Path("runs/sweep/stand_in/CartPole-v1__0")

    def release_once_recorded():
        try:
            wait_until(lambda: (so_far := compute.recorded(RunFolder(folder))) and so_far.wall_seconds > 0)
        finally:
            held.unlink()

    with ThreadPoolExecutor() as pool:
        watcher = pool.submit(release_once_recorded)
        assert in_process("--algos", stand_in()).returncode == 0
    watcher.result()


@pytest.mark.parametrize("visible", ["4,5", ""])
def test_a_gpu_that_is_not_visible_is_refused(visible):
    assert_refused(in_process("--algos", stand_in(), "--gpus", "7", CUDA_VISIBLE_DEVICES=visible), "--gpus 7")


def test_a_run_keeps_its_thread_count_once_it_has_a_checkpoint():
    def threads(*words, **environment):
        in_process("--algos", stand_in(), *words, **EIGHT_CORES | environment)
        return starts(f"runs/sweep/stand_in/CartPole-v1__{words[1][0]}")[-1]["OMP_NUM_THREADS"]

    folder = Path("runs/sweep/stand_in/CartPole-v1__1")  # seed 1 never finishes
    assert threads("--seeds", "0") == "4"  # and not all eight
    assert threads("--seeds", "1,2,3,4", "--workers", "4") == "2"
    assert threads("--seeds", "1") == "2"
    assert threads("--seeds", "1", OMP_NUM_THREADS="3") == "3"

    (folder / "threads").unlink()  # as if the run had been started by hand
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | {"threads": 5}))
    assert threads("--seeds", "1") == "5"
    (folder / "threads").unlink()  # or by the release, which kept no count
    assert threads("--seeds", "0,1", "--workers", "2") == "4"

    (folder / "checkpoint.pt").unlink()
    assert threads("--seeds", "1") == "4"


def test_any_environment_id_is_a_game():
    words = ["--algos", stand_in(), "--games", "MinAtar/Breakout-v0,package:Name-v0,MinAtar%2FBreakout-v0,A__1-v0"]
    assert in_process(*words).returncode == 0
    assert {Path(start["run_dir"]).name: (start["env_id"], start["preset"]) for start in starts()} == {
        "MinAtar%2FBreakout-v0__0": ("MinAtar/Breakout-v0", "minatar"),
        "MinAtar%252FBreakout-v0__0": ("MinAtar%2FBreakout-v0", "minatar"),
        "package:Name-v0__0": ("package:Name-v0", "classic"),
        "A__1-v0__0": ("A__1-v0", "classic"),
    }
    assert "4 finished" in in_process(*words, "--status").stdout
    assert "1 new" in in_process("--algos", "stand_in.py", "--status").stdout
    assert_refused(in_process("--algos", "stand_in.py", "--", "--c", "2"), "another c")


def test_a_larger_total_makes_the_finished_runs_longer():
    words = ["--algos", stand_in(), "--seeds", "0,2,3"]
    longer = [*words, "--", "--total-timesteps", "200"]
    assert in_process(*words).returncode == 0
    assert in_process("--status", *longer).stdout.splitlines()[::2] == [
        "3 runs, 0 finished, 1 diverged, 0 running, 0 queued, 2 stopped, 0 failed, 0 new",
        "note: 2 finished at fewer steps than are asked for, and count as unfinished",
    ]
    held = hold()
    with interrupted(*longer, once=started(4)):
        status = in_process("--status", *longer).stdout
        assert "0 finished, 1 diverged, 1 running, 1 queued" in status and "step 25 of 200 (12%)" in status
    held.unlink()
    result = in_process(*longer)
    assert result.returncode == 0 and result.stdout.startswith("3 runs, 2 finished, 1 diverged")
    lengths = [(start["seed"], start["total_timesteps"]) for start in starts()]
    assert lengths == [(0, 100), (0, 200), (0, 200), (2, 100), (3, 100), (3, 200)]
    assert_refused(in_process(*words), "another total_timesteps")


def test_an_agents_finished_run_becomes_the_longer_one():
    folder = train_small("runs/sweep/dqn_gym/CartPole-v1__0", "--seed 0 --total-timesteps 70 --keep-checkpoint")
    assert "1 finished" in in_process("--algos", "dqn_gym", "--", *SMALL).stdout
    assert weights(folder) == weights(train_small("alone", "--seed 0")) and (folder / "earlier/70/model.pt").exists()


def test_a_run_that_could_not_be_made_longer_has_failed_though_it_has_a_model():
    in_process("--algos", stand_in())
    Path("stand_in.py").write_text(Path("stand_in.py").read_text().replace("os.chdir(", "sys.exit("))
    result = in_process("--algos", "stand_in.py", "--pool-code", "--", "--total-timesteps", "200")
    assert result.returncode == 1 and "0 finished" in result.stdout and "1 failed" in result.stdout


def test_a_sweep_outlives_the_reader_of_its_messages():
    reader, writer = os.pipe()
    os.close(reader)
    command = [ROOT / "benchmark.sh", "--algos", stand_in(), "--seeds", "0,3,4,5"]
    assert subprocess.run(command, env=ENVIRONMENT, stdout=writer, stderr=writer).returncode == 0
    os.close(writer)
    assert len(files("model.pt")) == 4


def test_what_a_script_prints_when_imported_is_no_result():
    Path("loud.py").write_text("print('imported')\n" + Path(stand_in()).read_text())
    result = benchmark("--algos", "loud.py", "--dry-run")
    assert "imported" in result.stderr and len(result.stdout.splitlines()) == 1


def test_a_file_system_without_flock_is_named(monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(fcntl, "flock", flock)
    result = in_process("--algos", stand_in())
    assert result.returncode == 2 and "error: --out must be on a file system that supports flock" in result.stderr
    assert not starts() and not files("*.runs")
