"""benchmark.sh on a real one-node Slurm. `make test-slurm` runs these in a network namespace of their own."""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.launcher import (
    ENVIRONMENT,
    HOSTILE,
    SMALL,
    assert_refused,
    benchmark,
    edit,
    files,
    hold,
    resume,
    stand_in,
    starts,
    train_small,
    wait_until,
    waiting_game,
    weights,
    with_lines,
)

pytestmark = pytest.mark.slurm

CONFIGS = {
    "slurm.conf": """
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
MaxArraySize=4
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass={folder}/munge.socket
AccountingStorageEnforce=limits
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 Gres=gpu:2
PartitionName=normal Nodes=ALL Default=YES PriorityTier=1
PartitionName=grace Nodes=ALL PriorityTier=1 GraceTime=60
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
""",
    "gres.conf": "Name=gpu File=/dev/null,/dev/zero\n",  # Slurm hands out any device as a GPU
    # A cap on submitted jobs is a limit of Slurm's accounting, which keeps it in a database.
    "slurmdbd.conf": """
DbdHost=localhost
DbdAddr=127.0.0.1
AuthInfo=socket={folder}/munge.socket
PidFile={folder}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
""",
}


def slurm(command):
    return subprocess.run(command.split(), capture_output=True, text=True, env=ENVIRONMENT).stdout


def tasks():
    return slurm("squeue --noheader --array --format=%i").split()


def release_and_wait():
    slurm(f"scontrol release {','.join(tasks())}")
    wait_until(lambda: not tasks())


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def daemon(command, folder, ready):
    with subprocess.Popen(command.split(), cwd=folder, env=ENVIRONMENT) as process:
        try:
            wait_until(ready, 60)
            yield
        finally:
            process.terminate()


@pytest.fixture(scope="module", autouse=True)
def cluster():
    assert [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] == [], "use `make test-slurm`"
    subprocess.run("ip link set lo up && ip address add 127.0.0.2/8 dev lo", shell=True, check=True)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        os.chmod(folder, 0o755)
        Path(folder, "key").write_bytes(secrets.token_bytes(128))
        for name, text in CONFIGS.items():
            Path(folder, name).write_text(text.format(folder=folder, host=socket.gethostname().split(".")[0]))
            Path(folder, name).chmod(0o600)
        Path(folder, "spool").mkdir()
        ENVIRONMENT["SLURM_CONF"] = f"{folder}/slurm.conf"
        database = f"--no-defaults --datadir={folder}/database"
        subprocess.run(f"mariadb-install-db {database} --force".split(), check=True)
        munge = "munged --foreground --force --key-file=key --seed-file=seed --pid-file=munge.pid"
        mariadb = f"mariadbd {database} --user=root --skip-grant-tables --bind-address=127.0.0.1"
        for command, ready in [
            (f"{munge} --socket={folder}/munge.socket", Path(folder, "munge.socket").exists),
            (f"{mariadb} --socket={folder}/database.socket", lambda: listens(3306)),
            ("slurmdbd -D", lambda: listens(6819)),
            ("slurmctld -D", lambda: "UP" in slurm("scontrol ping")),
            ("slurmd -D", lambda: "idle" in slurm("sinfo")),
        ]:
            stack.enter_context(daemon(command, folder, ready))
        yield


@pytest.fixture(autouse=True)
def queue_left_empty():
    yield
    slurm("scancel --me")
    wait_until(lambda: not tasks())


@pytest.fixture
def cap_of_three_jobs():
    assert "Modified" in slurm("sacctmgr --immediate modify user root set MaxSubmitJobs=3")
    wait_until(lambda: "MaxSubmitJobs=3" in slurm("scontrol show assoc_mgr flags=assoc"))
    yield
    slurm("sacctmgr --immediate modify user root set MaxSubmitJobs=-1")
    wait_until(lambda: "MaxSubmitJobs=3" not in slurm("scontrol show assoc_mgr flags=assoc"))


@pytest.mark.parametrize(
    "option", ["--time=2", "--partition=normal", "--partition=grace"], ids=["time limit", "pre-empted", "with grace"]
)
def test_a_requeued_run_ends_as_the_unbroken_one(option):
    game = waiting_game()
    words = ["--slurm", "--sbatch", option, "--algos", "dqn_gym", "--games", game, "--seeds", "1,2", "--workers", "2"]
    result = benchmark(*words, "--out", HOSTILE, "--", *SMALL, "--exp-name", HOSTILE)
    assert result.returncode == 0, result.stderr
    wait_until(lambda: len(files("waiting")) == 2)
    if "partition" in option:
        assert "Submitted" in slurm("sbatch --partition=urgent --cpus-per-task=2 --wrap=true")
    wait_until(lambda: not tasks(), 400)
    for seed in (1, 2):
        folder = Path(HOSTILE, "dqn_gym", f"{game}__{seed}")
        assert "from step 60" in (folder / "log").read_text()
        assert weights(folder) == weights(train_small(f"alone{seed}", f"--env-id {game} --seed {seed}"))
    assert not files("pwned")


def test_a_large_sweep_goes_in_parts_and_queued_runs_are_not_submitted_twice():
    words = ["--slurm", "--sbatch", "--hold", "--algos", stand_in(), "--seeds", "0,1,2,3,4,5,6,7,8", "--workers", "2"]
    assert len(benchmark(*words).stdout.splitlines()) == 3 and len(tasks()) == 5
    assert "9 queued" in benchmark(*words).stdout
    assert_refused(benchmark(*words, "--", "--c", "2"), "queued", "--c 1.0 (not 2.0)")
    release_and_wait()
    assert [start["seed"] for start in starts()] == list(range(9))
    assert {start["device"] for start in starts()} == {""}
    assert "7 finished, 1 diverged, 0 running, 0 queued, 0 stopped, 1 failed" in benchmark(*words, "--status").stdout


def test_what_fits_under_a_cap_is_submitted_and_the_same_command_submits_more_later(cap_of_three_jobs):
    words = ["--slurm", "--sbatch", "--hold", "--algos", stand_in(), "--seeds", "3,4,5,6,7"]
    for _ in range(2):
        result = benchmark(*words)
        assert result.returncode == 1 and "MaxSubmitJob" in result.stderr and "the last 2 runs" in result.stderr
        assert len(tasks()) == 3 and "3 queued" in benchmark(*words, "--status").stdout
    release_and_wait()
    assert benchmark(*words).returncode == 0
    release_and_wait()
    assert [start["seed"] for start in starts()] == [3, 4, 5, 6, 7]


def test_a_refused_submission_leaves_a_failure_listed():
    words = ["--algos", stand_in(), "--seeds", "1"]
    benchmark(*words)
    result = benchmark(*words, "--slurm", "--sbatch", "--partition=none")
    assert result.returncode == 1 and "invalid partition" in result.stderr
    assert "1 failed" in benchmark(*words, "--status").stdout and not files("*.runs*")


def test_a_task_spreads_its_runs_over_its_gpus_and_they_must_use_them():
    held = hold()
    benchmark("--slurm", "--sbatch", "--gres=gpu:2", "--algos", stand_in(), "--seeds", "0,3", "--workers", "2")
    wait_until(lambda: len(starts()) == 2)
    held.unlink()
    assert {(start["CUDA_VISIBLE_DEVICES"], start["device"]) for start in starts()} == {("0", "cuda"), ("1", "cuda")}


def test_a_cancelled_run_has_a_checkpoint_and_stays_cancelled():
    words = ["--slurm", "--algos", "dqn_gym", "--games", waiting_game(), "--", *SMALL]
    benchmark(*words)
    wait_until(lambda: files("waiting"))
    slurm("scancel --me")
    wait_until(lambda: not tasks())
    assert files("checkpoint.pt") and "1 stopped" in benchmark("--status", *words).stdout


def test_a_sweep_is_made_longer():
    folder = train_small("runs/sweep/dqn_gym/CartPole-v1__0", "--seed 0 --total-timesteps 70 --keep-checkpoint")
    words = ["--slurm", "--sbatch", "--hold", "--algos", "dqn_gym", "--", *SMALL]
    assert benchmark(*words).returncode == 0
    assert "0 finished, 0 diverged, 0 running, 1 queued" in benchmark(*words).stdout
    release_and_wait()
    assert weights(folder) == weights(train_small("alone", "--seed 0"))


def test_the_same_command_submits_a_searchs_test_runs_once_its_trials_have_ended():
    words = ["--slurm", "--sbatch", "--hold", "--algos", stand_in(), "--search", "c=0.01:100", "--trials", "3"]
    words += ["--tune-seeds", "100", "--seeds", "0,3", "--workers", "2"]
    assert benchmark(*words).stdout.endswith(": 3 runs\n")
    assert "0 of 3 trials have ended" in benchmark(*words).stdout and len(tasks()) == 2
    release_and_wait()
    assert benchmark(*words).stdout.endswith(": 2 runs\n")
    release_and_wait()
    best = min((start["c"] for start in starts("runs/sweep/trials")), key=lambda c: max(c, 1 / c))
    assert [(start["c"], start["seed"]) for start in starts("runs/sweep/tuned")] == [(best, 0), (best, 3)]
    (method,) = json.loads(Path("runs/sweep/search.json").read_text())["methods"]
    assert method["test_folder"] == f"tuned/stand_in__c={best:g}"
    assert "5 runs, 5 finished" in benchmark(*words).stdout and not tasks()


def test_runs_that_went_to_a_named_cluster_are_found_there():
    words = ["--slurm", "--sbatch", "--hold", "--sbatch", "--clusters=test", "--algos", stand_in(), "--seeds", "0,3"]
    assert benchmark(*words).returncode == 0
    assert files("*.job")[0].read_text().split()[-1] == "test"
    assert "2 queued" in benchmark(*words).stdout and len(tasks()) == 2


def test_an_edit_does_not_reach_a_queued_task():
    words = ["--slurm", "--sbatch", "--hold", "--algos", stand_in(), "--seeds", "0,1"]
    assert benchmark(*words).returncode == 0
    edit("stand_in.py")
    assert_refused(benchmark(*words, "--seeds", "3"), "stand_in.py has been edited")
    release_and_wait()
    result = resume("runs/sweep", "--slurm", SLURM_CONF=ENVIRONMENT["SLURM_CONF"])  # seed 1 has failed
    assert result.stdout.endswith(": 1 runs\n")
    wait_until(lambda: not tasks())
    assert [(start["seed"], start["edition"]) for start in starts()] == [(0, 1), (1, 1), (1, 1)]


def test_an_edit_of_a_module_does_not_reach_a_queued_task():
    Path("helper.py").write_text("VALUE = 'kept'")
    words = [
        "--slurm",
        "--sbatch",
        "--hold",
        "--algos",
        with_lines("import os, helper; os.environ['SAW'] = helper.VALUE"),
    ]
    assert benchmark(*words).returncode == 0
    edit("helper.py", "kept", "edited")
    assert_refused(benchmark(*words, "--seeds", "3"), "or a module that it imports, has been edited")
    release_and_wait()
    assert [start["SAW"] for start in starts()] == ["kept"]


def test_no_more_tasks_run_at_once_than_the_cap_even_over_several_arrays():
    held = hold()
    assert (
        len(benchmark("--slurm", "--max-tasks", "1", "--algos", stand_in(), "--seeds", "3-7").stdout.splitlines()) > 1
    )
    wait_until(lambda: starts() and {"JobArrayTaskLimit", "Dependency"} <= set(slurm("squeue --format=%r").split()))
    assert len(starts()) == 1
    held.unlink()
    wait_until(lambda: not tasks())
    assert [start["seed"] for start in starts()] == [3, 4, 5, 6, 7]


@pytest.mark.parametrize("hiding", [{"SQUEUE_PARTITION": "urgent"}, {"SQUEUE_STATES": "RUNNING"}])
def test_the_users_defaults_for_squeue_hide_no_task(hiding):
    words = ["--slurm", "--sbatch", "--hold", "--algos", stand_in()]
    benchmark(*words, **hiding)
    assert "1 queued" in benchmark(*words, **hiding).stdout and len(tasks()) == 1


def test_a_task_may_ask_for_cpus_by_gpu():
    sbatch = ["--sbatch", "--gres=gpu:1", "--sbatch", "--cpus-per-gpu=2"]
    assert benchmark("--slurm", *sbatch, "--algos", stand_in()).returncode == 0
    wait_until(lambda: not tasks())
    assert [start["SLURM_CPUS_ON_NODE"] for start in starts()] == ["2"]
