"""What users began with an earlier version carries on. tests/data/sweep/README.md says how the fixtures were made."""

import csv
import json
import shutil
import tarfile
from pathlib import Path

import pytest

import dqn_gym
from dqnpro.scripts.kept import ROOT
from support.launcher import (
    SMALL,
    assert_refused,
    contents,
    in_process,
    planned,
    pretend_slurm,
    resume,
    stand_in,
    train_small,
    value,
    waiting_game,
)

DATA = ROOT / "tests/data/sweep"
COMMANDS = json.loads((DATA / "commands.json").read_text())


@pytest.mark.parametrize("options", COMMANDS)
def test_the_same_options_give_the_same_commands_and_folders_in_the_same_order(options):
    lines = [" ".join([name, *flags]).replace(f"{Path.cwd()}/", "") for name, flags in planned(*options.split())]
    assert lines == COMMANDS[options]


def test_a_sweep_that_was_stopped_is_finished_and_reported():
    shutil.copytree(DATA / "begun", "runs/sweep")
    finished, stopped = (Path(f"runs/sweep/dqn_gym__c=0.1/waiting_env:Waiting-v0__{seed}") for seed in (0, 1))
    for folder in (finished, stopped):  # a name with a colon could not be checked out on Windows
        folder.with_name(folder.name[-1]).rename(folder)
    before = contents(finished)
    new = finished.with_name("waiting_env:Waiting-v0__2")
    new.mkdir()
    (new / "waiting").touch()

    words = ["--algos", "dqn_gym", "--games", waiting_game(), "--c", "0.1", "--seeds", "0,1,2", "--workers", "2"]
    result = in_process(*words, "--", *SMALL)
    assert "1 finished, 0 diverged, 0 running, 0 queued, 1 stopped, 0 failed, 1 new" in result.stderr
    assert result.returncode == 0 and contents(finished) == before
    assert "from step 60" in (stopped / "log").read_text()

    assert in_process("runs/sweep", "--out", "figures", command="report").returncode == 0
    runs = list(csv.DictReader(Path("figures/runs.csv").read_text().splitlines()))
    assert sorted(run["seed"] for run in runs if run["state"] == "finished") == ["0", "1", "2"]
    assert len({run["method"] for run in runs}) == 1


def unpack_sweeps_of_0_3():
    """Returns the flags that they were launched with."""
    with tarfile.open(DATA / "0.3.tar.xz") as archive:
        archive.extractall(filter="data")
    return "--total-timesteps 1500 --learning-starts 500 --hidden-sizes 4 --buffer-size 100 --eval-episodes 1 --no-cuda"


def test_a_sweep_of_a_users_copy_that_0_3_began_is_finished_by_its_command():
    words = f"--algos my_agent.py --seeds 0,1 --out runs/sweep -- {unpack_sweeps_of_0_3()}".split()
    finished, stopped = sorted(Path("runs/sweep/my_agent").iterdir())
    before = contents(finished)
    assert_refused(resume("runs/sweep"), "original command")
    assert in_process(*words).stdout.startswith("2 runs, 2 finished") and contents(finished) == before
    log = (stopped / "log").read_text()
    assert log.count("from step 0") == 1 and "differs" not in log
    assert resume("runs/sweep").stdout.startswith("2 runs, 2 finished")


def test_a_search_that_0_3_began_keeps_its_trials_and_is_finished_by_its_command():
    search = "--algos dqn_gym --search gamma=0.9:0.9999 --tune-seeds 100 --out runs/search --trials"
    flags = unpack_sweeps_of_0_3()
    assert in_process(*f"{search} 2 -- {flags}".split()).stdout.startswith("3 runs, 3 finished")
    (method,) = json.loads(Path("runs/search/search.json").read_text())["methods"]
    assert [trial["values"]["gamma"] for trial in method["trials"]] == [0.94, 0.98]  # as 0.3 drew them
    assert Path("runs/search", method["test_folder"], "CartPole-v1__0/model.pt").exists()
    assert [value(flags, "--gamma") for _, flags in planned(*f"{search} 3 -- {flags}".split())] == ["0.999414"]


def test_a_sweep_goes_on_with_a_setting_that_is_now_refused_for_new_runs(monkeypatch):
    flags = "--n-step 1001 --learning-starts 1001 --buffer-size 1010 --keep-checkpoint"
    with monkeypatch.context() as as_in_0_2:
        as_in_0_2.setattr(dqn_gym, "LIMITS", {})
        train_small("runs/sweep/dqn_gym/CartPole-v1__0", f"--seed 0 {flags} --total-timesteps 70")
    words = ["--algos", "dqn_gym", "--", *SMALL, *flags.split()]
    status = in_process("--status", *words)
    assert "1 stopped" in status.stdout and status.stderr == ""
    assert in_process(*words).stdout.startswith("1 runs, 1 finished")
    assert_refused(in_process("--out", "new", *words), "--n-step must be at most 1000")


def test_a_folder_that_was_spelled_otherwise_is_still_the_methods():
    words = ["--algos", stand_in(), "--c"]
    in_process(*words, "inf,1")
    for new, old in (("inf", "Inf"), ("1", "1.")):
        Path(f"runs/sweep/stand_in__c={new}").rename(f"runs/sweep/stand_in__c={old}")
    for values in ("Inf,1.", "inf,1"):
        assert in_process("--status", *words, values).stdout.startswith("2 runs, 2 finished")


@pytest.mark.parametrize("lists", ["launches", "launches-0.3"])
def test_runs_whose_tasks_can_no_longer_start_are_submitted_again(lists):
    shutil.copytree(DATA / lists, Path("runs/sweep/launches"))
    Path("queue").write_text("7_0 7_1")
    result = in_process("--slurm", "--algos", stand_in(), "--seeds", "0,3,4", **pretend_slurm())
    assert result.stdout == "submitted job 7: 3 runs\n"


@pytest.mark.parametrize("words", [["resume", "runs/paper"], ["sweep", "paper.sweep"]], ids=lambda words: words[0])
def test_a_study_that_0_4_launched_is_finished_and_reported_as_one_method(words):
    with tarfile.open(DATA / "0.4.tar.xz") as archive:
        archive.extractall(filter="data")
    if words[0] == "resume":
        Path("my_agent.py").write_text("raise SystemExit(9)")
    assert in_process(*words[1:], command=words[0]).stdout.startswith("2 runs, 2 finished")
    assert "from step 60" in Path("runs/paper/my_agent/waiting_env:Waiting-v0__1/log").read_text()
    assert in_process("runs/paper", "--out", "figures", command="report").returncode == 0
    assert [run["method"] for run in csv.DictReader(Path("figures/runs.csv").read_text().splitlines())] == 2 * [
        "my_agent"
    ]
