"""A run executes the code that its launch kept: the script, and the user's modules."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from dqnpro.runs.folder import RunFolder, find_runs
from dqnpro.scripts.kept import ROOT
from support.launcher import (
    ENVIRONMENT,
    SMALL,
    assert_refused,
    edit,
    files,
    in_process,
    interrupted,
    pretend_slurm,
    resume,
    run_task,
    stand_in,
    starts,
    waiting_game,
    with_lines,
)

READS_HELPER = "import os, helper; os.environ['SAW'] = helper.VALUE"


def write(texts):
    for name, text in texts.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def saw(out="runs/sweep"):
    return [start["SAW"] for start in starts(out)]


def queue(*words):
    """Submits a launch whose task has not started."""
    slurm = pretend_slurm()
    assert in_process("--slurm", *words, **slurm).returncode == 0
    return slurm


@pytest.mark.parametrize(
    ("lines", "module", "others"),
    [
        (READS_HELPER, "helper.py", {}),
        (READS_HELPER, "deep/values.py", {"helper.py": "from deep.values import *"}),
        (
            READS_HELPER,
            "helper/b.py",
            {"helper/__init__.py": "from .a import *", "helper/a.py": "from . import b; VALUE = b.VALUE"},
        ),
        (f"if __name__ == '__main__':\n    {READS_HELPER}", "helper.py", {}),
        ("import os; os.environ['SAW'] = __import__('hel' + 'per').VALUE", "helper.py", {}),
        (f"import sys; sys.path.insert(0, __file__[:-7] + 'lib'); {READS_HELPER}", "lib/helper.py", {}),
        (f"import os, sys; sys.path.insert(0, os.getcwd() + '/lib'); {READS_HELPER}", "lib/helper.py", {}),
        ("import tqdm, os; os.environ['SAW'] = tqdm.VALUE", "tqdm/__init__.py", {}),
    ],
    ids=["module", "namespace", "relative", "late import", "computed name", "by __file__", "by cwd", "own library"],
)
def test_an_edit_of_a_module_reaches_no_queued_run_and_is_refused(lines, module, others):
    write({module: "VALUE = 'kept'"} | others)
    slurm = queue("--algos", with_lines(lines))
    write({module: "VALUE = 'edited'"})
    assert run_task(0, **slurm) == 0 and saw() == ["kept"]
    result = in_process("--algos", "mine.py", "--seeds", "3", **slurm)
    assert_refused(result, "mine.py, or a module that it imports, has been edited")


def test_runs_of_two_versions_of_a_module_differ_unless_they_are_pooled():
    write({"helper.py": "VALUE = 'first'", "plots.py": "never imported"})
    in_process("--algos", with_lines(READS_HELPER))
    write({"helper.py": "VALUE = 'first'  # a comment", "plots.py": "edited"})
    assert in_process("--algos", "mine.py", "--seeds", "3").returncode == 0
    write({"helper.py": "VALUE = 'second'"})
    assert in_process("--algos", "mine.py", "--seeds", "4", "--pool-code").returncode == 0
    first, same, second = map(RunFolder, find_runs(Path("runs")))
    assert first.versions() == same.versions() != second.versions() and saw() == ["first", "first", "second"]
    assert first.same_code() == {*first.versions(), *second.versions()}


def test_a_script_that_imports_an_agent_and_changes_it_is_not_taken_for_that_agent():
    stand_in("agent.py")
    write({"mine.py": "import agent\nfrom agent import *\nagent.EDITION = 2\nif __name__ == '__main__':\n    main()"})
    assert in_process("--algos", "agent.py,mine.py").returncode == 0
    plain, changed = map(RunFolder, find_runs(Path("runs")))
    assert [start["edition"] for start in starts()] == [1, 2] and plain.versions() != changed.versions()


def test_the_modules_of_an_environment_are_kept_for_our_own_agent():
    maze = "import gymnasium as gym\nfrom gymnasium.envs.classic_control import CartPoleEnv\n"
    maze += "Maze = lambda: gym.wrappers.TransformReward(CartPoleEnv(), lambda _: 7)"
    write(
        {"my_env.py": "import gymnasium; gymnasium.register('M-v0', 'maze:Maze', max_episode_steps=1)", "maze.py": maze}
    )
    words = ["--algos", "dqn_gym", "--games", "my_env:M-v0", "--", *SMALL]
    slurm = queue(*words)
    edit("maze.py", "_: 7", "_: -7")
    assert_refused(in_process(*words, **slurm), "module my_env, or a module that it imports, has been edited")
    assert in_process("--algos", "dqn_gym", "--dry-run", "--", *SMALL, **slurm).returncode == 2
    assert run_task(0, **slurm) == 0
    (run,) = map(RunFolder, find_runs(Path("runs")))
    assert (run.final_score(), run.versions()) == (7, ["dqn_gym"])


def test_a_second_script_cannot_join_a_study_on_an_edited_environment():
    write({"maze.py": "REWARD = 1"})
    in_process("--algos", with_lines("", "first.py"), "--games", "maze:A-v0")
    write({"maze.py": "REWARD = 2"})
    words = ["--algos", with_lines("", "second.py"), "--games", "maze:A-v0"]
    assert_refused(in_process(*words), "module maze, or a module that it imports, has been edited")
    assert in_process(*words, "--pool-code").returncode == 0


def test_another_environment_may_join_a_study_and_both_stay_kept():
    write({"first.py": "", "second.py": ""})
    in_process("--algos", with_lines(""), "--games", "first:A-v0")
    assert in_process("--algos", "mine.py", "--games", "second:B-v0").returncode == 0
    assert json.loads(Path("runs/sweep/study.json").read_text())["scripts"]["mine"]["modules"].keys() == {
        "first.py",
        "second.py",
    }


@pytest.mark.parametrize("original", ["edited", "deleted"])
def test_a_copy_of_a_project_has_all_its_code_and_reads_its_own_data(original, monkeypatch, tmp_path):
    lines = f"{READS_HELPER} + open(os.path.dirname(__file__) + '/maps/a.txt').read()"
    write({"project/helper.py": "VALUE = 'kept, '", "project/maps/a.txt": "the original's"})
    monkeypatch.chdir("project")
    queue("--algos", with_lines(lines))
    monkeypatch.chdir(tmp_path)
    shutil.copytree("project", "copy", symlinks=True)
    write({"copy/maps/a.txt": "the copy's", "copy/helper.py": "1 / 0", "project/helper.py": "1 / 0"})
    if original == "deleted":
        shutil.rmtree("project")
    assert resume("copy/runs/sweep").returncode == 0 and saw("copy/runs") == ["kept, the copy's"]
    assert [start["cwd"] for start in starts("copy/runs")] == [str(tmp_path / "copy")]


def test_a_script_in_a_subfolder_finds_data_above_it_and_keeps_its_modules_from_there():
    lines = "import pathlib, sys; TOP = pathlib.Path(__file__).parents[1]; sys.path.insert(0, str(TOP / 'lib'))\n"
    lines += f"{READS_HELPER} + (TOP / 'data/a.txt').read_text()"
    write({"lib/helper.py": "VALUE = 'kept, '", "data/a.txt": "data"})
    queue("--algos", with_lines(lines, "agents/mine.py"))
    write({"lib/helper.py": "VALUE = 'edited, '"})
    assert resume("runs/sweep").returncode == 0
    (copy,) = Path("runs/sweep/code").glob("*/agents/mine.py")
    subprocess.run([sys.executable, copy, "--run-dir", "runs/sweep/by_hand"], check=True)
    assert saw() == ["kept, data", "kept, data"]


def test_a_module_in_a_package_finds_data_beside_the_package():
    write({"envs/maze.py": "VALUE = open(__file__[:-7] + '../maze.txt').read()", "maze.txt": "walls"})
    in_process("--algos", with_lines("import os, envs.maze; os.environ['SAW'] = envs.maze.VALUE"))
    assert saw() == ["walls"]


def test_a_run_that_has_left_its_study_does_not_resume_with_an_edited_module():
    write({"helper.py": "VALUE = 'first'"})
    in_process("--algos", with_lines(READS_HELPER))
    run = shutil.move("runs/sweep/mine/CartPole-v1__0", "alone")
    Path(run, "model.pt").unlink()
    edit("alone/config.json", "{", '{"format": 1, "algorithm": "mine", ')
    write({"helper.py": "VALUE = 'second'"})
    assert_refused(resume(run), "are not those that")
    write({"helper.py": "VALUE = 'first'"})
    assert resume(run).returncode == 0 and saw(run) == ["first", "first"]


def test_only_code_that_looks_beside_itself_gets_links_and_none_leads_to_a_run():
    write({"notes.txt": "", "elsewhere/run/config.json": "{}"})
    in_process("--algos", "dqn_gym", "--out", "runs/plain", "--", *SMALL)
    assert [path.name for path in Path("runs/plain/code").glob("*/*")] == ["dqn_gym.py"]
    in_process("--algos", with_lines("HERE = __file__"))
    assert {path.name for path in Path("runs/sweep/code").glob("*/*")} == {"mine.py", "notes.txt", "elsewhere"}
    shutil.rmtree("runs/sweep/launches")
    assert len(find_runs(Path("runs/sweep"))) == 1


def test_a_script_that_spawns_a_worker_or_reads_itself_sees_the_kept_code():
    lines = """\
import multiprocessing, pathlib
def work():
    print('the worker has', 'KEPT', 'KEPT' in pathlib.Path(__file__).read_text())
if __name__ == '__main__':
    multiprocessing.set_start_method('spawn')
    multiprocessing.Process(target=work).start()"""
    slurm = queue("--algos", with_lines(lines))
    with_lines(lines.replace("KEPT", "EDITED"))
    assert run_task(0, **slurm) == 0 and "the worker has KEPT True" in files("log")[0].read_text()


def test_the_command_in_a_stopped_runs_log_runs_the_kept_code():
    shutil.copy(ROOT / "dqn_gym.py", "mine.py")
    with interrupted("--algos", "mine.py", "--games", waiting_game(), "--", *SMALL, once=lambda: files("waiting")):
        Path("mine.py").write_text("raise SystemExit(9)")
    subprocess.run(files("log")[0].read_text().splitlines()[-1], shell=True, check=True, env=ENVIRONMENT)
    (run,) = map(RunFolder, find_runs(Path("runs")))
    assert (run.state(), run.versions()) == ("finished", ["dqn_gym"])
