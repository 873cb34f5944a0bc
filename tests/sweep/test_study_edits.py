"""An edit cannot slip into a study."""

import shutil
from pathlib import Path

import pytest

from dqnpro.runs.folder import RunFolder
from dqnpro.runs.versions import same_code, version
from dqnpro.scripts.kept import ROOT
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
)


def editions():
    return [start["edition"] for start in starts()]


def test_queued_runs_execute_the_code_as_it_was_at_their_launch():
    slurm, original = pretend_slurm(), Path(stand_in()).read_bytes()
    in_process("--slurm", "--algos", "stand_in.py", **slurm)
    edit("stand_in.py")
    assert_refused(in_process("--slurm", "--algos", "stand_in.py", "--seeds", "3", **slurm), "has been edited")
    assert run_task(0, **slurm) == 0 and editions() == [1]
    assert files("script.py")[0].read_bytes() == original


def test_an_edit_during_a_search_reaches_neither_its_trials_nor_its_test_runs():
    self_edit = "Path('stand_in.py').write_text('raise SystemExit(9)')\n    os.makedirs("
    edit(stand_in(), "os.makedirs(", self_edit)
    result = in_process("--algos", "stand_in.py", "--search", "c=0.1:1", "--trials", "2", "--tune-seeds", "100")
    assert result.stdout.startswith("3 runs, 3 finished") and Path("stand_in.py").read_text() == "raise SystemExit(9)"


@pytest.mark.parametrize("seed", ["0", "1", "2"], ids=["finished", "checkpointed", "diverged"])
@pytest.mark.parametrize("is_recorded", [True, False], ids=["study", "sweep of 0.3"])
def test_edited_code_is_refused_beside_the_runs_of_the_earlier_code(seed, is_recorded):
    in_process("--algos", stand_in(), "--seeds", seed, "--c", "2")
    if not is_recorded:
        Path("runs/sweep/study.json").unlink()
    edit("stand_in.py")
    before = contents("runs")
    for mode in ([], ["--dry-run"]):
        result = in_process(*mode, "--algos", "stand_in.py", "--seeds", "5")
        assert_refused(result, "stand_in.py has been edited", "another file name", "--out", "--pool-code")
    assert contents("runs") == before


def test_more_trials_of_edited_code_are_refused():
    words = ["--algos", stand_in(), "--search", "c=0.1:1", "--tune-seeds", "100", "--trials"]
    in_process(*words, "1")
    edit("stand_in.py")
    assert_refused(in_process(*words, "2"), "stand_in.py has been edited")


def test_the_edit_of_a_script_that_keeps_no_copy_of_itself_is_noticed():
    edit(stand_in(), 'Path("script.py").write_bytes(script.read_bytes())', "pass")
    in_process("--algos", "stand_in.py")
    edit("stand_in.py")
    assert_refused(in_process("--algos", "stand_in.py", "--seeds", "3"), "has been edited")


def test_a_changed_comment_or_another_scripts_edit_is_no_obstacle():
    in_process("--algos", f"{stand_in('my.py')},{stand_in('my__agent.py')}")
    edit("my.py", "EDITION = 1", "# a thought\n\nEDITION  =  1")
    assert in_process("--algos", "my.py", "--seeds", "0,3").returncode == 0
    shutil.rmtree("runs/sweep/my")
    edit("my.py", "EDITION  =  1")
    assert in_process("--algos", "my.py").returncode == 0 and editions() == [2, 1]


def test_status_never_refuses():
    in_process("--algos", stand_in())
    for new in ("EDITION = 2", "EDITION = ("):
        Path("stand_in.py").write_text(f"{new}\n{Path(stand_in()).read_text()}")
        result = in_process("--algos", "stand_in.py", "--status", "--", "--size", "3")
        assert result.returncode == 0 and result.stdout.startswith("1 runs, 1 finished")


def test_resume_goes_on_with_the_earlier_code_and_pool_code_with_the_new():
    words, held = ["--algos", stand_in(), "--seeds", "0,3"], hold()
    with interrupted(*words, "--workers", "2", once=started(2)):
        old = version(Path("stand_in.py").read_bytes())
    held.unlink()
    edit("stand_in.py")
    resume("runs/sweep/stand_in/CartPole-v1__0")
    assert in_process(*words, "--pool-code").returncode == 0 and editions() == [1, 1, 1, 2]
    assert same_code(Path("runs/sweep")) == [{old, version(Path("stand_in.py").read_bytes())}]

    assert in_process(*words, "--seeds", "4").returncode == 0  # it need not be said again
    edit("stand_in.py", "EDITION = 2", "EDITION = 3")
    assert_refused(in_process(*words), "has been edited")


def test_an_edit_of_the_stored_copy_is_refused():
    in_process("--algos", stand_in(), "--seeds", "1")
    edit(next(Path("runs/sweep/code").rglob("*.py")))
    assert_refused(resume("runs/sweep"), "has been changed since")


def test_a_crash_is_fixed_and_launched_again_even_if_the_fix_changes_a_default():
    edit(stand_in(), '    Path("checkpoint.pt").touch()', '    1 / (args.size - 10)\n    Path("checkpoint.pt").touch()')
    assert "2 failed" in in_process("--algos", "stand_in.py", "--seeds", "0,3").stdout
    edit("stand_in.py", "size: int = 10", "size: int = 11")
    assert in_process("--algos", "stand_in.py", "--seeds", "0").returncode == 0
    assert resume("runs/sweep").stdout.startswith("2 runs, 2 finished")


def test_a_run_whose_model_was_deleted_keeps_its_log():
    in_process("--algos", stand_in())
    for path in files("*.pt"):
        path.unlink()
    edit("stand_in.py")
    assert_refused(in_process("--algos", "stand_in.py"), "has been edited")


def test_an_agent_that_crashed_while_acting_is_fixed_and_starts_afresh():
    """It wrote a checkpoint as it crashed, but had learned nothing."""
    shutil.copy(ROOT / "dqn_gym.py", "mine.py")
    crash = '\nAgent.greedy = lambda self, obs: 1 / 0\nif __name__ == "__main__"'
    edit("mine.py", '\nif __name__ == "__main__"', crash)
    words, folder = ["--algos", "mine.py", "--", *SMALL], Path("runs/sweep/mine/CartPole-v1__0")
    assert "1 failed" in in_process(*words).stdout and (folder / "checkpoint.pt").exists()
    shutil.copy(ROOT / "dqn_gym.py", "mine.py")
    assert in_process(*words).returncode == 0
    assert RunFolder(folder).versions() == [version(Path("mine.py").read_bytes())]


@pytest.mark.parametrize("lose", [Path.unlink, lambda path: path.write_text("")], ids=["deleted", "emptied"])
def test_a_failed_run_that_has_lost_its_log_keeps_its_checkpoint(lose):
    shutil.copy(ROOT / "dqn_gym.py", "mine.py")
    words, folder = ["--algos", "mine.py", "--", *SMALL], Path("runs/sweep/mine/CartPole-v1__0")
    edit("mine.py", "            run.end_step()", "            1 / (global_step - 100), run.end_step()")
    assert "1 failed" in in_process(*words, "--checkpoint-frequency", "90").stdout
    lose(folder / "metrics.jsonl")
    shutil.copy(ROOT / "dqn_gym.py", "mine.py")
    assert_refused(in_process(*words), "has been edited")
    assert (folder / "checkpoint.pt").exists()
