"""Ways to call benchmark.sh, and scripts for it to sweep."""

import contextlib
import io
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import sweep

from support.agents import ROOT

HOSTILE = "a b;$(touch pwned)'\"`touch pwned`%j*"
ENVIRONMENT = os.environ | {"PYTHON": sys.executable}
ENVIRONMENT.pop("CUDA_VISIBLE_DEVICES", None)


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


def plan(*words):
    """benchmark.sh up to where it would start runs, with tools/sweep.py in this process, which has torch already."""
    with tempfile.TemporaryDirectory() as folder:
        program(f"{folder}/python", r"""printf '%s\0' "$@" >&2; exit 1""")
        result = benchmark(*words, PYTHON=f"{folder}/python")
        if "\0" not in result.stderr:  # the shell refused them itself
            return result
        argv = [*result.stderr.split("\0")[1:-1], f"--python={sys.executable}", f"--record={folder}/record"]
        with (
            open(f"{folder}/out", "w") as out,
            open(f"{folder}/err", "w") as err,
            mock.patch.multiple(sys, stdin=io.StringIO(), stdout=out, stderr=err, path=list(sys.path)),
        ):
            status = sweep.main(argv)
        return subprocess.CompletedProcess(words, status, Path(out.name).read_text(), Path(err.name).read_text())


def planned(*words):
    """The script and the flags of each command of a dry run."""
    before = set(Path().rglob("*"))
    result = plan("--dry-run", *words)
    assert result.returncode == 0 and set(Path().rglob("*")) == before, result.stderr
    lines = result.stdout.splitlines()
    assert len(set(lines)) == len(lines)
    return [(Path(script).stem, flags) for _, script, *flags in map(shlex.split, lines)]


def value(flags, name):
    return flags[flags.index(name) + 1] if name in flags else None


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


def waiting_agent(script, name="my agent.py"):
    """A copy of an agent that stops at step 60 until a signal comes, so that a test need not race it."""
    wait = """
            if global_step == 60:
                import select
                woken, wake = os.pipe2(os.O_NONBLOCK)
                signal.set_wakeup_fd(wake)
                Path(args.run_dir, "waiting").touch()
                select.select([woken], [], [])
            run.log()"""
    code = Path(script.__file__).read_text()
    assert code.count("\n            run.log()") == 1
    Path(name).write_text(code.replace("\n            run.log()", wait))
    return str(name)


def stand_in(name="stand_in.py"):
    return str(shutil.copy(ROOT / "tests/stand_in_agent.py", name))


def hold(out="runs/sweep"):
    """Keeps the sweep's stand-ins waiting until the file that this returns is removed."""
    Path(out).mkdir(parents=True, exist_ok=True)
    Path(out, "hold").touch()
    return Path(out, "hold")


def starts(out="runs/sweep"):
    """The flags and the environment of each start of a stand-in."""
    return [json.loads(line) for path in sorted(Path(out).glob("*/*/starts")) for line in path.read_text().splitlines()]


def copy_launcher(folder):
    """Today's launcher, in a checkout that has none of our agents."""
    Path(folder, "tools").mkdir(parents=True, exist_ok=True)
    for name in ("benchmark.sh", "tools/sweep.py"):
        shutil.copy(ROOT / name, Path(folder, name))
    return Path(folder)


def games_as_typed():
    """An interpreter for the release's launcher. It answers the launcher's one question without importing torch."""
    program("bin/python", f"""[ "$1" = - ] && {{ echo "$3" | tr , ' '; exit; }}; exec '{sys.executable}' "$@" """)
    return {"PYTHON": str(Path("bin/python").absolute())}
