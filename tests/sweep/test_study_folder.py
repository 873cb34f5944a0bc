"""What a study's folder remembers: `dqnpro resume`, --status and --drop."""

import json
import shutil
from pathlib import Path

import pytest

from support.launcher import (
    SMALL,
    assert_refused,
    contents,
    edit,
    files,
    hold,
    in_process,
    interrupted,
    pretend_slurm,
    resume,
    run_task,
    stand_in,
    started,
    starts,
    train_small,
    weights,
)

SEARCH = ["--search", "c=0.01:100", "--trials", "2", "--tune-seeds", "100"]


def record_only(*words):
    """A launch whose runs never start."""
    assert in_process("--slurm", *words, **pretend_slurm()).returncode == 0
    for job in files("*.runs.job"):
        job.unlink()


def ran(out="runs/sweep"):
    return [str(path.parent.relative_to(out)) for path in sorted(Path(out).rglob("model.pt"))]


def test_a_launch_runs_its_own_command_and_resume_runs_the_union():
    record_only("--algos", stand_in(), "--games", "A-v0", "--seeds", "0,3")
    record_only("--algos", stand_in("other.py"), "--c", "2")
    assert in_process("--algos", "stand_in.py", "--games", "A-v0,B-v0", "--seeds", "4").stdout.startswith(
        "2 runs, 2 fin"
    )
    assert in_process("--status").stdout.startswith("5 runs, 2 finished")
    assert resume("runs/sweep", "--workers", "2").stdout.startswith("5 runs, 5 finished")
    mine = [f"stand_in/{run}" for run in ("A-v0__0", "A-v0__3", "A-v0__4", "B-v0__4")]
    assert ran() == ["other__c=2/CartPole-v1__0", *mine] and len(starts()) == 5


def test_a_methods_latest_flags_hold_for_the_seeds_of_earlier_launches():
    record_only("--algos", stand_in(), "--seeds", "0,3", "--", "--size", "1")
    record_only("--algos", "stand_in.py", "--seeds", "0", "--", "--size", "2")
    resume("runs/sweep")
    assert [(start["seed"], start["size"]) for start in starts()] == [(0, 2), (3, 2)]


def test_a_stopped_search_is_resumed_from_another_folder_through_to_its_test_runs(monkeypatch):
    held, home = hold(), Path.cwd()
    with interrupted("--algos", stand_in(), *SEARCH, once=started(1)):
        Path("stand_in.py").unlink()
    held.unlink()
    monkeypatch.chdir("runs")
    result = resume("sweep")
    assert result.returncode == 0 and "chosen from 2 trials: stand_in__c=0.436" in result.stdout
    assert {start["cwd"] for start in starts("sweep")} == {str(home)} and len(ran("sweep")) == 3


def test_a_project_that_has_moved_goes_on_in_its_new_place(monkeypatch, tmp_path):
    Path("laptop").mkdir()
    monkeypatch.chdir("laptop")
    Path("helper.py").touch()
    Path("mine.py").write_text(f"import helper\n{Path(stand_in()).read_text()}")
    record_only("--algos", "mine.py")
    monkeypatch.chdir(tmp_path)
    Path("laptop").rename("cluster")
    assert resume("cluster/runs/sweep").returncode == 0
    assert [start["cwd"] for start in starts("cluster")] == [str(tmp_path / "cluster")]


def test_a_folder_alone_goes_on_from_the_current_folder(monkeypatch, tmp_path):
    Path("laptop").mkdir()
    monkeypatch.chdir("laptop")
    record_only("--algos", stand_in(), "--out", tmp_path / "out")
    monkeypatch.chdir(tmp_path)
    shutil.rmtree("laptop")
    for job in files("*.runs.job"):
        job.unlink()
    result = resume("out")
    assert result.returncode == 0 and "the current folder is used" in result.stderr and len(ran("out")) == 1


def test_a_study_goes_on_with_slurm():
    record_only("--algos", stand_in(), "--seeds", "0,3")
    slurm = pretend_slurm()
    result = resume("runs/sweep", "--slurm", "--workers", "2", "--sbatch", "--time=5", **slurm)
    assert result.stdout == "submitted job 7: 2 runs\n" and "--time=5" in Path("options").read_text()
    assert run_task(0, **slurm) == 0 and len(ran()) == 2


def test_one_run_of_a_study_is_resumed_alone():
    held = hold()
    with interrupted("--algos", stand_in(), "--seeds", "0,3", "--workers", "2", once=started(2)):
        assert resume("runs/sweep/stand_in/CartPole-v1__3").stdout.startswith("running: ")
    held.unlink()
    assert resume("runs/sweep/stand_in/CartPole-v1__3").stdout.endswith("CartPole-v1__3, final score 3.00\n")
    assert ran() == ["stand_in/CartPole-v1__3"]


def test_a_run_that_no_study_launched_is_resumed_with_its_own_code_and_flags():
    flags = "--c 0.5 --seed 4 --hidden-sizes 8 8"
    folder = train_small("mine", f"{flags} --total-timesteps 70 --keep-checkpoint")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"total_timesteps": int(SMALL[1])}))  # as if stopped at 70
    (folder / "model.pt").unlink()
    result = resume("mine")
    assert result.returncode == 0 and "from step 70" in (folder / "log").read_text()
    assert "differs" not in (folder / "log").read_text() and weights(folder) == weights(train_small("alone", flags))
    assert resume("mine").stdout.startswith("finished: ")
    assert in_process(".", command="status").stdout.startswith("2 runs, 2 finished")


def test_what_cannot_be_resumed_is_named():
    Path("old/dqn/Pong__0").mkdir(parents=True)
    assert_refused(resume("old"), "original command")
    assert_refused(resume("nowhere"), "does not exist")
    record_only("--algos", stand_in())
    assert_refused(resume("runs"), "a study: runs/sweep")
    Path("runs/sweep/stand_in").mkdir(exist_ok=True)
    assert_refused(resume("runs/sweep/stand_in"), "a study: runs/sweep")
    assert_refused(resume("runs/sweep", "--seeds", "3"), "'--seeds' is not an option")
    assert_refused(resume("runs/sweep", "--", "--c", "3"), "takes no flags")
    Path("runs/sweep/study.json").write_text('{"format": 1, "out": "", "methods": 3}')
    assert_refused(resume("runs/sweep"), "study.json")


def test_status_with_only_a_folder_is_of_that_folders_study():
    in_process("--algos", stand_in(), "--seeds", "0,2,3,4", "--out", "runs/study")
    assert in_process("--out", "runs/study", "--status").stdout.startswith("4 runs, 3 finished, 1 diverged")


def test_a_launch_with_only_a_folder_does_not_add_the_default_sweep_to_its_study():
    record_only("--algos", stand_in())
    assert_refused(in_process("--out", "runs/sweep", "--workers", "2"), "dqnpro resume runs/sweep")


def test_a_method_joins_a_search_by_a_command_of_its_own():
    in_process("--algos", stand_in(), *SEARCH)
    assert in_process("--algos", stand_in("other.py"), *SEARCH).stdout.startswith("3 runs, 3 finished")
    methods = json.loads(Path("runs/sweep/search.json").read_text())["methods"]
    assert [method["test_folder"] for method in methods] == ["tuned/stand_in__c=0.436", "tuned/other__c=0.436"]
    assert resume("runs/sweep").stdout.startswith("6 runs, 6 finished") and len(starts()) == 6


def test_one_method_of_a_search_cannot_change_its_tuning_seeds():
    both = f"{stand_in()},{stand_in('other.py')}"
    record_only("--algos", both, *SEARCH, "--tune-seeds", "101")
    assert_refused(in_process("--algos", "other.py", *SEARCH), "--tune-seeds 100,101")


@pytest.mark.parametrize(
    ("name", "left"),
    [
        ("stand_in__c=2.0", ["other__c=2", "stand_in__c=3"]),
        ("stand_in", ["other__c=2"]),
        ("./stand_in.py", ["other__c=2"]),
    ],
)
def test_a_dropped_method_is_not_resumed(name, left):
    record_only("--algos", stand_in(), "--c", "2,3")
    record_only("--algos", stand_in("other.py"), "--c", "2")
    assert in_process("--drop", name).returncode == 0
    resume("runs/sweep")
    assert ran() == [f"{method}/CartPole-v1__0" for method in left]


def test_dropping_deletes_no_run_and_lets_a_search_take_another_range():
    in_process("--algos", stand_in(), *SEARCH)
    wider = ["--algos", "stand_in.py", "--search", "c=0.001:1000", *SEARCH[2:]]
    assert_refused(in_process(*wider), "--drop")
    before = contents("runs/sweep/trials")
    result = in_process("--drop", "stand_in__c=0.01:100 (trials)")
    assert result.stdout.splitlines()[-1].count("runs/sweep/") == 3 and contents("runs/sweep/trials") == before
    assert in_process(*wider).stdout.startswith("3 runs, 3 finished")


def test_a_search_names_the_method_of_an_earlier_command_that_holds_up_its_choice():
    record_only("--algos", stand_in("earlier.py"), *SEARCH)
    result = in_process("--algos", stand_in(), *SEARCH)
    assert result.returncode == 1 and "waiting for trials of earlier__c=0.01:100" in result.stdout
    in_process("--drop", "earlier.py")
    result = in_process("--algos", "stand_in.py", *SEARCH)
    assert result.returncode == 0 and "3 runs, 3 finished" in result.stdout and "note:" not in result.stdout


def test_a_choice_among_equal_scores_gets_a_note():
    edit(stand_in(), "def score(args):\n", "def score(args):\n    return -500\n")
    assert "all trials of stand_in__c=0.01:100 scored the same" in in_process("--algos", "stand_in.py", *SEARCH).stdout


def test_a_method_that_is_unknown_or_queued_is_not_dropped():
    assert_refused(in_process("--drop", "dqn"), "holds no study")
    slurm = pretend_slurm()
    in_process("--slurm", "--algos", stand_in(), **slurm)
    assert_refused(in_process("--drop", "dqn", **slurm), "its methods are stand_in")
    assert_refused(in_process("--drop", "stand_in", **slurm), "stop that launch first")


def test_paths_that_are_not_utf_8_are_remembered(monkeypatch):
    Path("caf\udce9").mkdir()
    monkeypatch.chdir("caf\udce9")
    record_only("--algos", stand_in())
    assert resume("runs/sweep").returncode == 0 and len(ran()) == 1
