"""Commands in real processes that start quickly, the signals that stop them, and what they print."""

import functools
import importlib
import importlib.util
import multiprocessing
import multiprocessing.forkserver
import os
import signal
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from support.agents import AGENTS, ROOT, after_call, is_shrunk, shrink_network
from support.runs import argv


@functools.cache
def forks():
    """Starts processes from a server that has imported torch and our scripts once for all of them."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo", "support.processes", "four_rooms_fr", "two_state_mdp"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", f"{ROOT}:{ROOT / 'tests'}")  # the server does not get sys.path
        multiprocessing.forkserver.ensure_running()
    return context


def _main(name, shrunk, words, prepare, folder, logs):
    os.chdir(folder)
    for descriptor in (1, 2):
        os.dup2(os.open(f"{logs}/{descriptor}", os.O_WRONLY | os.O_CREAT), descriptor)
    script = importlib.import_module(name)
    if shrunk:
        shrink_network(script)
    if prepare:
        prepare(script)
    script.main(words)
    sys.stdout.flush()


def command(script, words, prepare=None):
    """Run script.main(words) in a process of its own, after prepare(script)."""
    with tempfile.TemporaryDirectory() as logs:
        arguments = script.__name__, is_shrunk(script), list(words), prepare, os.getcwd(), logs
        process = forks().Process(target=_main, args=arguments)
        process.start()
        process.join()
        out, err = (Path(logs, name).read_text(errors="replace") for name in "12")
    return SimpleNamespace(status=process.exitcode, out=out, err=err)


def send(signum, moment, script):
    """Have the process signal itself at a moment of a small run: a step, or the name of one."""

    def kill(*_):
        os.kill(os.getpid(), signum)

    def half_written(_, file):
        file.flush()
        if signum == signal.SIGKILL:
            file.truncate(file.tell() // 2)
        kill()

    def some_steps_on(*_):
        after_call(script, "epsilon_greedy", 9, kill)

    if moment == "mid-write":  # of the second checkpoint
        after_call(torch, "save", 2, half_written)
    elif moment in ("mid-evaluation", "last evaluation"):
        after_call(script.Replay, "add", 80 if moment == "mid-evaluation" else 120, some_steps_on)
    else:
        after_call(script.Replay, "add", moment, kill)


def stop(moment, signum=signal.SIGTERM, script=AGENTS["dqn_pro_atari"], **flags):
    return command(script, argv(run_dir="run", **flags), functools.partial(send, signum, moment))


def go_on(script=AGENTS["dqn_pro_atari"], **flags):
    return command(script, argv(**{"run_dir": "run"} | flags))


def in_process(script, words, capsys):
    """As command, for commands that need no process of their own."""
    status = 0
    try:
        script.main(words.split())
    except SystemExit as stop:
        status = stop.code
    out, err = capsys.readouterr()
    return SimpleNamespace(status=status, out=out, err=err)


def assert_refused(result, *words, status=2):
    """One line that holds these words, and so no traceback."""
    assert result.status == status, result.err
    (line,) = result.err.strip().splitlines()
    assert line.startswith("error: ")
    assert [word for word in words if word not in line] == [], line
