"""Ways to call benchmark.sh, and scripts for it to sweep."""

import contextlib
import importlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from dqnpro.__main__ import main
from dqnpro.scripts.kept import ROOT

HOSTILE = "a b;$(touch pwned)'\"`touch pwned`%j*"
ENVIRONMENT = os.environ | {"PYTHON": sys.executable}
ENVIRONMENT.pop("CUDA_VISIBLE_DEVICES", None)
# A run of dqn_gym.py that passes through updates and syncs.
SMALL = "--total-timesteps 120 --learning-starts 40 --batch-size 4 --buffer-size 70 --exploration-steps 40".split()
SMALL += "--target-network-frequency 27 --eval-episodes 1 --no-cuda".split()


def benchmark(*words, root=ROOT, **environment):
    command = [Path(root, "benchmark.sh").absolute(), *words]
    return subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT | environment)


def program(path, shell_code):
    """Writes a small command, and returns an environment in which it is found first."""
    path = Path(path).absolute()
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{shell_code}\n")
    path.chmod(0o755)
    return {"PATH": f"{path.parent}:{os.environ['PATH']}"}


@contextlib.contextmanager
def captured(descriptor, redirect):
    with tempfile.TemporaryFile("a+", buffering=1, errors="surrogateescape") as file, redirect(file):
        original = os.dup(descriptor)
        os.dup2(file.fileno(), descriptor)
        try:
            yield lambda: (file.seek(0), file.read())[1]
        finally:
            os.dup2(original, descriptor)
            os.close(original)


def in_process(*words, command="sweep", **environment):
    """As `benchmark`, but in this process, which imports torch and each agent only once."""
    with (
        pytest.MonkeyPatch.context() as patch,
        captured(1, contextlib.redirect_stdout) as out,
        captured(2, contextlib.redirect_stderr) as err,
    ):
        patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        for name, text in environment.items():
            patch.setenv(name, text)
        try:
            status = main([command, *map(str, words)])
        except SystemExit as stop:
            status = stop.code
        return subprocess.CompletedProcess(words, status, out(), err())


def without_threads(line):
    return shlex.split(re.sub(r"^env OMP_NUM_THREADS=\d+ ", "", line))


def planned(*words):
    """The script and the flags of each command of a dry run."""
    before = set(Path().rglob("*"))
    result = in_process("--dry-run", *words)
    assert result.returncode == 0 and set(Path().rglob("*")) == before, result.stderr
    lines = result.stdout.splitlines()
    assert len(set(lines)) == len(lines)
    return [(Path(script).stem, flags) for _, script, *flags in map(without_threads, lines)]


def value(flags, name):
    return flags[flags.index(name) + 1] if name in flags else None


def planned_folders(*words):
    return [os.path.relpath(value(flags, "--run-dir"), "runs/sweep") for _, flags in planned(*words)]


def planned_args(*words):
    """The short name of the agent, and its checked `Args`, for each command of a dry run."""
    runs = [(name.removesuffix("_atari"), importlib.import_module(name), flags) for name, flags in planned(*words)]
    return [(name, agent.checked(agent.parse_args(flags))) for name, agent, flags in runs]


def assert_refused(result, *words):
    (line,) = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (2, "") and line.startswith("error: ")
    assert [word for word in words if word not in line] == [], line


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextlib.contextmanager
def interrupted(*words, once, root=ROOT, signum=signal.SIGINT, **environment):
    """Launches a sweep, waits until `once` holds, and at the end of the block stops it as Ctrl-C does."""
    command = [Path(root, "benchmark.sh").absolute(), *words]
    with subprocess.Popen(command, env=ENVIRONMENT | environment, start_new_session=True) as launch:
        try:
            wait_until(lambda: once() or launch.poll() is not None)
            yield
        finally:
            os.killpg(launch.pid, signum)
    assert launch.returncode == 128 + signum


def files(pattern):
    return sorted(Path().rglob(pattern))


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def waiting_game():
    shutil.copy(ROOT / "tests/support/waiting_env.py", ".")
    return "waiting_env:Waiting-v0"


def train_small(folder, flags=""):
    """A small run of dqn_gym.py, with no launcher."""
    agent = importlib.import_module("dqn_gym")
    agent.train(agent.parse_args([*SMALL, *flags.split(), "--run-dir", str(folder)]))
    return Path(folder)


def weights(folder):
    import torch

    return {name: w.tolist() for name, w in torch.load(Path(folder, "model.pt")).items()}


def stand_in(name="stand_in.py"):
    return str(shutil.copy(ROOT / "tests/support/stand_in_agent.py", name))


def with_lines(lines, name="mine.py"):
    """A stand-in that begins with these lines."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(f"{lines}\n{(ROOT / 'tests/support/stand_in_agent.py').read_text()}")
    return name


def edit(path, old="EDITION = 1", new="EDITION = 2"):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new, 1))


def resume(*words, **environment):
    return in_process(*words, command="resume", **environment)


def hold(out="runs/sweep"):
    """Keeps the sweep's stand-ins waiting until the file that this returns is removed."""
    Path(out).mkdir(parents=True, exist_ok=True)
    Path(out, "hold").touch()
    return Path(out, "hold")


def starts(out="runs/sweep"):
    """The flags and the environment of each start of a stand-in."""
    return [json.loads(line) for path in sorted(Path(out).rglob("starts")) for line in path.read_text().splitlines()]


def started(count):
    return lambda: len(starts()) >= count


def run_task(index, **environment):
    """Runs a task of the array that `pretend_slurm` was last given."""
    task = {"SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": str(index)}
    return subprocess.run(["sh", "submitted"], env=ENVIRONMENT | task | environment).returncode


def pretend_slurm(cluster=""):
    """An environment whose sbatch writes the files `options` and `submitted`, and queues two tasks."""
    answer = f"7;{cluster}" if cluster else "7"
    program("bin/sbatch", f"echo $* >options; cat >submitted; echo 7_0 7_1 >queue{cluster}; echo '{answer}'")
    program("bin/scontrol", "echo $* >>requeued")
    asked = "for word; do case $word in --clusters=*) name=${word#*=};; esac; done"
    shown = '[ -z "$SQUEUE_STATES$SQUEUE_PARTITION" ] && [ "$2" = --all ]'
    return program("bin/squeue", f'{asked}; touch "queue$name"; {shown} && cat "queue$name"; true')
