"""What surrounds a run: signals, a screen that closes, a model that was moved, and the memory there is."""

import functools
import itertools
import os
import signal
from pathlib import Path

import pytest

import dqn_fr_atari as fr
import dqn_gym
import dqn_pro_atari as pro
from support.processes import assert_refused, command, send
from support.runs import argv, assert_same_run, contents, small_run, stopped_run

pytestmark = pytest.mark.usefixtures("tiny", "reused_emulators")
QUICK = dict(total_timesteps=60, eval_episodes=0)


@pytest.mark.parametrize("name", ["SIGINT", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU"])
def test_other_signals_stop_a_run_as_sigterm_does(name):
    signum = signal.Signals[name]
    result = command(dqn_gym, argv(run_dir="run"), functools.partial(send, signum, 7))
    assert (
        result.status == 128 + signum and "To resume" in result.err and pro.load(Path("run/checkpoint.pt"))["step"] == 7
    )


def nohup(script):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    send(signal.SIGHUP, 7, script)


def test_a_signal_that_was_ignored_stays_ignored():
    assert command(dqn_gym, argv(run_dir="run", **QUICK), nohup).status == 0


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
        command(dqn_gym, argv(run_dir="run", **QUICK), functools.partial(lose_the_screen, opener, signum)).status
        for signum in (signal.SIGHUP, 0)
    ]
    assert statuses == [129, 0]
    assert_same_run("run", small_run(dqn_gym, "seen", **QUICK))


@pytest.mark.parametrize("episodes", [0, 1])
def test_a_finished_run_whose_model_was_moved_away_is_refused(episodes):
    (small_run(dqn_gym, total_timesteps=30, eval_episodes=episodes) / "model.pt").rename("mine.pt")
    before = contents("run")
    for steps in (30, 60):
        assert_refused(command(dqn_gym, argv(run_dir="run", total_timesteps=steps, eval_episodes=episodes)), "model.pt")
    assert contents("run") == before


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
def test_the_memory_limit_is_the_least_of_the_machines_and_its_cgroups(groups, files, limit):
    for name, text in (
        {f"sys/fs/cgroup/{name}": x for name, x in files.items()} | {"proc/self/cgroup": groups}
    ).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    assert pro.memory_limit(root=Path()) == limit


def test_progress_shows_in_a_log_file_and_in_a_long_evaluation(monkeypatch, capsys):
    clock = itertools.count(step=10)
    monkeypatch.setattr("tqdm.std.time", lambda: next(clock))
    small_run(dqn_gym, total_timesteps=60)
    out, err = capsys.readouterr()
    assert "/60 [" in err and "evaluation episode 1: " in err and "final score" in out
    assert err.endswith("\n") and not {"\r", "\033"} & set(err)


def test_the_first_lines_give_the_protocol_and_the_rule_and_a_cleanrl_id_names_its_preset(capsys):
    flags = dict(env_id="BreakoutNoFrameskip-v4", total_timesteps=1, eval_episodes=0, cuda=False)
    pro.train(pro.Args(**flags))
    out, err = capsys.readouterr()
    assert out.splitlines()[1] == (
        "sticky_actions=0.25, noop_max=0, fire_on_reset=False, terminal_on_life_loss=False, "
        "c=0.2, learning_rate=0.0001, target_network_frequency=8000, learning_starts=20000"
    )
    assert err.count("--preset cleanrl") == 1
    fr.train(fr.Args(**flags))
    out, err = capsys.readouterr()
    assert "terminal_on_life_loss=True, kappa=1.0" in out and not err


def test_memory_is_judged_by_what_the_run_will_store_and_only_where_it_starts(monkeypatch):
    monkeypatch.setattr(pro, "memory_limit", lambda: 2 * 10**9)
    too_big = pro.checked(pro.Args(buffer_size=300_000, cuda=False))  # as on a login node
    with pytest.raises(pro.BadInput, match=r"--buffer-size must be at most (\d+) to fit in the 2.0 GB") as refusal:
        pro.train(too_big)
    assert not list(Path().iterdir())
    stopped_run(pro, 1, "advised", buffer_size=refusal.value.args[0].split()[5], total_timesteps=10**7, batch_size=64)
    stopped_run(pro, 1, "short", buffer_size=300_000, total_timesteps=100_000)
