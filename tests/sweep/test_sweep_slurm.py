"""Submitting, and asking what is queued, against small stand-ins for Slurm. test_sweep_cluster.py has a real one."""

import fcntl
import shutil
import subprocess
from pathlib import Path

import pytest

from support.launcher import (
    ENVIRONMENT,
    HOSTILE,
    assert_refused,
    benchmark,
    files,
    in_process,
    pretend_slurm,
    program,
    stand_in,
    starts,
)


@pytest.fixture
def words():
    return ["--slurm", "--algos", stand_in(), "--seeds", "0,3,4", "--workers", "2"]


def test_each_task_runs_its_part_of_the_list_once(words):
    slurm = pretend_slurm()
    assert benchmark(*words, "--out", HOSTILE, **slurm).stdout == "submitted job 7: 3 runs\n"
    job = ENVIRONMENT | slurm | {"SLURM_ARRAY_JOB_ID": "7", "SLURM_CPUS_PER_TASK": "4", "OMP_NUM_THREADS": ""}
    for index, seeds in (("1", [4]), ("0", [0, 3, 4]), ("1", [0, 3, 4])):
        subprocess.run(["sh", "submitted"], env=job | {"SLURM_ARRAY_TASK_ID": index}, check=True)
        assert [start["seed"] for start in starts(HOSTILE)] == seeds
    assert {start["OMP_NUM_THREADS"] for start in starts(HOSTILE)} == {"2"}


def test_a_run_on_a_node_that_cannot_lock_has_failed_and_its_log_says_why(words, monkeypatch):
    def flock(*_):
        raise OSError(38, "Function not implemented")

    slurm = pretend_slurm()
    benchmark(*words, **slurm)
    monkeypatch.setattr(fcntl, "flock", flock)
    node = slurm | {"SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "1"}
    program("bin/scontrol", "true")
    assert in_process(*Path("submitted").read_text().split()[-4:], **node).returncode == 1
    assert "1 failed" in benchmark(*words, "--status", **slurm).stdout and not starts()
    assert "supports flock" in files("log")[0].read_text()


@pytest.mark.parametrize("cluster", ["", "other"])
def test_queued_runs_are_found_on_the_cluster_that_has_them(words, cluster):
    slurm = pretend_slurm(cluster)
    benchmark(*words, **slurm)
    assert "3 queued" in benchmark(*words, **slurm).stdout
    Path(f"queue{cluster}").write_text("7_1 17_0")
    assert "1 queued, 0 stopped, 0 failed, 2 new" in benchmark(*words, "--status", **slurm).stdout


@pytest.mark.parametrize("squeue", ["missing", "failing"])
def test_a_submitted_sweep_is_read_and_finished_where_there_is_no_slurm(words, squeue):
    benchmark(*words, **pretend_slurm())
    Path("laptop").mkdir()
    for name in ("bash", "dirname", "realpath"):
        Path("laptop", name).symlink_to(shutil.which(name))
    if squeue == "failing":
        program("laptop/squeue", "exit 1")
    laptop = {"PATH": str(Path("laptop").absolute())}

    result = benchmark(*words, "--status", **laptop)
    assert result.returncode == 0 and "3 new" in result.stdout and "note: cannot ask Slurm" in result.stderr
    assert_refused(benchmark(*words, **laptop), "cannot ask Slurm")
    assert "3 finished" in benchmark(*words[1:], **laptop).stdout


def test_a_job_without_an_id_is_not_submitted_again(words):
    slurm = pretend_slurm()
    program("bin/sbatch", "echo once >>calls")
    result = benchmark(*words, **slurm)
    assert result.returncode == 2 and "no job id" in result.stderr and Path("calls").read_text() == "once\n"
