"""Small runs, ways to read and compare them, and real processes that start quickly."""

import functools
import importlib
import importlib.util
import io
import json
import multiprocessing
import multiprocessing.forkserver
import os
import signal
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import strategies as st
from torch import nn

ROOT = Path(__file__).parents[2]
AGENTS = {path.stem: importlib.import_module(path.stem) for path in sorted(ROOT.glob("*_atari.py"))}
every_agent = pytest.mark.parametrize("script", AGENTS.values(), ids=AGENTS)
LEARNERS = AGENTS | {"dqn_gym": importlib.import_module("dqn_gym")}
every_learner = pytest.mark.parametrize("script", LEARNERS.values(), ids=LEARNERS)
both_presets = pytest.mark.parametrize("preset", ["pro", "cleanrl"])
episodes = st.lists(st.tuples(st.integers(1, 9), st.booleans()), min_size=1, max_size=8)  # length, terminated

# Passes through 20 updates, 3 syncs, cut-offs, a wrap of the replay and two evaluations.
SMALL = dict(
    total_timesteps=120,
    learning_starts=40,
    batch_size=4,
    buffer_size=70,
    target_network_frequency=27,
    exploration_steps=40,
    end_e=0.3,
    max_episode_steps=45,
    eval_frequency=80,
    eval_episodes=1,
    cuda=False,
)


def small_run(script, folder="run", **flags):
    return script.train(script.Args(**SMALL | flags, run_dir=Path(folder)))


def stopped_run(script, steps, folder="run", **flags):
    """The folder of a small run that SIGTERM has stopped, this many steps after its launch."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(script.Stopped):
        after_call(script.Replay, "add", steps, lambda *_: signal.raise_signal(signal.SIGTERM), patch.setattr)
        small_run(script, folder, **flags)
    return Path(folder)


def shrink_network(script, patch=setattr, stride=12):
    """Replace the layers of the script's network by a few thousand weights, with the same input and output."""

    class Tiny(script.QNetwork):
        def __init__(self, num_actions):
            with torch.random.fork_rng(devices=[]):
                super().__init__(num_actions)
            outputs = self.network[-1].out_features
            features = 4 * (1 + 72 // stride) ** 2
            self.network = nn.Sequential(
                nn.Conv2d(4, 4, 12, stride), nn.ReLU(), nn.Flatten(), nn.Linear(features, outputs)
            )

    patch(script, "QNetwork", Tiny)


def is_shrunk(script):
    return getattr(script, "QNetwork", object).__name__ == "Tiny"


def changed_copy(script, changes, name="mine"):
    """A user's copy of the script, in which each text of `changes` has been replaced, as a module."""
    code = Path(script.__file__).read_text()
    for old, new in changes.items():
        assert code.count(old) == 1, old
        code = code.replace(old, new)
    path = Path(f"{name}.py").absolute()
    path.write_text(code)
    mine = importlib.util.module_from_spec(importlib.util.spec_from_file_location(name, path))
    exec(compile(code, path, "exec"), vars(mine))
    if is_shrunk(script):
        shrink_network(mine)
    return mine


def argv(**flags):
    """The command line of a small run."""
    words = []
    for name, value in (SMALL | flags).items():
        name = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{name}" if value else f"--no-{name}")
        elif value is not None:
            words.append(f"--{name}={value}")
    return words


def rows(folder):
    return [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]


def logged(folder, name):
    return [(row["global_step"], row[name]) for row in rows(folder) if name in row]


def weights(folder):
    return torch.cat([w.flatten() for w in torch.load(Path(folder, "model.pt"), weights_only=True).values()])


def assert_same_run(folder, other):
    assert torch.equal(weights(folder), weights(other))
    assert [row | {"charts/SPS": 0} for row in rows(folder)] == [row | {"charts/SPS": 0} for row in rows(other)]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"}


def frame(value):
    return np.full((84, 84, 4), value, np.uint8)


class Scripted:
    """Stands in for the emulator. A subclass gives num_actions and step."""

    facts, finished = {}, []
    advance = AGENTS["dqn_atari"].Atari.advance
    state_dict = statistics = close = dict

    def __init__(self, args, rng):
        self.rng = rng
        self.next_episode()

    def next_episode(self):
        self.obs = frame(0)


def new_replay(script, kind="Replay", obs=None, **flags):
    env = SimpleNamespace(obs=frame(0) if obs is None else obs)
    return getattr(script, kind)(script.Args(**flags), np.random.default_rng(0), env, torch.device("cpu"))


def after_call(owner, name, number, action, patch=setattr):
    """Have action(*arguments) run when owner.name returns for the number-th time (every time, for None)."""
    original, calls = getattr(owner, name), []

    def wrapper(*arguments, **keywords):
        result = original(*arguments, **keywords)
        calls.append(None)
        if number in (None, len(calls)):
            action(*arguments)
        return result

    patch(owner, name, wrapper)


@functools.cache
def forks():
    """Starts processes from a server that has imported torch and our scripts once for all of them."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo", "support.agents", *(path.stem for path in ROOT.glob("*.py"))])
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


def assert_truetype(folder):
    pdfs = [path.read_bytes() for path in Path(folder).glob("*.pdf")]
    assert pdfs and all(b"/FontFile2" in pdf and b"/Type3" not in pdf for pdf in pdfs)


def closed_pipe():
    read, write = os.pipe()
    os.close(read)
    return open(write, "w")


def help_in(encoding, script):
    screen = io.TextIOWrapper(io.BytesIO(), encoding)
    with redirect_stdout(screen), pytest.raises(SystemExit, match="0"):
        script.main(["--help"])
    return screen.buffer.getvalue().decode(encoding)


def assert_refused(result, *words, status=2):
    """One line that holds these words, and so no traceback."""
    assert result.status == status, result.err
    (line,) = result.err.strip().splitlines()
    assert line.startswith("error: ")
    assert [word for word in words if word not in line] == [], line


def wandb_runs():
    """What the W&B client wrote offline under the current folder, oldest first."""
    from wandb.proto.wandb_internal_pb2 import Record

    def values(items):
        return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}

    runs = []
    for path in sorted(Path("wandb").glob("offline-run-*/*.wandb"), key=os.path.getmtime):
        records = [Record.FromString(data) for data in log_records(path.read_bytes())]
        (run,) = (record.run for record in records if record.HasField("run"))
        history = [values(record.history.item) for record in records if record.HasField("history")]
        runs.append(
            SimpleNamespace(
                id=run.run_id,
                group=run.run_group,
                preempted=any(record.HasField("preempting") for record in records),
                config=values(run.config.update),
                history=[{key: value for key, value in row.items() if key[0] != "_"} for row in history],
                step_metrics=[(record.metric.glob_name, record.metric.step_metric) for record in records],
                summary={k: v for record in records for k, v in values(record.summary.update).items()},
            )
        )
    return runs


def log_records(data):
    """A .wandb file is a LevelDB log: blocks of 32 KiB, holding chunks with a checksum, a length and a kind."""
    at, record = 7, b""
    while at + 7 <= len(data):
        if (left := -at % 32768) and left < 7:
            at += left
            continue
        length, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        record, at = record + data[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):  # a whole record, or the last part of one
            yield record
            record = b""
