"""runs.csv and curves.csv, in place of the run folders."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from pytest import approx

import plot_results as plot
from reports import append, curves, drawn, fake_run, fake_seeds, figures, legend, report, table
from support.agents import assert_refused

TABLES = ["summary", "scores", "improvement", "gain", "difference", "runs", "curves"]


def read_back(*folders):
    pairs = (plot.pair_of(Path(folder, "runs.csv")) for folder in folders)
    return plot.group([run for pair in pairs for run in plot.read_pair(*pair, 1, print)], print)


def test_a_report_from_its_own_tables_is_the_same():
    for game in ("Freeway", "Pooyan"):
        fake_seeds([1.1, 2.3, None], game=game)
        fake_seeds([3, 1 / 3, 2], "dqn_pro_atari", game)
    append(fake_run(seed=3, scores=range(7), end="checkpoint.pt"), {"global_step": 1000, "=mine": -0.5})
    for awkward in ("007", "true", "", "=a, b", None, -1, [1, 2], False):
        fake_run("-mine", score=awkward)
    first = report("runs", "--metric", "=mine", "--out", "first")
    shutil.rmtree("runs")
    again = report("first", "--metric", "=mine", "--out", "again")
    assert "changed" not in again.err
    assert first.out.replace("first", "again") == again.out and drawn("first") == drawn("again")
    for name in TABLES:
        pd.testing.assert_frame_equal(table(name, "first"), table(name, "again"))
    assert len(table("runs", "first")) == 21 and len(table("summary", "first")) == 10


def test_a_study_is_drawn_from_its_parts():
    for part, seeds in (("one", [0, 1]), ("two", [2])):
        for seed in seeds:
            for period in (100, 500):
                for gap, flags in ((0, {}), (5, {"c": 0.0125})):
                    flags |= {"target_network_frequency": period}
                    fake_run("dqn_gym", "CartPole-v1", seed, [0, period + gap + seed], **flags)
        report("runs", "--out", f"data/{part}")
        shutil.rmtree("runs")
    for words in (["data"], ["data/one", "data/two/runs.csv", "data/two/curves.csv"], ["."], ["."]):
        assert "left out" not in report(*words).err and table("summary").runs.tolist() == [3] * 4

    draws = figures(read_back("data/one", "data/two"))
    assert curves(draws["learning_curves"])[0] == [0, 101]
    against = draws["score_against_period_by_game"]
    assert curves(against) == [[101, 501], [106, 506]] and legend(against) == ["DQN", "DQNPro"]
    bar = against().axes[0].collections[0].get_segments()[0][:, 1]
    assert bar == approx([101 - 2.91999 / 3**0.5, 101 + 2.91999 / 3**0.5])


def test_stored_runs_pool_with_folders_that_have_a_new_flag():
    fake_run("mine")
    report("runs", "--out", "old")
    shutil.rmtree("runs")
    config = fake_run("mine", seed=1, depth=2) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"defaults": {"depth": 2}}))
    report("runs", "--out", "new")
    for words in (["old", "runs"], ["old", "new"]):
        report(*words)
        assert table("summary")[["method", "runs"]].values.tolist() == [["mine", 2]]


def test_an_earlier_report_among_the_run_folders_is_not_read():
    gone, _ = fake_run(), fake_run(seed=1)
    report("runs", "--out", "runs/report")
    shutil.rmtree(gone)
    report("runs")
    assert table("summary").runs.item() == 1


@pytest.fixture
def stored():
    fake_seeds([1, 2])
    report("runs", "--out", "data")


def edit(name, change):
    path = Path("data", name)
    path.write_bytes(change(path.read_text()).encode())


def test_tables_that_a_spreadsheet_saved_are_read(stored):
    def resaved(text):
        head, *rows = text.replace("False", "FALSE").replace("0.0001", "1.00E-04").splitlines()
        lines = [f"{head},remark", *(f"{row},{i}" for i, row in enumerate(reversed(rows))), "," * (head.count(",") + 1)]
        return "\ufeff" + "\r\n".join(lines) + "\r\n"

    edit("runs.csv", resaved)
    edit("curves.csv", resaved)
    assert "changed" not in report("data", "runs").err
    assert table("summary")[["method", "runs", "mean"]].values.tolist() == [["DQN", 2, approx(1.5)]]


def test_a_header_in_capitals_names_the_same_settings(stored):
    head = Path("data/runs.csv").read_text().splitlines()[0]
    edit("runs.csv", lambda text: text.replace(head, head.upper()))
    assert "changed" not in report("data").err and table("summary").method.tolist() == ["DQN"]


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("runs.csv", ",", ";", ["line 1", "commas"]),
        ("runs.csv", ",0.99,", ',"0,99",', ["line 2", "'0,99'"]),
        ("runs.csv", ",59.2,", ",n/a,", ["score", "'n/a'"]),
        ("runs.csv", ",finished,", ",done,", ["state", "'done'"]),
        ("runs.csv", ",finished,", ",", ["cells"]),
        ("curves.csv", ",1000,", ",1000.5,", ["step", "whole"]),
        ("curves.csv", "\nr", "\nx", ["2 points", "holds 0"]),
    ],
)
def test_a_table_that_could_be_misread_is_refused(stored, name, old, new, words):
    edit(name, lambda text: text.replace(old, new))
    assert_refused(report("data"), name, *words)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [(",mse,", ",MSE,", "have changed"), ("config/gamma", "Gamma", "have changed"), (",59.2,", ",,", "no final score")],
)
def test_a_cell_that_was_altered_gets_a_note(stored, old, new, words):
    edit("runs.csv", lambda text: text.replace(old, new))
    assert words in report("data").err


def test_bad_input(stored):
    assert_refused(report("data", "--last-evals", 2), "--last-evals 1")
    assert_refused(report("data", "--out", "data"), "overwrite")
    assert_refused(report("data/summary.csv"), "runs.csv")
    edit("runs.csv", lambda text: text.splitlines()[0])
    assert_refused(report("data"), "no run")
    Path("data/curves.csv").write_bytes(b"\xff\xfe")
    assert_refused(report("data"), "UTF-8")
    Path("data/curves.csv").unlink()
    assert_refused(report("data"), "no data/curves.csv")
