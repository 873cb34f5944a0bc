"""tools/sync.py gives each agent the base's sections, except for those that come from elsewhere."""

import shutil
from pathlib import Path

import pytest
import sync

from support.agents import LEARNERS, ROOT

ORIGINAL = {f"{name}.py": (ROOT / f"{name}.py").read_text() for name in LEARNERS}


@pytest.fixture(autouse=True)
def repository(in_empty_folder):
    for name in ORIGINAL:
        shutil.copy(ROOT / name, name)


def edit(name, old, new):
    assert old in (text := Path(name).read_text())
    Path(name).write_text(text.replace(old, new))


def changed():
    return {name for name, text in ORIGINAL.items() if Path(name).read_text() != text}


def test_the_agents_are_in_step():
    sync.main()
    assert not changed(), "run `make sync`"


@pytest.mark.parametrize(
    ("name", "line", "reached"),
    [
        ("dqn_atari.py", "class Run:", set(ORIGINAL)),
        ("dqn_atari.py", "class Replay:", set(ORIGINAL) - {"dqn_gym.py"}),
        ("dqn_atari.py", "class Agent:", {"dqn_atari.py"}),
        ("dqn_per_atari.py", "class SumTree:", {"dqn_per_atari.py", "rainbow_pro_atari.py"}),
        ("dqn_gym.py", "class Replay:", {"dqn_gym.py"}),
    ],
)
def test_an_edit_reaches_the_agents_that_take_its_section_and_so_does_its_undoing(name, line, reached):
    edit(name, line, line + "  # an edit")
    sync.main()
    assert changed() == reached
    edit(name, "  # an edit", "")
    sync.main()
    assert not changed()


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
