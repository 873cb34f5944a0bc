"""dqnpro/scripts.py: which scripts are imported, and what is known of the others."""

from pathlib import Path

import pytest

from dqnpro.errors import BadInput
from dqnpro.scripts.script import ROOT, Flag, find_script
from support.launcher import stand_in


def test_our_agents_are_found_by_their_short_names():
    script = find_script("dqn_pro")
    assert (script.path, script.is_agent) == (ROOT / "dqn_pro_atari.py", True)
    assert "c" in script.flags and "kappa" not in script.flags


def test_a_flag_says_whether_it_takes_a_number_several_words_or_a_choice():
    flags = find_script("dqn_gym").flags
    assert (flags["gamma"], flags["n-step"], flags["exploration-steps"]) == (Flag(float), Flag(int), Flag(int))
    assert (flags["hidden-sizes"], flags["loss"]) == (Flag(several=True), Flag(choices=("mse", "huber")))
    assert flags["env-kwargs"] == flags["double"] == flags["device"] == Flag()


def test_copies_of_one_name_are_separate_modules_and_find_their_neighbours():
    scripts = []
    for name in ("left", "right"):
        Path(name).mkdir()
        Path(name, f"beside_{name}.py").write_text(f"SIDE = '{name}'")
        path = Path(stand_in(f"{name}/script.py"))
        path.write_text(f"from beside_{name} import SIDE\n{path.read_text()}")
        scripts.append(find_script(str(path)))
    assert [script.module.SIDE for script in scripts] == ["left", "right"]


@pytest.mark.parametrize("code", ["", "def find_game(name): ...\n"])
def test_a_script_that_might_train_when_imported_is_only_read(code):
    Path("plain.py").write_text(f"{code}class Args:\n    my_rate: float = 1\nopen('imported', 'w')\n")
    script = find_script("plain.py")
    assert (script.is_agent, script.flags) == (False, {"my-rate": Flag(float)}) and not Path("imported").exists()


@pytest.mark.parametrize("code", ["def (", "import not_installed\ndef checked(): ...\ndef parse_args(): ..."])
def test_a_script_that_cannot_be_loaded_is_named(code):
    Path("mine.py").write_text(code)
    with pytest.raises(BadInput, match="cannot load .*mine.py"):
        find_script("mine.py")
