"""tools/sync.py carries the base's changes to each agent, except where the agent has text of its own."""

import shutil
from pathlib import Path

import pytest
import sync

from dqnpro.runs import history
from dqnpro.runs.algorithms import SCRIPTS

ROOT = Path(__file__).parents[2]
ORIGINAL = {f"{name}.py": (ROOT / f"{name}.py").read_text() for name in SCRIPTS}
STORED = history.HISTORY.read_bytes()


@pytest.fixture(autouse=True)
def repository(in_empty_folder, monkeypatch):
    for name in [*ORIGINAL, "pyproject.toml"]:
        shutil.copy(ROOT / name, name)
    monkeypatch.setattr(history, "HISTORY", Path(shutil.copy(history.HISTORY, ".")))
    monkeypatch.setattr("history.checksum", lambda source: "x0")  # which is slow
    yield
    history.originals.cache_clear()


def edit(name, old, new):
    assert old in (text := Path(name).read_text())
    Path(name).write_text(text.replace(old, new))


def changed():
    return {name for name, text in ORIGINAL.items() if Path(name).read_text() != text}


def test_the_agents_are_in_step():
    sync.main()
    assert not changed() and history.HISTORY.read_bytes() == STORED, "run `make sync`"


@pytest.mark.parametrize(
    ("name", "line", "reached"),
    [
        ("dqn_atari.py", "class Run:", set(ORIGINAL)),
        ("dqn_atari.py", "class Replay:", set(ORIGINAL) - {"dqn_gym.py"}),
        ("dqn_atari.py", "class Agent:", set(ORIGINAL)),
        ("dqn_pro_atari.py", "class Agent:", {"dqn_pro_atari.py"}),
        ("dqn_per_atari.py", "class SumTree:", {"dqn_per_atari.py", "rainbow_pro_atari.py"}),
        ("dqn_gym.py", "class Replay:", {"dqn_gym.py"}),
    ],
)
def test_an_edit_reaches_the_agents_that_share_its_text_and_so_does_its_undoing(name, line, reached):
    edit(name, line, line + "  # an edit")
    sync.main()
    assert changed() == reached
    edit(name, "  # an edit", "")
    sync.main()
    assert not changed()


def test_an_agent_keeps_its_own_text_with_one_warning_and_gets_the_rest_of_the_change(capsys):
    edit("dqn_atari.py", 'env_id: str = "Breakout"', 'env_id: str = "Pong"')
    edit("dqn_atari.py", "class Agent:", "class Agent:  # an edit")
    sync.main()
    assert 'env_id: str = "Pong"' in Path("dqn_fr_atari.py").read_text()
    assert Path("dqn_gym.py").read_text() == ORIGINAL["dqn_gym.py"].replace("class Agent:", "class Agent:  # an edit")
    warning = capsys.readouterr().err
    assert warning.startswith("warning: dqn_gym.py keeps") and warning.count("warning") == 1 and '"Pong"' in warning
    sync.main()
    assert capsys.readouterr() == ("", "")


def test_an_edit_that_was_also_made_by_hand_is_not_made_twice():
    for name in ("dqn_atari.py", "dqn_gym.py"):
        edit(name, "class Agent:", "# a new line\nclass Agent:")
    sync.main()
    assert {Path(name).read_text().count("# a new line") for name in ORIGINAL} == {1}


def test_the_history_gains_each_new_version_in_a_few_bytes():
    edit("dqn_atari.py", "class Run:", "class Run:  # an edit")
    sync.main()
    assert {f"{name}.py": x.source for name, x in history.current().items()} == {
        name: Path(name).read_text() for name in ORIGINAL
    }
    now = history.HISTORY.read_bytes()
    assert now.startswith(STORED) and len(now) - len(STORED) < 200 * len(ORIGINAL)


def test_a_users_copy_is_left_alone():
    mine = ORIGINAL["dqn_atari.py"].replace("class Run:", "class Run:  # mine")
    Path("my_atari.py").write_text(mine)
    sync.main()
    assert Path("my_atari.py").read_text() == mine


def test_an_edit_in_the_wrong_file_is_printed_as_it_is_undone(capsys):
    edit("dqn_pro_atari.py", "class Run:", "class MyRun:")
    sync.main()
    assert "-class MyRun:" in capsys.readouterr().out and not changed()


@pytest.mark.parametrize(
    ("name", "old", "new", "named"),
    [
        ("dqn_pro_atari.py", "# ---- Log -", "# ---- Mine -", "'Mine', which is neither"),
        ("dqn_pro_atari.py", "# ---- Log -", "# ---- Run -", "has one twice"),
        ("dqn_gym.py", "# ---- Replay -", "# Replay", "lacks the section 'Replay'"),
    ],
)
def test_a_broken_heading_is_named_and_nothing_is_written(name, old, new, named):
    edit("dqn_atari.py", "class Run:", "class Run:  # an edit")
    edit(name, old, new)
    with pytest.raises(SystemExit, match=named):
        sync.main()
    assert changed() == {"dqn_atari.py", name}
