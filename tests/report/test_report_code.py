"""Which runs the report takes to have had the same code, in their script and in their environment."""

import shutil
from pathlib import Path

import pytest

from dqnpro.runs.versions import declare_same, version
from support.reports import ROOT, append, edit_config, fake_run, methods, report, table


def run_of(source, seed, *later):
    folder = fake_run("mine", seed=seed, folder=f"runs/study/mine/{seed}")
    for name, text in zip(["script.py", "script-500.py"], [source, *later], strict=False):
        (folder / name).write_text(text)


def maze(seed, code, versions=None):
    """Without `versions`, a run as version 0.3 wrote it."""
    entries = {"env_versions": versions} if versions else {}
    return edit_config(fake_run("dqn_gym", "Maze-v0", seed), environment={"kwargs": {}, "code": code}, **entries)


def seeds_by_task():
    """As the folders give them, and as the runs.csv of that report must too."""
    sizes = []
    for words in (["runs", "--out", "first"], ["first"]):
        assert "have changed" not in report(*words).err
        sizes.append(sorted(table("scores", "first" if len(words) > 1 else "figures").runs))
    assert sizes[0] == sizes[1]
    return sizes[0]


def test_runs_of_a_commit_between_releases_are_ours():
    assert "have changed" not in report(ROOT / "docs/data/diagnostics/runs.csv").err
    assert table("runs").code.tolist() == ["dqn_gym"] * 15


def test_versions_that_a_launch_declared_the_same_are_pooled_with_no_flag():
    for seed, sources in enumerate([["a = 1"], ["a = 1", "b = 1"], ["b = 1"], ["c = 1"], ["a = 2"]]):
        run_of(sources[0], seed, *sources[1:])
    assert len(methods()) == 5
    study = Path("runs/study")
    declare_same(study, [version(b"a = 1"), version(b"b = 1")])
    declare_same(study, [version(b"b = 1"), version(b"c = 1")])
    assert sorted(methods("runs/study/mine", "--out", "figures").values()) == [1, 4]
    shutil.rmtree("runs")
    assert sorted(methods("figures").values()) == [1, 4]


@pytest.mark.parametrize(
    ("runs", "seeds"),
    [
        pytest.param([(1, [10]), (1, [11])], [1, 1], id="a module that the environment imports was edited"),
        pytest.param([(1, [10]), (2, [10])], [2], id="only a docstring was edited"),
        pytest.param([(1, None), (1, [10]), (1, [10])], [3], id="a run of 0.3 with the same code"),
        pytest.param([(2, None), (1, [10]), (1, [10])], [1, 2], id="a run of 0.3 with other code"),
        pytest.param([(1, None), (1, [10]), (1, [11])], [1, 1, 1], id="a run of 0.3 that could be either"),
        pytest.param([(1, None), (1, [10]), (1, [10, 11])], [1, 2], id="edited midway"),
    ],
)
def test_the_version_of_the_environment_decides_what_is_one_task(runs, seeds):
    for seed, (code, versions) in enumerate(runs):
        maze(seed, code, versions)
    assert seeds_by_task() == seeds
    report("runs", "--pool-code")
    assert table("scores").runs.tolist() == [len(runs)]


def test_an_environment_that_was_edited_midway_gets_a_note_even_if_every_seed_had_the_edit():
    folders = [maze(seed, 1, [10, 11]) for seed in range(2)]
    notes = report().err
    assert all(f"{folder}: its environment was edited" in notes for folder in folders)


def test_a_run_that_two_versions_of_its_code_trained_gets_a_note_even_alone():
    run_of("a = 1", 0, "a = 2")
    for words in (["runs", "--out", "first"], ["first", "--pool-code"]):
        assert "runs/study/mine/0: its code was edited while it was stopped" in report(*words).err


def test_an_edit_to_a_users_module_makes_another_method():
    for seed, module in enumerate(["aaa", "bbb"]):
        run_of("import helper", seed)
        append(
            Path(f"runs/study/mine/{seed}"), {"__main__": f"{version(b'import helper')}.{module}"}, file="code.jsonl"
        )
    assert len(methods()) == 2
