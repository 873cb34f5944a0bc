"""A run is a fork of the launcher, and behaves as a process of its own."""

import subprocess
from pathlib import Path

import pytest

from dqnpro.scripts.kept import ROOT
from support.launcher import (
    ENVIRONMENT,
    SMALL,
    benchmark,
    files,
    hold,
    in_process,
    resume,
    stand_in,
    starts,
    wait_until,
    weights,
    with_lines,
)


def test_a_run_has_the_weights_of_the_command_that_a_dry_run_prints():
    """On Atari the weights depend on the thread count, and two threads are not what the launcher itself has."""
    words = ["--algos", "dqn_pro", "--", *SMALL, "--eval-episodes", "0", "--total-timesteps", "60"]
    two_cores = {"SLURM_CPUS_PER_TASK": "2", "OMP_NUM_THREADS": ""}
    command = benchmark("--out", "alone", "--dry-run", *words, **two_cores).stdout
    assert command.startswith("env OMP_NUM_THREADS=2 ")
    subprocess.run(command, shell=True, check=True, env=ENVIRONMENT)
    assert benchmark(*words, **two_cores).returncode == 0
    assert weights("runs/sweep/dqn_pro/Breakout__0") == weights("alone/dqn_pro/Breakout__0")


def test_no_run_inherits_what_loading_a_script_did_and_what_is_not_seeded_differs():
    lines = "import os, numpy, torch\ntorch.loads = getattr(torch, 'loads', 0) + 1\n"
    lines += "os.environ |= {'LOADS': str(torch.loads), 'A': str(torch.rand(())), 'B': str(numpy.random.rand())}"
    in_process("--algos", with_lines(lines), "--seeds", "0,3")
    assert [len({start[name] for start in starts()}) for name in "AB"] == [2, 2]
    assert [start["LOADS"] for start in starts()] == ["1", "1"]


@pytest.mark.parametrize(("line", "shell"), [("os.environ['OMP_NUM_THREADS'] = '1'", ""), ("", "1")])
def test_torch_has_the_threads_that_it_would_have_under_python(line, shell):
    script = with_lines(f"import os\n{line}\nimport torch\nos.environ['THREADS'] = str(torch.get_num_threads())")
    in_process("--algos", script, OMP_NUM_THREADS="2", MKL_NUM_THREADS=shell)
    assert [start["THREADS"] for start in starts()] == ["1"]


def test_a_script_ends_as_it_would_under_python():
    Path("helper.py").write_text("FILE = open('mine.csv', 'w')")
    lines = "import atexit, helper; helper.FILE.write('a row'); atexit.register(print, 'the end')"
    assert in_process("--algos", with_lines(lines)).returncode == 0
    assert Path("mine.csv").read_text() == "a row" and files("log")[0].read_text() == "the end\n"


def test_a_study_that_is_moved_while_it_runs_stays_together():
    held = hold("a")
    command = [ROOT / "benchmark.sh", "--algos", stand_in(), "--seeds", "0,3", "--out", "a"]
    with subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True) as launch:
        wait_until(lambda: starts("a"))
        Path("a").rename("b")
        Path("b", held.name).unlink()
        assert "has been moved" in launch.stderr.read()
    assert resume("b").stdout.startswith("2 runs, 2 finished") and len(starts("b")) == 2 and not Path("a").exists()
