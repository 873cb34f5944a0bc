"""Loading an agent, and asking it about its flags."""

import re
import sys
from pathlib import Path

import pytest

from dqnpro.errors import BadInput
from dqnpro.scripts.flags import Flag
from dqnpro.scripts.kept import ROOT
from dqnpro.scripts.processes import import_for_forking
from dqnpro.scripts.script import close_scripts, find_script
from support.launcher import edit, stand_in, with_lines


@pytest.fixture(autouse=True)
def scripts_closed():
    yield
    close_scripts()


def test_our_agents_are_found_by_their_short_names():
    script = find_script("dqn_pro")
    assert script.path == ROOT / "dqn_pro_atari.py" and "c" in script.flags and "kappa" not in script.flags


def test_a_flag_says_whether_it_takes_a_number_several_words_or_a_choice():
    flags = find_script("dqn_gym").flags
    assert (flags["gamma"], flags["n-step"], flags["exploration-steps"]) == (Flag(float), Flag(int), Flag(int))
    assert (flags["hidden-sizes"], flags["loss"]) == (Flag(several=True), Flag(choices=("mse", "huber")))
    assert flags["env-kwargs"] == flags["double"] == flags["device"] == Flag()


def test_each_script_has_its_own_modules_and_none_is_loaded_here():
    for name in ("left", "right"):
        with_lines("from helper import SIDE", f"{name}/mine.py")
        Path(name, "helper.py").write_text(f"SIDE = '{name}'")
    assert [find_script(f"{name}/mine.py").call(getattr, "SIDE") for name in ("left", "right")] == ["left", "right"]
    assert "helper" not in sys.modules


def test_a_script_that_might_train_when_imported_is_only_read():
    Path("plain.py").write_text("open('imported', 'w')\n")
    with pytest.raises(BadInput, match="not a copy of an agent: it lacks `if __name__"):
        find_script("plain.py")
    assert not Path("imported").exists()


def test_a_script_that_is_no_agent_is_refused_with_the_name_that_it_lacks():
    edit(stand_in(), "def find_game", "def spell_game")
    with pytest.raises(BadInput, match="stand_in.py is not a copy of an agent: it lacks find_game"):
        find_script("stand_in.py")


@pytest.mark.parametrize("code", ["def (", "import not_installed", "raise SystemExit(0)"])
def test_a_script_that_cannot_be_loaded_is_named(code):
    with pytest.raises(BadInput, match="cannot load .*mine.py"):
        find_script(with_lines(code))


def test_a_script_may_set_up_its_output_as_it_loads(capfd):
    lines = "import faulthandler, sys; faulthandler.enable(); sys.stdout.reconfigure(); print('κ')"
    find_script(with_lines(lines)).call(print, "again")
    assert re.fullmatch(r"κ\n<module .*> again\n", capfd.readouterr().err)


def test_ctrl_c_is_not_lost_in_a_library_that_catches_it_as_it_is_imported(monkeypatch):
    Path("slow_library.py").write_text("import signal\ntry: signal.raise_signal(2)\nexcept KeyboardInterrupt: pass")
    monkeypatch.syspath_prepend(Path.cwd())
    with pytest.raises(KeyboardInterrupt):
        import_for_forking("slow_library")
