"""The command: its bad input, what it prints, and which files it leaves."""

import io
import os
import shutil
import signal
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pytest

import plot_results
from dqnpro.__main__ import main as dqnpro
from dqnpro.report.figures import drawings
from support.reports import ROOT, assert_refused, drawn, fake_run, fake_seeds, report, written


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("missing", "missing"),
        ("empty", "no run"),
        (". --last-evals 0", "--last-evals"),
        (". --dopamine .", "--dopamine"),
        (". --scores empty", "--scores"),
        (". --width 0.5", "--width"),
        (". --width nan", "--width"),
        (". --out runs/000/model.pt/inner", "--out"),
        (". --metric losses/none", "losses/none"),
        (". --metric a/b a.b", "--metric"),
        (". --baseline Rainbow", "['DQN', 'DQNPro']"),
        (". --baseline DQN Rainbow", "Rainbow"),
        (". --baseline", "--baseline"),
        (". --at 0", "--at"),
        (". --at 1001", "the furthest is at step 1000"),
        (". --at 500", "451–500"),
        (". --metric q_values", "did you mean losses/q_values?"),
        (". --score auc --at 1000", "--at"),
        (". --x time", "charts/SPS"),
        (". --x time --dopamine .", "--dopamine"),
        (". --only Rainbow", "--only"),
        (". --only DQNPro --baseline DQN", "--baseline"),
        (". --order Rainbow", "--order"),
        (". --rename Rainbow Ours", "--rename"),
        (". --rename DQN DQNPro", "the same name"),
    ],
)
def test_bad_input(words, named):
    Path("empty").mkdir()
    fake_run()
    fake_run("dqn_pro_atari")
    assert_refused(report(*words.split()), named)
    assert not Path("figures").exists()


def test_raw_scores_are_printed_and_so_are_the_aggregates_of_games_that_have_a_reference():
    fake_seeds([0.0003, 0.0005], game="Pooyan")
    result = report()
    assert "DQN     0.000400 ± 0.000141 (n=2)" in result.out and "IQM" not in result.out
    assert "known for Pooyan" in result.err and "give --reference" in result.err
    fake_run(game="Pong")
    assert "Human-normalised final score" in report().out


def test_a_folder_that_cannot_be_written_is_status_1():
    fake_run()
    Path("figures/.runs.csv").mkdir(parents=True)
    result = report()
    assert result.status == 1 and len(result.err.splitlines()) == 1


def test_figures_have_truetype_fonts_and_a_letter_that_they_lack_gets_a_note():
    fake_run("我$\\x$", game="Pooyan")
    assert "missing from font" in report("runs", draw=True).err + Path("figures/notes.txt").read_text()
    assert drawn() == {"learning_curves", "sync_distance"}
    assert Path("figures/learning_curves.png").read_bytes().startswith(b"\x89PNG")
    pdf = Path("figures/learning_curves.pdf").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf


def test_a_terminal_without_greek_and_a_closed_pipe_lose_nothing(monkeypatch):
    fake_run("κ", game="Pooyan")
    monkeypatch.setattr(drawings, "save_all", lambda _, out, *__: (out / "last.pdf").touch())
    monkeypatch.setattr(sys, "stdout", screen := io.TextIOWrapper(io.BytesIO(), "latin-1"))
    monkeypatch.setattr(sys, "argv", ["plot_results.py", "runs"])
    assert plot_results.main() == 0 and rb"\u03ba" in screen.buffer.getvalue()
    reader, gone = os.pipe()
    os.close(reader)
    with open(gone, "w", buffering=1) as pipe, redirect_stdout(pipe), redirect_stderr(pipe):
        assert dqnpro(["report", "runs", "--out", "piped"]) == 128 + signal.SIGPIPE
    assert sorted(os.listdir("piped")) == sorted(os.listdir("figures"))


def test_help_does_not_wait_for_the_libraries():
    code = "import sys, dqnpro.commands.report; sys.exit(bool({'pandas', 'scipy', 'matplotlib'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


def test_nothing_is_written_that_has_nothing_in_it():
    fake_run(game="Pooyan", scores=[], end="checkpoint.pt")
    assert report().figures == {}
    shutil.rmtree("runs")
    fake_run()
    report("runs", "--out", "one")
    tables = {f"{name}.{suffix}" for name in ("summary", "scores") for suffix in ("csv", "md", "tex")}
    assert written("one") == tables | {"runs.csv", "curves.csv"}


def test_a_second_report_removes_the_firsts_figures_and_no_others():
    dqn, _ = fake_run(), fake_run("dqn_pro_atari")
    Path("figures").mkdir()
    Path("figures/difference.pdf").touch()
    report("runs", "--metric", "losses/q_values")
    assert {"gain", "metric_losses_q_values"} <= drawn()
    mine = [Path("figures", name) for name in ("difference.pdf", "gain_final.pdf", "metric_mine.png", "gain.svg")]
    for path in mine[1:]:
        path.touch()
    report(dqn)
    assert not {"gain", "improvement", "metric_losses_q_values"} & drawn() and all(path.exists() for path in mine)


def test_the_reports_notes_are_replaced_and_a_users_are_spared():
    notes = Path("figures/notes.txt")
    stopped = fake_run(end="checkpoint.pt")
    report()
    assert "unfinished" in notes.read_text()
    (stopped / "model.pt").touch()
    report()
    assert not notes.exists()
    notes.write_text("mine")
    for _ in range(2):
        assert "report-notes.txt" in report().err and notes.read_text() == "mine"
    assert "may be your own" in Path("figures/report-notes.txt").read_text()
