"""Submitting, and asking what is queued, against small stand-ins for Slurm. test_sweep_cluster.py has a real one."""

import fcntl
import shlex
from pathlib import Path

import pytest

from support.launcher import (
    HOSTILE,
    assert_refused,
    files,
    in_process,
    pretend_slurm,
    program,
    run_task,
    stand_in,
    starts,
)


@pytest.fixture
def words():
    return ["--slurm", "--algos", stand_in(), "--seeds", "0,3,4", "--workers", "2"]


def test_each_task_runs_its_part_of_the_list_once(words):
    slurm = pretend_slurm()
    assert in_process(*words, "--out", HOSTILE, **slurm).stdout == "submitted job 7: 3 runs\n"
    for index, seeds in (("1", [4]), ("0", [0, 3, 4]), ("1", [0, 3, 4])):
        assert run_task(index, SLURM_CPUS_PER_TASK="4", OMP_NUM_THREADS="", **slurm) == 0
        assert [start["seed"] for start in starts(HOSTILE)] == seeds
    assert {start["OMP_NUM_THREADS"] for start in starts(HOSTILE)} == {"2"}


def no_flock(*_):
    raise OSError(38, "Function not implemented")


def test_a_file_system_without_flock_is_refused_before_submitting(words, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", no_flock)
    assert_refused(in_process(*words, **pretend_slurm()), "supports flock")
    assert not Path("submitted").exists()


def test_a_run_on_a_node_that_cannot_lock_has_failed_and_its_log_says_why(words, monkeypatch):
    slurm = pretend_slurm()
    in_process(*words, **slurm)
    monkeypatch.setattr(fcntl, "flock", no_flock)
    node = slurm | {"SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "1"}
    assert in_process(*Path("submitted").read_text().split()[-4:], **node).returncode == 1
    assert "1 failed" in in_process(*words, "--status", **slurm).stdout and not starts()
    assert "supports flock" in files("log")[0].read_text()


@pytest.mark.parametrize("cluster", ["", "other"])
def test_queued_runs_are_found_on_the_cluster_that_has_them(words, cluster):
    slurm = pretend_slurm(cluster)
    in_process(*words, **slurm)
    assert "3 queued" in in_process(*words, **slurm).stdout
    Path(f"queue{cluster}").write_text("7_1 17_0")
    assert "1 queued, 0 stopped, 0 failed, 2 new" in in_process(*words, "--status", **slurm).stdout


@pytest.mark.parametrize("squeue", ["missing", "failing"])
def test_a_submitted_sweep_is_read_and_finished_where_there_is_no_slurm(words, squeue):
    in_process(*words, **pretend_slurm())
    Path("laptop").mkdir()
    if squeue == "failing":
        program("laptop/squeue", "exit 1")
    laptop = {"PATH": str(Path("laptop").absolute())}

    result = in_process(*words, "--status", **laptop)
    assert result.returncode == 0 and "3 new" in result.stdout and "note: cannot ask Slurm" in result.stderr
    assert_refused(in_process(*words, **laptop), "cannot ask Slurm")
    assert "3 finished" in in_process(*words[1:], **laptop).stdout


def test_a_job_without_an_id_is_not_submitted_again(words):
    slurm = pretend_slurm()
    program("bin/sbatch", "echo once >>calls")
    result = in_process(*words, **slurm)
    assert result.returncode == 2 and "no job id" in result.stderr and Path("calls").read_text() == "once\n"


@pytest.mark.parametrize("variable", ["SQUEUE_PARTITION", "SQUEUE_STATES"])
def test_the_users_defaults_for_squeue_hide_no_task(words, variable):
    slurm = pretend_slurm() | {variable: "other"}
    in_process(*words, **slurm)
    assert "3 queued" in in_process(*words, **slurm).stdout


def test_a_dry_run_shows_the_sbatch_line_that_a_launch_uses(words):
    words, slurm = [*words, "--sbatch", "--time=1:00:00"], pretend_slurm()
    dry = in_process(*words, "--dry-run", **slurm)
    assert len(dry.stdout.splitlines()) == 3 and not Path("runs").exists()
    in_process(*words, **slurm)
    assert shlex.split(dry.stderr.splitlines()[-1]) == ["sbatch", *Path("options").read_text().split()]
    assert {"--array=0-1", "--cpus-per-task=2", "--time=1:00:00"} < set(dry.stderr.split())


def test_cpus_by_gpu_replace_our_cpus_by_task(words):
    in_process(*words, "--sbatch", "--cpus-per-gpu=8", **pretend_slurm())
    assert [word for word in Path("options").read_text().split() if word.startswith("--cpus")] == ["--cpus-per-gpu=8"]


@pytest.mark.parametrize(
    ("too_little", "enough"),
    [
        ("--mem=4G", "--mem=15G"),
        ("--mem 15000", "--mem 0"),
        ("--mem-per-cpu=7G", "--mem-per-cpu=4gb -c4"),
        ("--mem-per-gpu=8G --gres=gpu:a100", "--mem-per-gpu=8G --gres=gpu:a100:2"),
        ("--mem-per-cpu=2G --cpus-per-gpu=4 --gpus=1", "--mem-per-cpu=2G --cpus-per-gpu=4 --gpus=2"),
    ],
)
def test_a_task_must_ask_for_the_memory_of_its_runs(words, too_little, enough):
    def submit(options):  # two runs of 8 GB in each task
        sbatch = [f"--sbatch={option}" for option in options.split()]
        return in_process(*words, *sbatch, "--", "--total-timesteps", "8000", **pretend_slurm())

    assert_refused(submit(too_little), "14.9 GiB", "--sbatch --mem=15G")
    assert not Path("submitted").exists() and submit(enough).returncode == 0


def test_a_cap_on_the_tasks_at_once_holds_over_all_arrays(words):
    slurm = pretend_slurm()
    program("bin/sbatch", 'case "$*" in *--array=0-0*) echo $* >>options; echo 7;; *) exit 1;; esac')
    assert in_process(*words, "--max-tasks", "3", **slurm).returncode == 0
    first, second = (line.split() for line in Path("options").read_text().splitlines())
    assert "--array=0-0%3" in first and set(second) - set(first) == {"--dependency=afterany:7"}
