"""What users started with the release's launcher and agents carries on under today's launcher."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

import release
from launcher import (
    HOSTILE,
    assert_refused,
    benchmark,
    files,
    games_as_typed,
    interrupted,
    plan,
    planned,
    program,
    stand_in,
    starts,
    waiting_agent,
)
from support.agents import ROOT, argv, small_run, weights

RELEASED_SWEEPS = "pro-suite pro-c pro-target pro-function-space pro-per fr-suite fr-sensitivity".split()


def released_benchmark(*words, **environment):
    result = benchmark(*words, root=release.checkout(), **games_as_typed() | environment)
    assert result.returncode == 0, result.stderr
    return result


def users_copy():
    return str(shutil.copy(release.checkout() / "dqn_fr_atari.py", "mine.py"))


@pytest.mark.parametrize(
    "words",
    [
        *([name, "--games", "Pong,Alien", "--seeds", "1,0"] for name in RELEASED_SWEEPS[:-1]),
        ["fr-sensitivity", "--period", "7", "--grid", "end_e=0.5", "--games", "Pong", "--seeds", "0"],
        ["pro-per", "--algos", "dqn,dqn_pro", "--games", "atari57", "--seeds", "0", "--preset", "cleanrl"],
        ["--c", ".10,1e-3,inf", "--kappa", "2.0", "--period", "1e3", "--grid", "cuda=True,false", "--out", HOSTILE],
        ["--algos", "dqn", "--grid", f"wandb-group=a/b%,{HOSTILE}", "--", "--gamma", "0.9"],
    ],
    ids=lambda words: words[0],
)
def test_the_same_options_give_the_same_commands_and_folders_in_the_same_order(words):
    lines = released_benchmark("--dry-run", *words).stdout.splitlines()
    assert planned(*words) == [(Path(script).stem, flags) for _, script, *flags in map(shlex.split, lines)] != []


def test_a_folder_that_the_release_spelled_otherwise_is_still_the_methods():
    words = ["--algos", stand_in(), "--games", "Pong-v0", "--preset", "classic", "--c"]
    released_benchmark(*words, "Inf,1.")
    assert sorted(os.listdir("runs/sweep")) == ["launches", "stand_in__c=1.", "stand_in__c=Inf"]
    for values in ("Inf,1.", "inf,1"):
        assert plan("--status", *words, values).stdout.startswith("2 runs, 2 finished")


def test_an_interrupted_sweep_of_the_release_resumes_to_its_weights():
    pro, fr = release.released("dqn_pro_atari"), release.released("dqn_fr_atari")
    Path("checkout").mkdir()
    shutil.copy(release.checkout() / "benchmark.sh", "checkout")
    waiting_agent(pro, "checkout/dqn_pro_atari.py")
    words = ["--algos", f"dqn_pro,{waiting_agent(fr, 'mine.py')}", "--c", "0.1", "--workers", "2", "--", *argv()]
    with interrupted(*words, root="checkout", once=lambda: len(files("waiting")) == 2, **games_as_typed()):
        pass
    assert len(files("checkpoint.pt")) == 2

    result = benchmark(*words)
    assert result.returncode == 0 and "2 stopped" in result.stderr and "2 finished" in result.stdout
    for name, script, flags in [("dqn_pro__c=0.1", pro, {"c": 0.1}), ("mine", fr, {"preset": "pro"})]:
        folder = Path("runs/sweep", name, "Breakout__0")
        assert " from step 60" in (folder / "log").read_text()
        assert torch.equal(weights(folder), weights(small_run(script, name, seed=0, **flags)))


def test_a_users_copy_is_judged_as_the_release_judged_it_but_only_where_it_trains():
    words = ["--algos", users_copy(), "--kappa", "0.5,1", "--games", "atari57"]
    assert len(planned(*words)) == 114
    assert_refused(plan(*words, "--kappa", "-1"), "--kappa must be")
    assert_refused(
        plan(*words, "--seeds", "0,1,2,3,4,5,6,7,8,9", "--workers", "1000", "--preset", "cleanrl"), "--workers"
    )
    assert_refused(plan(*words, "--", "--buffer-size=1000000000"), "memory")
    for mode in ("--slurm", "--status", "--dry-run"):
        assert plan(mode, *words, "--", "--buffer-size=1000000000").returncode == 0


def test_a_users_copy_cannot_be_made_longer_and_says_so():
    small_run(release.released("dqn_fr_atari"), "runs/sweep/dqn_fr/Breakout__0", seed=0, preset="pro")
    words = ["--algos", str(release.checkout() / "dqn_fr_atari.py"), "--"]
    assert_refused(plan(*words, *argv(total_timesteps=200)), "--total-timesteps 120 (not 200)")


def test_a_users_copy_that_cannot_use_its_gpu_fails():
    """It has no --device, and would train on the CPU. No machine has a GPU of this number."""
    command = plan("--dry-run", "--algos", users_copy(), "--gpus", "99", "--", *argv(cuda=None)).stdout
    result = subprocess.run(f"export CUDA_VISIBLE_DEVICES=99; {command}", shell=True, capture_output=True, text=True)
    assert result.returncode == 1 and "CUDA" in result.stderr and not Path("runs").exists()


def test_a_list_and_a_queued_job_of_the_release_still_work():
    program("bin/scontrol", "echo 'MaxArraySize = 1001'")
    program("bin/squeue", "cat queue")
    slurm = program("bin/sbatch", r"""printf '%s\n' "$@" >submitted; printf '7_0\n7_1\n' >queue; echo 7""")
    words = ["--slurm", "--algos", stand_in(), "--games", "Pong-v0", "--preset", "classic", "--seeds", "0,3,4"]
    released_benchmark(*words, "--workers", "2", **slurm)
    assert "3 queued" in benchmark(*words, **slurm).stdout
    assert_refused(benchmark(*words, "--", "--c", "2", **slurm), "queued")

    Path("spool").mkdir()
    shutil.copy(ROOT / "benchmark.sh", "spool")  # Slurm runs a lone copy
    task = Path("submitted").read_text().splitlines()[-3:]
    job = slurm | {"SLURM_ARRAY_JOB_ID": "7", "SLURM_CPUS_PER_TASK": "2", "OMP_NUM_THREADS": ""}
    for index in "010":
        assert benchmark(*task, root="spool", SLURM_ARRAY_TASK_ID=index, **job).returncode == 0
    assert [(start["seed"], start["OMP_NUM_THREADS"]) for start in starts()] == [(0, "1"), (3, "1"), (4, "2")]
    assert "3 finished" in benchmark(*words, "--status", **slurm).stdout
