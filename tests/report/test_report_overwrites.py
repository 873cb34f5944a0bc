"""A report replaces only what an earlier report wrote, and never one of its inputs."""

import shutil
from pathlib import Path

import pytest

from support.reports import DATA, assert_refused, drawn, fake_run, record_compute, report, table, written

TABLE = "game;low;high;A\nFreeway;1;2;3\n"  # both --scores and --reference can read it


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


@pytest.fixture(autouse=True)
def runs():
    fake_run()
    fake_run("dqn_pro_atari")


@pytest.mark.parametrize("flag", ["--scores", "--reference"])
@pytest.mark.parametrize("name", ["scores.csv", "runs.csv"])
def test_an_input_is_never_overwritten_even_in_the_folder_of_an_earlier_report(flag, name):
    report("runs", "--out", ".")
    Path(name).write_text(TABLE)
    Path("link.csv").symlink_to(name)
    before = contents(".")
    for given in (name, "link.csv"):
        assert_refused(report("runs", flag, given, "--out", "."), given, flag, "--out")
    assert contents(".") == before


def test_no_file_is_lost_from_a_folder_that_holds_no_report():
    report()
    names = [name for name in contents("figures") if name in written() or name.startswith("gain")]
    for i, name in enumerate(names):
        Path(f"out{i}").mkdir()
        Path(f"out{i}", name).write_text("mine")
        result = report("runs", "--out", f"out{i}")
        assert b"mine" in contents(f"out{i}").values(), name
        if result.status:
            assert_refused(result, name, "--out")
            assert list(contents(f"out{i}")) == [name]


def test_a_report_goes_beside_other_files_and_spares_them_later_too():
    Path("theirs.csv").write_text("game,A\nFreeway,1\n")
    Path("gain.png").write_text("mine")
    assert report("runs/000", "--scores", "theirs.csv", "--out", ".").status == 0
    assert_refused(report("runs", "--out", "."), "gain.png")
    assert Path("gain.png").read_text() == "mine" and len(table("runs", ".")) == 1


def as_an_earlier_release_left_it(**others):
    shutil.copytree(DATA / "pair-0.3.0", "figures")
    for name, text in {".figures": "old\n", "old.png": "", "scores.tex": "old"}.items():
        Path("figures", name).write_text(text)
    for name, text in others.items():
        Path("figures", name.replace("_", ".")).write_text(text)


def test_the_files_of_an_earlier_release_are_replaced():
    as_an_earlier_release_left_it(
        compute_txt="8 runs took 0.0289 CPU hours, in", search_csv="search,method,trial,state"
    )
    assert report().status == 0
    assert "gain" in drawn() and "DQNPro" in Path("figures/scores.tex").read_text()
    assert not {"old.png", "compute.txt", "search.csv", ".figures"} & contents("figures").keys()


def test_a_users_compute_txt_is_spared_in_a_folder_that_0_3_reported_into():
    as_an_earlier_release_left_it(compute_txt="3 GPU days", search_csv="my,search")
    assert report().status == 0
    record_compute(Path("runs/000"), wall_seconds=1, cpu_seconds=1, gpu=None, sharers=1)
    assert_refused(report(), "compute.txt")
    assert (contents("figures")["compute.txt"], contents("figures")["search.csv"]) == (b"3 GPU days", b"my,search")
