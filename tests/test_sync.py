"""`make sync` gives each agent the base's text around its own blocks, whatever came before."""

import shutil
import subprocess
from pathlib import Path

import pytest
import sync

from support.agents import ROOT

NAMES = sorted(path.name for pattern in ("*_atari.py", "*_gym.py") for path in ROOT.glob(pattern))
ORIGINAL = {name: (ROOT / name).read_text() for name in NAMES}


@pytest.fixture(autouse=True)
def repository(in_empty_folder):
    for name in ["Makefile", *NAMES]:
        shutil.copy(ROOT / name, name)
    shutil.copytree(ROOT / "tools", "tools")


def edit(old, new, name="dqn_atari.py"):
    assert old in (text := Path(name).read_text())
    Path(name).write_text(text.replace(old, new))


def make_sync():
    return subprocess.run(["make", "sync"], capture_output=True, text=True)


def texts():
    return {name: Path(name).read_text() for name in NAMES}


def test_the_agents_are_in_step():
    assert make_sync().returncode == 0
    assert texts() == ORIGINAL, "run `make sync`"


def test_edit_sync_edit_again_sync_revert_sync():
    line = "loss.backward()"  # just before a block
    for new in ("loss.backward()  # an edit", "loss.backward()  # another", "loss.backward()"):
        edit(line, new)
        assert make_sync().returncode == 0
        assert texts() == {name: text.replace("loss.backward()", new) for name, text in ORIGINAL.items()}
        line = new


def test_an_edit_of_a_block_reaches_only_the_agents_that_take_it_from_the_base():
    for old in ("    # <<< flags\n", "        # <<< step\n", "Mnih et al."):
        edit(old, "# an edit\n" + old)
    make_sync()
    edits = {name: text.count("# an edit") for name, text in texts().items()}
    assert (edits["dqn_pro_atari.py"], edits["dqn_fr_atari.py"]) == (0, 1)


def test_an_edit_outside_an_agents_own_blocks_is_printed_as_it_is_undone():
    edit("loss.backward()", "my_idea(loss)", "dqn_pro_atari.py")
    assert "-        my_idea(loss)" in make_sync().stdout and texts() == ORIGINAL


@pytest.mark.parametrize(
    ("name", "old", "new", "named"),
    [
        ("dqn_pro_atari.py", "        # <<< step\n", "", "'step' is never closed"),
        ("dqn_atari.py", "        # >>> step\n", "", "step' closes no block"),
        ("dqn_pro_atari.py", "blocks: flags, step", "blocks: flags, stpe", "'stpe'"),
        ("dqn_pro_atari.py", "# This agent's own blocks", "#", "own blocks: NAME"),
        ("dqn_per_atari.py", "learn, prioritised replay", "learn", "'prioritised replay' is neither"),
        ("dqn_atari.py", " step\n", " between\n", "step"),
    ],
)
def test_broken_marks_are_named_and_nothing_is_written(name, old, new, named):
    edit("loss.backward()", "loss.backward()  # an edit")
    edit(old, new, name)
    before, result = texts(), make_sync()
    assert result.returncode != 0 and named in result.stderr and texts() == before


def test_an_owned_block_replaces_those_inside_it_and_a_new_one_stays_where_it_is():
    top = '"""{}"""\n# This agent\'s own blocks: {}\n'
    base = top.format("base", "all") + "a\n# >>> x\n# >>> y\nb\n# <<< y\n# <<< x\nc\n# >>> z\nd\n# <<< z\n"
    own = "# >>> x\nB\n# <<< x\n\n# >>> new\nN\n# <<< new\n"
    agent = top.format("mine", "x, new") + "old\n" + own + "old\n"
    assert sync.spliced(base, agent) == top.format("mine", "x, new") + "a\n" + own + "c\n# >>> z\nd\n# <<< z\n"
