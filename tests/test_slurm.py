"""benchmark.sh on a real one-node Slurm. `make test-slurm` runs these in a network namespace of their own."""

import os
import secrets
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from helpers import argv, assert_same_run, small_run
from test_benchmark import ENVIRONMENT, HOSTILE, benchmark, starts, stub_agent, wait_until, waiting_agent

import dqn_pro_atari as pro

pytestmark = pytest.mark.slurm

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
MaxArraySize=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=normal Nodes=ALL Default=YES PriorityTier=1
PartitionName=grace Nodes=ALL PriorityTier=1 GraceTime=60
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""


def slurm(*words):
    return subprocess.run(words, capture_output=True, text=True, env=ENVIRONMENT).stdout


def queue_is_empty():
    return not slurm("squeue", "--noheader")


@pytest.fixture(scope="module", autouse=True)
def cluster():
    assert [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] == [], "use `make test-slurm`"
    subprocess.run("ip link set lo up && ip address add 127.0.0.2/8 dev lo", shell=True, check=True)
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        Path(folder, "key").write_bytes(secrets.token_bytes(128))
        Path(folder, "slurm.conf").write_text(CONFIG.format(folder=folder, host=socket.gethostname().split(".")[0]))
        Path(folder, "spool").mkdir()
        ENVIRONMENT["SLURM_CONF"] = f"{folder}/slurm.conf"
        munge = "munged --foreground --force --key-file=key --seed-file=seed --pid-file=munge.pid".split()
        daemons = [subprocess.Popen([*munge, f"--socket={folder}/munge.socket"], cwd=folder)]
        try:
            wait_until(Path(folder, "munge.socket").exists, 10)
            daemons += [subprocess.Popen([name, "-D"], cwd=folder, env=ENVIRONMENT) for name in ("slurmctld", "slurmd")]
            wait_until(lambda: "idle" in slurm("sinfo"), 60)
            yield
            slurm("scancel", "--me")
            wait_until(queue_is_empty)
        finally:
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()


@pytest.mark.parametrize(
    "option", ["--time=2", "--partition=normal", "--partition=grace"], ids=["time limit", "pre-empted", "with grace"]
)
def test_a_requeued_run_ends_as_the_unbroken_one(option):
    words = ["--slurm", "--sbatch", option, "--algos", waiting_agent(), "--seeds", "1,2", "--workers", "2"]
    result = benchmark(*words, "--out", HOSTILE, "--", *argv(exp_name=HOSTILE))
    assert result.returncode == 0, result.stderr
    folders = [Path(HOSTILE, "my agent", f"Breakout__{seed}") for seed in (1, 2)]
    wait_until(lambda: all((folder / "waiting").exists() for folder in folders))
    if "partition" in option:
        assert "Submitted" in slurm("sbatch", "--partition=urgent", "--cpus-per-task=2", "--wrap=true")
    wait_until(queue_is_empty, 400)
    for seed, folder in enumerate(folders, 1):
        assert "going on from step 60" in (folder / "log").read_text()
        assert_same_run(folder, small_run(pro, f"alone{seed}", seed=seed))
    assert not list(Path().rglob("pwned"))


def test_a_large_sweep_goes_in_parts_and_queued_runs_are_not_submitted_twice():
    words = ["--slurm", "--sbatch", "--hold", "--algos", stub_agent(), "--seeds", "0,1,2,3,4", "--workers", "2"]
    jobs = [line.split()[2].rstrip(":") for line in benchmark(*words).stdout.splitlines()]
    assert len(jobs) == 2 and len(slurm("squeue", "--noheader", "--array").splitlines()) == 3
    assert "5 queued" in benchmark(*words).stdout
    slurm("scontrol", "release", ",".join(jobs))
    wait_until(queue_is_empty)
    assert [start["--seed"] for start in starts("runs/sweep")] == list("01234")
    assert "3 finished, 1 diverged, 0 running, 0 queued, 0 stopped, 1 failed" in benchmark(*words, "--status").stdout


def test_a_cancelled_run_has_a_checkpoint_and_stays_cancelled():
    words = ["--slurm", "--algos", waiting_agent(), "--", *argv()]
    benchmark(*words)
    wait_until(lambda: list(Path().rglob("waiting")))
    slurm("scancel", "--me")
    wait_until(queue_is_empty)
    assert list(Path().rglob("checkpoint.pt")) and "1 stopped" in benchmark("--status", *words).stdout
