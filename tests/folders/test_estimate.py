"""dqnpro sweep --estimate. What a pilot measures depends on the machine, so the sums are tested on given timings."""

import re
from pathlib import Path

import pytest

from dqnpro.launch import estimate, pilot
from dqnpro.launch.estimate import cost_of, time_limit
from dqnpro.launch.resources import Resources
from dqnpro.launch.rounds import Timed
from dqnpro.scripts.script import ROOT
from dqnpro.study.jobs import Job
from dqnpro.study.model import Code
from support.launcher import SMALL, assert_refused, in_process
from support.reports import append, fake_run

SPEEDS = dict(random_step=0.001, greedy_step=0.003, learning_step=0.011, episode_end=0.0, new_environment=2.0)
SETTINGS = dict(total=100_000, learning_starts=20_000, early_epsilon=1.0, late_epsilon=0.5)
EVALUATION = dict(eval_frequency=10_000, eval_episodes=2, episode_steps=100, step_limit=1000)
SIZES = dict(memory=3 * 10**9, checkpoint_bytes=10**8, finished_bytes=10**7)
PILOT = pilot.Pilot(**SPEEDS, **SETTINGS, **EVALUATION, **SIZES, first_step_at=0, ended_at=0, on_gpu=False)
TIMED = Timed(PILOT, overhead=5.0)


def job(name="run", method="dqn", game="Pong", is_agent=True):
    return Job(Path(name), Code(method, f"{method}.py", is_agent=is_agent), (), game, 0, 100_000, method)


@pytest.fixture
def printed(monkeypatch, capsys):
    """The estimate of these jobs, if every pilot measures TIMED."""
    monkeypatch.setattr(estimate, "time_pilots", lambda jobs, *_: [TIMED] * len(jobs))

    def run(jobs, **resources):
        assert estimate.estimate(jobs, Resources(environment={}, **resources)) == 0
        return capsys.readouterr().out

    return run


def test_the_cost_of_a_run_worked_by_hand():
    # 5 s to start, 20,000 random steps, and 80,000 that learn, of which half are greedy: 5 + 20 + 800 s.
    # There are 8 evaluations, at steps 30,000 to 100,000, each of 2 s and two episodes of 0.3 s or 3 s.
    assert cost_of(job(), TIMED)[:2] == pytest.approx((825 + 8 * 2.6, 825 + 8 * 8))


def test_short_episodes_cost_more_if_a_reset_is_slow():
    slow = Timed(PILOT._replace(episode_end=1.0, eval_episodes=0), overhead=5.0)
    assert cost_of(job(), slow)[:2] == pytest.approx((825 + 100, 825 + 1000))


def test_a_run_that_resumes_is_charged_for_what_is_left():
    append(fake_run(scores=(), end="checkpoint.pt", folder="run"), {"global_step": 75_000})
    assert cost_of(job(), TIMED).low == pytest.approx(5 + 250 + 3 * 2.6)


def test_runs_are_shared_among_the_workers_and_atari_games_share_a_row(printed):
    jobs = [job(game=game) for game in ("Pong", "Qbert", "Maze-v0")] + [job(method="other", is_agent=False)]
    text = printed(jobs, workers=2)
    assert re.search(r"dqn +Atari +2 +91 +14 min to 15 min +3.0 GB +10 MB", text) and "other" not in text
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
    assert time_limit(Resources(sbatch=words.split(), environment={})) == seconds


def test_real_pilots_learn_and_leave_nothing_behind(monkeypatch, tmp_path_factory):
    for phase in pilot.SECONDS:
        monkeypatch.setitem(pilot.SECONDS, phase, 0.05)
    monkeypatch.setattr("tempfile.tempdir", str(scratch := tmp_path_factory.mktemp("scratch")))
    source = (ROOT / "dqn_gym.py").read_text()
    marked = "Path(f'learned-{self.args.track}').touch(); return losses.mean()"
    Path("mine.py").write_text(source.replace("return losses.mean()", marked))
    words = ["--algos", "mine.py", "--seeds", "0,1,2", "--workers", 2, "--track", "--estimate", "--", *SMALL]
    result = in_process(*words, "--learning-starts", "100000")
    assert result.returncode == 0 and re.search(r"mine +CartPole-v1 +3 ", result.stdout), result.stderr
    assert sorted(path.name for path in Path().iterdir()) == ["learned-False", "mine.py"]
    assert not list(scratch.glob("dqnpro-*"))


def test_a_pilot_that_fails_gives_its_error_in_one_line():
    Path("mine.py").write_text("def parse_args(argv): ...\ndef checked(args): ...\nraise KeyError('oops')")
    with pytest.raises(ValueError, match="the pilot of mine on Pong failed: .*oops"):
        estimate.estimate([job(method="mine")], Resources())


def test_a_script_that_is_no_agent_cannot_be_timed():
    Path("plain.py").write_text("print('training')")
    assert_refused(in_process("--algos", "plain.py", "--estimate"), "only our agents", "plain")
