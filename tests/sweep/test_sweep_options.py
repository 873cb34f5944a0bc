"""benchmark.sh's command line, and its hand-over to Python."""

import shutil
import subprocess
from pathlib import Path

import pytest

from dqnpro.scripts.script import ROOT
from support.launcher import HOSTILE, assert_refused, benchmark, files, in_process, planned, stand_in, starts


def test_no_arguments_print_help_in_any_encoding():
    result = benchmark(PYTHONIOENCODING="ascii", COLUMNS="200")
    assert result.returncode == 0 and "pro-suite, pro-c, pro-target" in result.stdout and "--sbatch" in result.stdout


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("fr-suit", "fr-suite"),
        ("pro-c pro-per", "pro-per"),
        ("--algos ppo", "'ppo' is neither an agent"),
        ("--seeds 1,x", "--seeds"),
        ("--seeds 0.5", "--seeds"),
        ("pro-c --seeds 0 1", "lists take commas"),
        ("--workers 0", "--workers"),
        ("--workers two", "--workers"),
        ("--gpus a", "--gpus"),
        ("--gpus 0 --slurm", "--gres"),
        ("--games", "--games"),
        ("--games=,", "--games"),
        ("--preset=", "--preset"),
        ("--slurm --sbatch", "--sbatch"),
        ("--total-timesteps 5", "after --"),
        ("--grid nothing=1,2", "--nothing"),
        ("--grid gamma", "--grid"),
        ("--grid env_id=Pong", "cannot vary"),
        ("-- --seed 3", "--seed"),
        ("--grid cuda=true -- --no-cuda", "--cuda is set by the sweep"),
        ("--games Pong,Breakuot", "--games: 'Breakuot' is not an Atari game; the nearest are Breakout"),
        ("--c 0.2,0", "--c"),
        ("--out /dev/null", "/dev/null"),
        ("fr-suite --workers 1500", "--workers must be at most"),
    ],
)
def test_bad_options_are_refused_before_anything_starts(words, named):
    assert_refused(in_process(*words.split()), named)
    assert list(Path().iterdir()) == []


def test_a_flag_that_the_agent_lacks_is_refused_by_its_parser():
    result = in_process("--algos", "dqn", "--", "--kappa", "1")
    assert (result.returncode, result.stdout) == (2, "") and "--kappa" in result.stderr


def test_a_sweep_may_be_named_after_the_options():
    assert planned("--seeds=0", "pro-per", "--games", "Pong") == planned("pro-per", "--seeds", "0", "--games", "Pong")


def test_a_missing_interpreter_is_named():
    assert_refused(benchmark("pro-c", PYTHON="no-such-python"), "$PYTHON", "no-such-python")


@pytest.fixture
def checkout():
    """The launcher in a folder with an awkward name, and with a stand-in as its only agent."""
    folder = Path(HOSTILE + "é")
    shutil.copytree(ROOT / "dqnpro", folder / "dqnpro")
    shutil.copy(ROOT / "benchmark.sh", folder)
    stand_in(folder / "dqn_gym.py")
    return folder


def test_a_dry_runs_line_runs_from_a_checkout_with_an_awkward_path(checkout):
    result = benchmark("--algos", "dqn_gym", "--dry-run", root=checkout, PYTHONIOENCODING="latin-1")
    subprocess.run(result.stdout, shell=True, check=True)
    assert Path("runs/sweep/dqn_gym/CartPole-v1__0/model.pt").exists() and not files("pwned")


def test_a_user_adds_a_sweep_to_the_table_and_a_slip_there_is_named(checkout):
    table = checkout / "benchmark.sh"
    mine = "sweep mine  # a note\n  every_run seeds=0,3\n  runs dqn_gym c=2\n"
    table.write_text(table.read_text().replace("sweep pro-c\n", f"{mine}sweep pro-c\n"))
    assert benchmark("mine", root=checkout).returncode == 0
    assert [(start["seed"], start["c"]) for start in starts("runs/mine")] == [(0, 2), (3, 2)]
    table.write_text(table.read_text().replace("runs dqn_gym c=2", "run dqn_gym c=2"))
    assert_refused(benchmark("mine", root=checkout), "run dqn_gym c=2")
