"""benchmark.sh's command line, and its hand-over to Python."""

import shutil
import subprocess
from pathlib import Path

import pytest

from dqnpro.scripts.kept import ROOT
from support.launcher import HOSTILE, assert_refused, benchmark, files, in_process, planned, stand_in, starts


def test_no_arguments_print_help_in_any_encoding():
    result = benchmark(PYTHONIOENCODING="ascii", COLUMNS="200")
    assert result.returncode == 0 and "pro-suite, pro-target" in result.stdout and "--sbatch" in result.stdout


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
        ("--slurm --sbatch --array=0-3%2", "--max-tasks"),
        ("--max-tasks 2", "--slurm"),
        ("--period=2,500", "should probably be 2500"),
        ("--games atari5 --dry-run -- --mode 0", "--mode must be one of [1, 2, 3] in BattleZone"),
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


def test_a_users_file_in_sweeps_is_a_named_sweep(checkout):
    (checkout / "dqnpro/study/sweeps/mine.sweep").write_text("every_run seeds=0,3\nruns dqn_gym c=2\n")
    assert benchmark("mine", root=checkout).returncode == 0
    assert [(start["seed"], start["c"]) for start in starts("runs/mine")] == [(0, 2), (3, 2)]


def test_every_named_sweep_says_what_it_makes():
    assert {path.read_text()[:2] for path in (ROOT / "sweeps").iterdir()} == {"# "}


def test_tracking_is_refused_without_a_login_unless_wandb_is_offline(monkeypatch, tmp_path):
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    alone = {
        "HOME": str(tmp_path),
        "NETRC": "netrc",
        "WANDB_CONFIG_DIR": "config",
        "WANDB_BASE_URL": "http://127.0.0.1:9",
    }
    words = ["--algos", stand_in(), "--track"]
    assert_refused(
        benchmark(*words, WANDB_MODE="online", WANDB_API_KEY="", **alone), "wandb login", "WANDB_MODE=offline"
    )
    assert not starts()
    assert benchmark(*words, WANDB_MODE="online", WANDB_API_KEY=40 * "a", **alone).returncode == 0
