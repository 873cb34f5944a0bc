"""The one reader of a run's folder."""

import fcntl
import json
import math
from pathlib import Path

import pytest

from dqnpro.errors import BadInput
from dqnpro.runs.folder import RunFolder, find_runs
from dqnpro.runs.versions import same_code, version


def folder_with(*files, rows=(), name="run"):
    path = Path(name)
    path.mkdir(parents=True)
    for file in files:
        (path / file).write_text(json.dumps({"total_timesteps": 100}) if file == "config.json" else "")
    if rows:
        (path / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.mark.parametrize(
    ("files", "asked", "state"),
    [
        ("", {}, "new"),
        ("", {"queued": True}, "queued"),
        ("log", {}, "stopped"),
        ("log failed", {"queued": True}, "failed"),
        ("config.json model.pt failed", {"total": 100}, "finished"),
        ("config.json model.pt", {"total": 101}, "stopped"),
        ("config.json model.pt diverged", {}, "diverged"),
    ],
)
def test_state(files, asked, state):
    assert RunFolder(folder_with(*files.split())).state(**asked) == state


@pytest.mark.parametrize("lock", ["log", ".lock"])
def test_a_run_is_running_while_its_lock_is_held(lock):
    path = folder_with("config.json", lock)
    with (path / lock).open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert RunFolder(path).state() == "running"
    assert RunFolder(path).state() == "stopped"


def test_the_step_is_that_of_the_last_whole_line_of_a_long_log():
    path = folder_with(rows=[{"global_step": step} for step in range(10_000)])
    with (path / "metrics.jsonl").open("a") as file:
        file.write('{"global_step": 10')
    assert RunFolder(path).step() == 9999 and RunFolder(Path("absent")).step() == 0


@pytest.mark.parametrize(("last", "score"), [([1, 2], 1.5), ([1, None], math.nan), ([], None)])
def test_the_final_score_is_that_of_the_last_step(last, score):
    rows = [{"global_step": step, "eval/episodic_return": x} for step, x in [(50, 9), *((100, x) for x in last)]]
    assert RunFolder(folder_with("config.json", rows=rows)).final_score() == pytest.approx(score, nan_ok=True)


def test_versions_are_in_the_order_in_which_they_took_over():
    path = folder_with("script-backup.py")
    sources = {"script.py": b"a = 1", "script-9.py": b"a = 2", "script-10.py": b"a = 3", "script-11.py": b"a = 1  # x"}
    for name, source in sources.items():
        (path / name).write_bytes(source)
    assert RunFolder(path).versions() == [version(b"a = 1"), version(b"a = 2"), version(b"a = 3")]


@pytest.mark.parametrize("text", ["", "[1]", '{"format": 1}', '{"format": 2}'])
def test_a_config_that_is_not_a_runs_is_refused_only_by_those_who_need_one(text):
    path = folder_with("model.pt")
    (path / "config.json").write_text(text)
    assert RunFolder(path).state(total=5) == "finished"
    with pytest.raises(BadInput, match="run/config.json"):
        RunFolder(path).checked_config()


def test_linked_runs_are_found_once():
    folder_with("config.json", name="runs/a/1")
    folder_with("config.json", name="elsewhere")
    for name, target in (("b", "a"), ("loop", "."), ("linked", "../elsewhere")):
        Path("runs", name).symlink_to(target)
    assert find_runs(Path("runs")) == [Path("runs/a/1"), Path("runs/linked")]


def test_a_damaged_record_of_same_code_is_named():
    Path("same_code.json").write_text("[1]")
    with pytest.raises(BadInput, match="same_code.json"):
        same_code(Path())
