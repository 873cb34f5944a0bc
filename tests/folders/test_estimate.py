"""dqnpro sweep --estimate. What it measures depends on the machine, so the sums are tested on given timings."""

import re
import signal
import subprocess
from pathlib import Path

import pytest

import dqn_gym
from dqnpro.launch import estimate, short_runs
from dqnpro.launch.estimate import cost_of
from dqnpro.launch.launch import Launch
from dqnpro.launch.resources import Resources
from dqnpro.runs.folder import is_locked
from dqnpro.scripts.kept import ROOT, Code
from dqnpro.study.jobs import Job
from support.agents import changed_copy
from support.launcher import ENVIRONMENT, SMALL, in_process, wait_until
from support.reports import append, fake_run

SPEEDS = dict(random_step=0.001, greedy_step=0.003, learning_step=0.01, episode_end=0.0, new_environment=2.0)
EVALUATION = dict(eval_frequency=10_000, eval_episodes=2, episode_steps=100, step_limit=1000)
SIZES = dict(memory=3 * 10**9, checkpoint_bytes=10**8, finished_bytes=10**7)
TIMED = short_runs.Timing(**SPEEDS, **EVALUATION, **SIZES, learning_starts=20_000, overhead=5.0, cards=[])


def job(name="run", method="dqn", game="Pong"):
    return Job(Path(name), Code(method, f"{method}.py"), (), game, 0, Path(), 100_000, method)


@pytest.fixture
def printed(monkeypatch, capsys):
    """The estimate of these jobs, if every method measures TIMED."""
    monkeypatch.setattr(estimate, "time_round", lambda jobs, *_: [TIMED] * len(jobs))

    def run(jobs, **resources):
        estimate.estimate(jobs, Launch(Path(), Resources(**resources)))
        return capsys.readouterr().out

    return run


def test_the_cost_of_a_run_worked_by_hand():
    # 5 s to start, 20,000 random steps, and 80,000 that learn: 5 + 20 + 800 s.
    # There are 8 evaluations, at steps 30,000 to 100,000, each of 2 s and two episodes of 0.3 s or 3 s.
    assert cost_of(job(), TIMED)[:2] == pytest.approx((825 + 8 * 2.6, 825 + 8 * 8))


def test_short_episodes_cost_more_if_a_reset_is_slow():
    slow = TIMED._replace(episode_end=1.0, eval_episodes=0)
    assert cost_of(job(), slow)[:2] == pytest.approx((825 + 100, 825 + 1000))


def test_a_run_that_resumes_is_charged_for_what_is_left():
    append(fake_run(scores=(), end="checkpoint.pt", folder="run"), {"global_step": 75_000})
    assert cost_of(job(), TIMED).low == pytest.approx(5 + 250 + 3 * 2.6)


def test_runs_are_shared_among_the_workers_and_atari_games_share_a_row(printed):
    jobs = [job(game=game) for game in ("Pong", "Qbert", "Maze-v0")]
    text = printed(jobs, workers=2)
    assert re.search(r"dqn +Atari +2 +100 +14 min to 15 min +3.0 GB +10 MB", text)
    assert "3 runs take 42 min to 44 min added up, or 28 min to 30 min from start to end" in text
    assert "6.0 GB at once" in text and "Disk: 30 MB" in text and "100 MB for each" in text


@pytest.mark.parametrize(
    ("sbatch", "words"),
    [
        (["--time=1:00:00"], "fits the time limit of 60 min"),
        (["--time=16"], "needs 1 to 2 allocations"),
        (["--time=1"], "too short"),
        ([], "No --sbatch --time"),
    ],
)
def test_how_the_runs_fit_slurms_time_limit(printed, sbatch, words):
    text = printed([job()] * 3, workers=2, slurm=True, sbatch=sbatch)
    assert "2 tasks" in text and words in text and "this machine's speeds" in text


@pytest.mark.parametrize(
    ("words", "seconds"),
    [
        ("--time=30", 1800),
        ("--time=30:10", 1810),
        ("-t 2:00:05", 7205),
        ("--time=1-2", 93_600),
        ("--mem=4G --time=1-0:30", 88_200),
        ("--time=UNLIMITED", None),
        ("--time=0", None),
    ],
)
def test_slurms_ways_to_write_a_time(words, seconds):
    assert Resources(sbatch=words.split()).time_limit() == seconds


def test_any_loop_is_timed_as_it_learns_and_nothing_is_left_behind(monkeypatch, tmp_path_factory):
    """This loop reads its settings once, before the first step."""
    monkeypatch.setattr(short_runs, "SECONDS", dict.fromkeys(short_runs.SECONDS, 0.01))
    monkeypatch.setattr("tempfile.tempdir", str(scratch := tmp_path_factory.mktemp("scratch")))
    changes = {"return losses.mean()": "Path(f'learned-{self.args.track}').touch(); return losses.mean()"}
    changes["    replay = Replay("] = "    start = args.learning_starts\n    replay = Replay("
    changed_copy(dqn_gym, changes | {"if global_step > args.learning_starts": "if global_step > start"})
    words = ["--algos", "mine.py", "--seeds", "0,1,2", "--workers", 2, "--track", "--estimate", "--", *SMALL]
    result = in_process(*words, "--learning-starts", "100000")
    assert result.returncode == 0 and re.search(r"mine +CartPole-v1 +3 ", result.stdout), result.stderr
    assert {path.name for path in Path().iterdir()} - {"__pycache__"} == {"learned-False", "mine.py"}
    assert not list(scratch.glob("dqnpro-*"))


def test_a_short_run_that_fails_gives_its_error():
    changed_copy(dqn_gym, {"return losses.mean()": "return {}['oops']"})
    result = in_process("--algos", "mine.py", "--estimate")
    assert result.returncode == 2 and "of mine on CartPole-v1 failed: KeyError: 'oops' (at mine.py:" in result.stderr


@pytest.mark.parametrize("signum", [signal.SIGKILL, signal.SIGINT])
def test_nothing_runs_on_after_the_command_is_killed_and_ctrl_c_leaves_no_files(signum, tmp_path_factory):
    lock = "__import__('fcntl').flock(globals().setdefault('held', open('alive', 'w')), 2)"
    changed_copy(dqn_gym, {"return losses.mean()": f"{lock}; return losses.mean()"})
    words, scratch = ["--algos", "mine.py", "--estimate", "--", *SMALL], tmp_path_factory.mktemp("scratch")
    with subprocess.Popen([ROOT / "benchmark.sh", *words], env=ENVIRONMENT | {"TMPDIR": str(scratch)}) as command:
        wait_until(lambda: is_locked(Path("alive")))
        command.send_signal(signum)
    wait_until(lambda: not is_locked(Path("alive")))
    assert command.returncode == -9 or (command.returncode == 130 and not list(scratch.glob("dqnpro-*")))
