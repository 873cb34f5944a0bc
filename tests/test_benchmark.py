"""benchmark.sh on one machine."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
from helpers import AGENTS, ROOT, argv, assert_same_run, contents, small_run, wandb_runs

import dqn_pro_atari as pro
from plot_results import ATARI57, identify

HOSTILE = "a b;$(touch pwned)'\"`touch pwned`%j*"
ENVIRONMENT = os.environ | {"PYTHON": sys.executable}


def benchmark(*words, **environment):
    return subprocess.run(
        [ROOT / "benchmark.sh", *words], capture_output=True, text=True, env=ENVIRONMENT | environment
    )


def planned(*words):
    """The script and the flags of each command of a dry run."""
    result = benchmark("--dry-run", *words)
    assert result.returncode == 0 and not Path("runs").exists(), result.stderr
    lines = result.stdout.splitlines()
    assert len(set(lines)) == len(lines)
    return [(Path(script).stem, flags) for _, script, *flags in map(shlex.split, lines)]


def value(flags, name):
    return flags[flags.index(name) + 1] if name in flags else None


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def waiting_agent():
    """A user's copy of DQNPro that waits at step 60 for a signal, so that a test need not race it."""
    wait = "while global_step == 60 and not run.signum:\n (run.folder / 'waiting').touch()\n time.sleep(0.1)\nrun.log()"
    Path("my agent.py").write_text(
        Path(pro.__file__).read_text().replace("run.log()", wait.replace("\n", "\n" + 12 * " "))
    )
    return "my agent.py"


def stub_agent():
    """Notes how it was started, and then fails (seed 1), diverges (seed 2) or finishes."""
    Path("stub.py").write_text(
        "import json, os, sys, time\n"
        "flags = dict(zip(sys.argv[1::2], sys.argv[2::2]))\n"
        "os.chdir(flags['--run-dir'])\n"
        "open('starts', 'a').write(json.dumps(flags | dict(os.environ)) + '\\n')\n"
        "time.sleep(0.5)\n"
        "open({'1': 'nothing', '2': 'diverged'}.get(flags['--seed'], 'model.pt'), 'w')\n"
        "sys.exit(flags['--seed'] in ('1', '2'))\n"
    )
    return "stub.py"


def starts(out):
    return [json.loads(line) for path in sorted(Path(out).glob("*/*/starts")) for line in path.read_text().splitlines()]


@pytest.mark.parametrize(
    ("sweep", "size", "games", "methods"),
    [
        ("pro-suite", 912, 57, {"DQN": 1, "DQNPro": 1, "DDQN": 1, "DDQNPro": 1}),
        ("pro-c", 96, 4, {"DQNPro": 5, "DQN": 1}),
        ("pro-target", 128, 4, {"DQNPro": 1, "DQN": 4, "Polyak": 3}),
        ("pro-function-space", 48, 4, {"DQN": 1, "DQNPro": 1, "DQN + output penalty": 1}),
        ("pro-per", 32, 4, {"PER": 1, "DQNPro": 1}),
        ("fr-suite", 1596, 57, {"DQN": 2, "FR": 2}),
        ("fr-sensitivity", 3060, 6, {"DQL": 6, "DQN": 24, "FR": 72}),
    ],
)
def test_a_named_sweep_is_the_papers(sweep, size, games, methods):
    runs = planned(sweep)
    assert len(runs) == size
    assert len({value(flags, "--env-id") for _, flags in runs} & ATARI57.keys()) == games
    assert {value(flags, "--preset") for _, flags in runs} == {"pro" if sweep.startswith("pro") else "cleanrl"}
    first = [(name, flags) for name, flags in runs if flags[-6:-2] == runs[0][1][-6:-2]]  # of one game and seed
    configs = [
        AGENTS[name].flags_as_json(AGENTS[name].parse_args(flags)) | {"algorithm": name} for name, flags in first
    ]
    assert Counter(identify(config)[0] for config in configs) == methods


def test_axes_cross_only_the_agents_that_have_them_and_a_value_runs_once():
    runs = planned(
        *["--algos", "dqn, dqn_pro,dqn_fr,dqn", "--games", "pong, ALE/Pong-v5,Qbert", "--seeds", "0,1, 1"],
        *["--c", "0.1,.10,inf", "--kappa=0.5,1,2", "--period", "1000,8000", "--grid", "loss=mse,huber"],
        *["--", "--exp-name", HOSTILE],
    )
    assert Counter(name for name, _ in runs) == {"dqn_atari": 16, "dqn_pro_atari": 32, "dqn_fr_atari": 48}
    assert {(value(flags, "--preset"), value(flags, "--exp-name")) for _, flags in runs} == {("pro", HOSTILE)}


def test_options_narrow_and_override_a_named_sweep():
    runs = planned("pro-target", "--algos", "dqn", "--games", "Pong", "--seeds", "5", "--period", "7")
    found = [(value(flags, "--target-network-frequency"), value(flags, "--tau")) for _, flags in runs]
    assert found == [("7", None), ("4", "0.05"), ("4", "0.005"), ("4", "0.0005")]  # Polyak keeps its period


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("fr-suit", "fr-suite"),
        ("--algos ppo", "--algos"),
        ("--seeds 1,x", "--seeds"),
        ("--workers 0", "--workers"),
        ("--gpus a", "--gpus"),
        ("--games", "--games"),
        ("--total-timesteps 5", "after --"),
        ("--grid nothing=1,2", "--nothing"),
        ("-- --seed 3", "--seed"),
        ("--games Pong,Breakuot", "nearest are Breakout"),
        ("--c 0.2,0", "--c"),
        ("fr-suite --workers 1500", "--workers must be at most"),
    ],
)
def test_bad_options_are_refused_before_anything_starts(words, named):
    result = benchmark(*words.split())
    (line,) = result.stderr.splitlines()
    assert (result.returncode, result.stdout, list(Path().iterdir())) == (2, "", []) and named in line


def test_no_arguments_print_help():
    assert "pro-suite pro-c pro-target" in benchmark().stdout


def test_an_interrupted_sweep_goes_on_to_the_same_runs():
    words = ["--algos", waiting_agent(), "--seeds", "1,2", "--workers", "2", "--out", HOSTILE, "--track"]
    words += ["--", *argv(exp_name=HOSTILE)]
    with subprocess.Popen([ROOT / "benchmark.sh", *words], env=ENVIRONMENT, start_new_session=True) as launch:
        try:
            wait_until(lambda: len(list(Path(HOSTILE).glob("*/*/waiting"))) == 2)
            second = benchmark(*words)
        finally:
            os.killpg(launch.pid, signal.SIGINT)  # as Ctrl-C does
    assert (second.returncode, launch.returncode) == (0, 130) and "2 running" in second.stdout
    assert subprocess.run(["pgrep", "-f", str(Path.cwd())]).returncode == 1
    assert len(list(Path(HOSTILE).glob("*/*/checkpoint.pt"))) == 2

    result = benchmark(*words)
    assert result.returncode == 0 and "2 stopped" in result.stderr and "2 finished" in result.stdout
    for seed in (1, 2):
        assert_same_run(Path(HOSTILE, "my agent", f"Breakout__{seed}"), small_run(pro, f"alone{seed}", seed=seed))
    assert {run.group for run in wandb_runs()} == {HOSTILE} and not list(Path().rglob("pwned"))

    before = contents(HOSTILE)
    result = benchmark(*words, "--gamma", "0.5")
    assert result.returncode == 2 and "--gamma 0.99" in result.stderr and contents(HOSTILE) == before


def test_failures_are_listed_and_only_they_are_tried_again():
    words = ["--algos", stub_agent(), "--seeds", "0,1,2,3", "--out", "out", "--workers", "4", "--gpus", "2,5"]
    result = benchmark(*words, OMP_NUM_THREADS="")
    assert result.returncode == 1 and f"failed: {Path.cwd()}/out/stub/Breakout__1/log" in result.stdout
    assert Counter(start["CUDA_VISIBLE_DEVICES"] for start in starts("out")) == {"2": 2, "5": 2}
    assert {int(start["OMP_NUM_THREADS"]) for start in starts("out")} == {max(1, len(os.sched_getaffinity(0)) // 4)}
    assert (
        "4 runs, 2 finished, 1 diverged, 0 running, 0 queued, 0 stopped, 1 failed"
        in benchmark(*words, "--status").stdout
    )
    assert benchmark(*words).returncode == 1
    assert [start["--seed"] for start in starts("out")] == ["0", "1", "1", "2", "3"]


def test_a_dry_runs_line_runs_from_a_checkout_with_an_awkward_path():
    Path(HOSTILE).mkdir()
    for name in ("benchmark.sh", "dqn_atari.py"):
        shutil.copy(ROOT / name, HOSTILE)
    words = [Path(HOSTILE, "benchmark.sh"), "--algos", "dqn", "--dry-run", "--", *argv()]
    subprocess.run(subprocess.check_output(words, env=ENVIRONMENT), shell=True, check=True)
    assert Path("runs/sweep/dqn/Breakout__0/model.pt").exists() and not list(Path().rglob("pwned"))
