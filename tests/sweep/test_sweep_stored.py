"""What users began with an earlier version carries on. tests/data/sweep/README.md says how the fixtures were made."""

import csv
import json
import shutil
from pathlib import Path

import pytest

import plot_results
from dqnpro.scripts import ROOT
from support.launcher import (
    SMALL,
    assert_refused,
    benchmark,
    contents,
    in_process,
    planned,
    pretend_slurm,
    stand_in,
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

    plot_results.main(["runs/sweep", "--out", "figures"])
    runs = list(csv.DictReader(Path("figures/runs.csv").read_text().splitlines()))
    assert sorted(run["seed"] for run in runs if run["state"] == "finished") == ["0", "1", "2"]
    assert len({run["method"] for run in runs}) == 1


def test_a_folder_that_was_spelled_otherwise_is_still_the_methods():
    words = ["--algos", stand_in(), "--c"]
    benchmark(*words, "inf,1")
    for new, old in (("inf", "Inf"), ("1", "1.")):
        Path(f"runs/sweep/stand_in__c={new}").rename(f"runs/sweep/stand_in__c={old}")
    for values in ("Inf,1.", "inf,1"):
        assert benchmark("--status", *words, values).stdout.startswith("2 runs, 2 finished")


def test_runs_that_are_still_queued_on_slurm_are_not_submitted_again():
    launches = shutil.copytree(DATA / "launches", Path("runs/sweep/launches"))
    (jobs,) = launches.glob("*.runs")
    jobs.write_text(jobs.read_text().replace("/home/user", str(Path.cwd())))
    Path("queue").write_text("7_0 7_1")
    words = ["--slurm", "--algos", stand_in(), "--seeds", "0,3,4"]
    assert "3 queued" in benchmark(*words, **pretend_slurm()).stdout
    assert_refused(benchmark(*words, "--", "--c", "2", **pretend_slurm()), "queued", "--c 1.0 (not 2.0)")
