"""An agent as people and schedulers start and stop it."""

import functools
import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import dqn_pro_atari as pro
from support.agents import (
    argv,
    assert_refused,
    assert_same_run,
    command,
    contents,
    every_learner,
    small_run,
    stopped_run,
)
from test_resume import send

pytestmark = pytest.mark.usefixtures("tiny")
QUICK = dict(total_timesteps=60, eval_episodes=0)


@every_learner
def test_a_whole_number_in_any_spelling_is_that_number(script):
    args = script.parse_args("--total-timesteps 1e7 --buffer_size=1_000 --batch-size 8.0 --n-step 1E0".split())
    assert (
        json.dumps([args.total_timesteps, args.buffer_size, args.batch_size, args.n_step]) == "[10000000, 1000, 8, 1]"
    )
    assert script.parse_args(["--seed", str(2**70 + 1)]).seed == 2**70 + 1
    args = script.Args(buffer_size=1e3, seed=np.int64(3))
    args.batch_size = 4.0
    assert json.dumps([args.buffer_size, args.seed, script.checked(args).batch_size]) == "[1000, 3, 4]"


@pytest.mark.parametrize("value", ["1.5", "1e-3", "nan", "inf", "ten", "", "None"])
def test_any_other_number_is_refused(value):
    with pytest.raises(pro.BadInput, match="--total-timesteps must be a whole number"):
        pro.parse_args([f"--total-timesteps={value}"])


@pytest.mark.parametrize("name", ["track", "cuda", "fire_on_reset"])
def test_truth_values_in_every_spelling(name):
    spellings = {"--{}": True, "--no-{}": False, "--{}=True": True, "--{} FALSE": False, "--no-{0} --{0} true": True}
    for spelling, truth in spellings.items():
        args = pro.parse_args([*spelling.format(name).split(), "--c", "1"])
        assert getattr(args, name) is truth and args.c == 1
    with pytest.raises(pro.BadInput, match="true or false"):
        pro.parse_args([f"--{name}=maybe"])


@pytest.mark.parametrize("name", ["SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU"])
def test_other_signals_stop_a_run_as_sigterm_does(name):
    signum = signal.Signals[name]
    result = command(pro, argv(run_dir="run"), functools.partial(send, signum, 7))
    assert (
        result.status == 128 + signum and "To resume" in result.err and pro.load(Path("run/checkpoint.pt"))["step"] == 7
    )


def nohup(script):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    send(signal.SIGHUP, 7, script)


def test_a_signal_that_was_ignored_stays_ignored():
    assert command(pro, argv(run_dir="run", **QUICK), nohup).status == 0


def lose_the_screen(opener, signum, script):
    ends = opener()
    os.close(ends[0])
    for descriptor in (1, 2):
        os.dup2(ends[1], descriptor)
    if signum:
        send(signum, 7, script)


@pytest.mark.parametrize("opener", [os.pipe, os.openpty])
def test_nothing_is_lost_for_want_of_a_screen(opener):
    statuses = [
        command(pro, argv(run_dir="run", **QUICK), functools.partial(lose_the_screen, opener, signum)).status
        for signum in (signal.SIGHUP, 0)
    ]
    assert statuses == [129, 0]
    assert_same_run("run", small_run(pro, "seen", **QUICK))


def latin_1(_):
    sys.stdout.reconfigure(encoding="latin-1")


@every_learner
def test_help_in_a_narrow_encoding(script):
    result = command(script, ["--help"], latin_1)
    assert result.status == 0 and "--total-timesteps" in result.out


@pytest.mark.parametrize("episodes", [0, 1])
def test_a_finished_run_whose_model_was_moved_away_is_refused(episodes):
    (small_run(pro, total_timesteps=30, eval_episodes=episodes) / "model.pt").rename("mine.pt")
    before = contents("run")
    for steps in (30, 60):
        assert_refused(command(pro, argv(run_dir="run", total_timesteps=steps, eval_episodes=episodes)), "model.pt")
    assert contents("run") == before


def test_cleanrls_spelling_of_a_game_gets_a_note_unless_a_preset_is_given(capsys):
    assert pro.checked(pro.parse_args(["--env-id", "BreakoutNoFrameskip-v4"])).preset == "pro"
    assert capsys.readouterr().out.count("--preset cleanrl") == 1
    pro.checked(pro.parse_args(["--env-id", "BreakoutNoFrameskip-v4", "--preset", "pro"]))
    pro.checked(pro.parse_args(["--env-id", "Breakout"]))
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(("steps", "noted"), [(100_000, True), (270_000, False)])
def test_a_run_that_ends_while_epsilon_is_falling_gets_a_note(steps, noted, capsys):
    stopped_run(pro, 1, total_timesteps=steps, learning_starts=20_000, exploration_steps=None, end_e=0.01)
    assert ("note: the run ends at epsilon" + " 0.68" * noted in capsys.readouterr().out) == noted


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        ("0::/job/step\n", {"job/step/memory.max": "max\n", "job/memory.max": "3000\n"}, 3000),
        ("0::/\n", {"memory.max": "2000\n"}, 2000),
        ("5:cpu:/a\n4:memory:/docker/a\n", {"memory/memory.limit_in_bytes": "1000\n"}, 1000),
        ("0::/\n", {}, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")),
    ],
    ids=["a job", "a container", "cgroup v1", "none"],
)
def test_the_memory_limit_is_the_least_of_the_machines_and_its_cgroups(groups, files, limit, monkeypatch):
    for name, text in (
        {f"sys/fs/cgroup/{name}": x for name, x in files.items()} | {"proc/self/cgroup": groups}
    ).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.setattr(pro, "Path", lambda first, *rest: Path(first.lstrip("/"), *rest))
    assert pro.memory_limit() == limit


def test_memory_is_judged_by_what_the_run_will_store_and_only_where_it_starts(monkeypatch):
    monkeypatch.setattr(pro, "memory_limit", lambda: 2 * 10**9)
    too_big = pro.checked(pro.Args(buffer_size=300_000, cuda=False))  # as on a login node
    with pytest.raises(pro.BadInput, match=r"--buffer-size must be at most (\d+) to fit in the 2.0 GB") as refusal:
        pro.train(too_big)
    assert not list(Path().iterdir())
    stopped_run(pro, 1, "advised", buffer_size=refusal.value.args[0].split()[5], total_timesteps=10**7, batch_size=64)
    stopped_run(pro, 1, "short", buffer_size=300_000, total_timesteps=100_000)
