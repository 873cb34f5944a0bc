"""The scripts stand alone, and stay in step."""

import ast
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from helpers import AGENTS, ROOT, every_agent
from packaging.requirements import Requirement

SCRIPTS = sorted(ROOT.glob("*.py"))
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def outside_blocks(path):
    code = re.sub(r'""".*?"""', "", Path(path).read_text(), count=1, flags=re.DOTALL)
    return re.sub(r"(# >>> algorithm: \w+\n).*?# <<<", r"\1", code, flags=re.DOTALL)


@every_agent
def test_agents_differ_only_in_their_marked_blocks(script):
    assert outside_blocks(script.__file__) == outside_blocks(ROOT / "dqn_atari.py"), "run `make sync`"


@pytest.mark.parametrize("committed", [False, True])
def test_make_sync_carries_an_edit_across(committed):
    def commit():
        subprocess.run("git add . && git -c user.name=a -c user.email=a@b commit -qm c", shell=True, check=True)

    def edited(text):  # on the line before a block
        return text.replace("loss.backward()", "loss.backward()  # an edit")

    names = [f"{name}.py" for name in AGENTS]
    for name in ["Makefile", *names]:
        shutil.copy(ROOT / name, name)
    subprocess.run(["git", "init", "-q"], check=True)
    commit()
    Path("dqn_atari.py").write_text(edited(Path("dqn_atari.py").read_text()))
    if committed:
        commit()
    for _ in range(2):
        subprocess.run(["make", "sync"], check=True)
        assert [Path(name).read_text() for name in names] == [edited((ROOT / name).read_text()) for name in names]


@pytest.mark.parametrize("path", SCRIPTS, ids=lambda path: path.stem)
def test_a_script_declares_all_that_it_imports_and_has_a_command(path):
    code, imported = path.read_text(), set()
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            imported |= {name.split(".")[0] for name in names} - sys.stdlib_module_names
    assert not imported & {script.stem for script in SCRIPTS}

    metadata = re.match(r"# /// script\n(.*?)# ///\n", code, re.DOTALL)[1]
    declared = tomllib.loads(re.sub(r"^# ?", "", metadata, flags=re.MULTILINE))["dependencies"]
    assert set(declared) <= set(PROJECT["project"]["dependencies"])
    distributions = packages_distributions()
    for module in imported:
        assert {name.replace("_", "-") for name in distributions[module]} & {Requirement(x).name for x in declared}

    assert PROJECT["project"]["scripts"][path.stem.replace("_", "-")] == f"{path.stem}:main"
    assert path.stem in PROJECT["tool"]["setuptools"]["py-modules"]


def test_the_pinned_versions_are_within_the_ranges():
    pins = dict(re.findall(r"^([\w-]+).*==(.+)$", (ROOT / "requirements.txt").read_text(), re.MULTILINE))
    ranges = {
        requirement.name: requirement.specifier for requirement in map(Requirement, PROJECT["project"]["dependencies"])
    }
    assert pins.keys() == ranges.keys() and all(pins[name] in ranges[name] for name in pins)
    assert "2.11.0" in ranges["torch"]


def test_importing_does_nothing():
    code = f"import sys, {', '.join(path.stem for path in SCRIPTS)}; assert 'wandb' not in sys.modules"
    result = subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path[0] = {str(ROOT)!r}; {code}"], capture_output=True
    )
    assert (result.returncode, result.stdout, list(Path().iterdir())) == (0, b"", [])
