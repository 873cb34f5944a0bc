"""runs.csv and curves.csv, in place of the run folders."""

import shutil
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from support.reports import (
    DATA,
    append,
    assert_refused,
    curves,
    drawn,
    fake_run,
    fake_seeds,
    methods,
    report,
    table,
    written,
)

OLD_NAMES = {"Double FR preset=classic": "FR preset=classic", "DQNPro hidden_sizes=[16, 16] (tuned)": "DQNPro (tuned)"}
AWKWARD = ["007", "true", "null", "", " a", "=a, b", "'-a", '"', "a;b\tc\n", "1e3", "κ", "inf", "nan", [1, 2], {"a": 1}]
FLOATS = partial(st.floats, allow_subnormal=False)  # an agent that ran in this process has flushed those to zero
VALUES = st.none() | st.booleans() | st.integers(-9, 10**9) | FLOATS() | st.text() | st.sampled_from(AWKWARD)
RUNS = st.fixed_dictionaries(
    {
        "script": st.sampled_from(["dqn_atari", "dqn_pro_atari", "dqn_gym", "-mine"]),
        "game": st.sampled_from(["Freeway", "my_package:Maze-v0"]),
        "seed": st.integers(0, 2),
        "scores": st.lists(FLOATS(-9, 9), min_size=1, max_size=4),
        "end": st.sampled_from(["model.pt", "model.pt", "diverged", "checkpoint.pt"]),
    },
    optional={"score": VALUES, "Depth": VALUES},
)


@settings(max_examples=10)
@given(st.lists(RUNS, min_size=1, max_size=6))
def test_a_report_from_its_own_pair_is_the_same(runs):
    with tempfile.TemporaryDirectory(dir=".") as folder, chdir(folder):
        for run in runs:
            append(fake_run(**run), {"global_step": 1000, "=mine": -0.5})
        first = report("runs", "--metric", "=mine", "--out", "first")
        again = report("first", "--metric", "=mine", "--out", "again")
        assert first.status == again.status == 0 and "have changed" not in again.err
        assert first.out.replace("first", "again") == again.out and drawn("first") == drawn("again")
        for name in (written("first") | written("again")) - {"notes.txt"}:
            assert Path("first", name).read_bytes() == Path("again", name).read_bytes()


@pytest.mark.parametrize(("release", "words"), [("0.2.0", ["--metric", "=mine"]), ("0.3.0", [])])
def test_the_tables_of_a_release_open_whole(release, words):
    old = DATA / f"pair-{release}"
    assert "have changed" not in report(old, *words).err
    for name, keys in (("scores", "method"), ("runs", "run"), ("curves", ["run", "metric"])):
        before = table(name, old).replace(OLD_NAMES)
        before, after = (x.sort_values(keys, kind="stable", ignore_index=True) for x in (before, table(name)))
        after = after[before.columns].where(before.notna())  # a later release may fill a cell that was empty
        pd.testing.assert_frame_equal(before, after, rtol=1e-14, check_dtype=False)


def test_the_aggregates_of_0_2_0_are_unchanged():
    report(DATA / "pair-0.2.0")
    before, after = (table("summary", x).set_index("method") for x in (DATA / "pair-0.2.0", "figures"))
    before = before[["mean", "median", "iqm", "optimality_gap"]].dropna()
    pd.testing.assert_frame_equal(before, after.loc[before.index, before.columns], rtol=1e-14)


def test_a_study_is_drawn_from_its_parts():
    for part, seeds in (("one", [0, 1]), ("two", [2])):
        for seed in seeds:
            fake_run("dqn_gym", "CartPole-v1", seed, [0, 100 + seed])
        report("runs", "--out", f"data/{part}")
        shutil.rmtree("runs")
    for words in (["data"], ["data/one", "data/two/runs.csv", "data/two/curves.csv"], ["."], ["."]):
        result = report(*words)
        assert "left out" not in result.err and table("summary").runs.item() == 3
    assert curves(result.figures["learning_curves"]) == [[0, 101]]


def test_stored_runs_pool_with_runs_that_have_a_new_flag():
    fake_run("mine")
    report("runs", "--out", "old")
    shutil.rmtree("runs")
    fake_run("mine", seed=1, depth=2)
    report("runs", "--out", "new")
    assert methods("old", "runs") == methods("old", "new") == {"mine": 2}


def test_a_pair_among_run_folders_is_read_and_a_run_counts_once():
    _, gone = fake_seeds([1, 2])
    stopped = fake_run(seed=2, end="checkpoint.pt")
    report("runs", "--out", "runs/report")
    shutil.rmtree(gone)
    (stopped / "model.pt").touch()
    assert report().err == "" and table("summary").runs.item() == 3


def test_a_pair_among_the_inputs_may_be_the_output():
    for seed, part in enumerate(["all", "new"]):
        report(fake_run(seed=seed), "--out", f"d/{part}")
    assert "d/all/runs.csv is among the inputs" in report("d", "--out", "d/all").err
    assert table("runs", "d/all").seed.tolist() == [0, 1] and not list(Path().glob("d/all/earlier*"))


@pytest.mark.parametrize("other", [{"seed": 1}, {"scores": [2]}], ids=["another seed", "another result"])
def test_a_pair_with_other_runs_is_set_aside(other):
    report(fake_run())
    stored = Path("figures/runs.csv").read_bytes()
    assert "now figures/earlier-1-runs.csv" in report(fake_run(**other)).err
    assert "now figures/earlier-2-runs.csv" in report(fake_run(seed=2)).err
    assert Path("figures/earlier-1-runs.csv").read_bytes() == stored
    assert methods("figures/earlier-1-runs.csv") == {"DQN": 1}


def test_a_pair_that_holds_nothing_more_is_replaced():
    fake_run(scores=[1, 2])
    stopped = fake_run(seed=1, end="checkpoint.pt")
    report("runs", "--out", "runs/report")
    (stopped / "model.pt").touch()
    assert report("runs", "--out", "runs/report", "--last-evals", 2).status == 0
    assert table("runs", "runs/report").normalised.tolist() == approx([1.5, 1])
    assert not list(Path().glob("runs/report/earlier*"))


@pytest.mark.parametrize("name", ["runs.csv", "curves.csv"])
def test_a_table_to_which_the_user_added_a_column_is_set_aside(stored, name):
    edit(name, lambda text: text.replace("\n", ",remark\n"))
    annotated = Path("data", name).read_bytes()
    assert report("data", "--out", "data").status == 0
    assert Path(f"data/earlier-1-{name}").read_bytes() == annotated


def test_a_column_named_label_that_the_user_added_to_an_older_table_stays_theirs(stored):
    table("runs", "data").drop(columns="label_flags").assign(label="good").to_csv("data/runs.csv", index=False)
    report("data", "--out", "data")
    assert table("summary", "data").method.item() == "DQN" and set(table("earlier-1-runs", "data").label) == {"good"}


def test_a_diverged_run_is_the_same_run_under_any_reference():
    fake_seeds([1, None], "dqn_gym", "Maze-v0")
    Path("reference.csv").write_text("game,low,high\nMaze-v0,0,2\n")
    for _ in range(2):
        assert report("runs", "--reference", "reference.csv").status == 0
    assert not list(Path().glob("figures/earlier*"))


def test_a_users_own_runs_csv_is_neither_read_nor_lost():
    fake_run()
    Path("runs/runs.csv").write_text("my,table\n")
    assert "runs/runs.csv: left out" in report("runs", "--out", "runs").err
    assert Path("runs/earlier-1-runs.csv").read_text() == "my,table\n"


@pytest.fixture
def stored():
    fake_seeds([1, 2])
    report("runs", "--out", "data")


def edit(name, change):
    path = Path("data", name)
    path.write_bytes(change(path.read_text()).encode())


@pytest.mark.parametrize("separator", ",;\t")
def test_tables_that_a_spreadsheet_saved_are_read(stored, separator):
    def resaved(text):
        head, *rows = text.replace("False", "FALSE").replace("0.0001", "1.00E-04").splitlines()
        lines = ["", f"{head},remark", *(f"{row},{i}" for i, row in enumerate(reversed(rows))), "," * head.count(",")]
        return "\ufeff" + "\r\n".join(lines).replace(",", separator) + "\r\n"

    edit("runs.csv", resaved)
    edit("curves.csv", resaved)
    assert report("data").err == "" and table("summary")["mean"].item() == approx(1.5)
    assert methods("data", "runs") == {"DQN": 2}


def test_a_header_in_capitals_names_the_same_settings(stored):
    head = Path("data/runs.csv").read_text().splitlines()[0]
    edit("runs.csv", lambda text: text.replace(head, head.upper()))
    assert report("data").err == "" and table("summary").method.tolist() == ["DQN"]


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("runs.csv", {",": ";", "0.99": "0,99"}, ["line 2", "'0,99'", "decimal commas"]),
        ("curves.csv", {",": ";", ".": ","}, ["line 2", "decimal commas"]),
        ("runs.csv", {",59.2,": ",n/a,"}, ["line 3", "score", "'n/a'"]),
        ("runs.csv", {",finished,": ",done,"}, ["state", "'done'"]),
        ("runs.csv", {",finished,": ","}, ["line 2", "cells"]),
        ("runs.csv", {",finished,": ",finished,,"}, ["line 2"]),
        ("runs.csv", {",state,": ",status,"}, ["state is not among them"]),
        ("runs.csv", {",method,": ",score,"}, ["two columns are named score"]),
        ("runs.csv", {",env_kwargs,": ",old,", ",method,": ",env_kwargs,"}, ["line 2", "env_kwargs", "JSON"]),
        ("curves.csv", {",1000,": ",1000.5,"}, ["step", "whole"]),
        ("curves.csv", {"\nr": "\nx"}, ["2 points", "holds 0"]),
    ],
)
def test_a_table_that_could_be_misread_is_refused(stored, name, changes, words):
    for old, new in changes.items():
        edit(name, lambda text, old=old, new=new: text.replace(old, new))
    assert_refused(report("data"), name, *words)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [(",pro,", ",PRO,", "have changed"), ("config/gamma", "Gamma", "have changed"), (",59.2,", ",,", "no final score")],
)
def test_a_cell_that_was_altered_gets_a_note(stored, old, new, words):
    edit("runs.csv", lambda text: text.replace(old, new))
    assert words in report("data").err


def test_bad_input(stored):
    assert_refused(report("data", "--last-evals", 2), "--last-evals 1")
    assert_refused(report("data/summary.csv"), "runs.csv")
    edit("runs.csv", lambda text: text.splitlines()[0])
    assert_refused(report("data"), "no run")
    Path("data/curves.csv").write_bytes(b"\x81\xff")
    assert_refused(report("data"), "UTF-8")
    Path("data/curves.csv").unlink()
    assert_refused(report("data"), "no data/curves.csv")
    assert_refused(report("data/runs.csv"), "no data/curves.csv")
