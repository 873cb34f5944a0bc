"""The agents and experiments stand alone, and the package installs them."""

import ast
import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from dqnpro.runs import algorithms
from dqnpro.runs.folder import RunFolder, find_runs
from dqnpro.runs.history import originals
from dqnpro.scripts.kept import ROOT
from support.launcher import pretend_slurm

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
SCRIPTS = [ROOT / f"{name}.py" for name in PROJECT["tool"]["setuptools"]["py-modules"]]


@pytest.mark.parametrize("path", [path for path in SCRIPTS if path.stem != "plot_results"], ids=lambda path: path.stem)
def test_a_script_declares_all_that_it_imports_and_has_a_command(path):
    code, imported = path.read_text(), set()
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            imported |= {name.split(".")[0] for name in names} - sys.stdlib_module_names
    assert not imported & {"dqnpro", *(script.stem for script in SCRIPTS)}

    metadata = re.search(r"# /// script\n(.*?)# ///\n", code, re.DOTALL)[1]
    declared = tomllib.loads(re.sub(r"^# ?", "", metadata, flags=re.MULTILINE))["dependencies"]
    required = PROJECT["project"]["dependencies"]
    assert set(declared) <= {*required, *(x.replace("[atari]", "") for x in required)}
    distributions = packages_distributions()
    for module in imported:
        assert {name.replace("_", "-") for name in distributions[module]} & {Requirement(x).name for x in declared}

    assert PROJECT["project"]["scripts"][path.stem.replace("_", "-")] == f"{path.stem}:main"


def test_every_agent_is_installed():
    assert algorithms.SCRIPTS.keys() <= {path.stem for path in SCRIPTS}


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


FLAGS = "--total-timesteps 120 --learning-starts 40 --batch-size 4 --eval-episodes 1"


def test_from_a_wheel_a_study_is_submitted_resumed_reported_and_repeated_and_a_copy_is_upgraded():
    source = Path("source")  # a copy, since building leaves files behind
    shutil.copytree(ROOT / "dqnpro", source / "dqnpro", symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(ROOT / "sweeps", source / "sweeps")
    for path in [
        *SCRIPTS,
        *(ROOT / name for name in ("pyproject.toml", "README.md", "LICENSE", "CHANGELOG.md")),
    ]:
        shutil.copy(path, source)
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index", "--no-compile"]
    subprocess.run([*pip, "--target", "site", "./source"], check=True)
    shutil.rmtree(source)
    slurm = pretend_slurm()

    def dqnpro(words):
        environment = os.environ | slurm | {"PYTHONPATH": str(Path("site").resolve())}
        result = subprocess.run(["site/bin/dqnpro", *words.split()], env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    narrowed = "--games CartPole-v1 --seeds 0 --period 27 --grid c=0.1 --out runs/first"
    assert dqnpro(f"sweep small-period --slurm {narrowed} -- {FLAGS}") == "submitted job 7: 2 runs\n"
    Path("queue").write_text("")  # the tasks were cancelled
    Path("runs/first").rename("runs/paper")
    assert str(Path("site/dqn_gym.py").resolve()) in Path("runs/paper/study.json").read_text()
    assert "2 new" in dqnpro("status runs/paper")
    assert dqnpro("resume runs/paper").startswith("2 runs, 2 finished")
    dqnpro("report runs/paper --out figures")
    dqnpro("rerun figures/runs.csv --out again")
    first, again = ([RunFolder(x).final_score() for x in find_runs(Path(out))] for out in ("runs/paper", "again"))
    assert first == again and min(first) > 0

    old = next(x for x in originals() if str(x) == "dqn_gym.py of 0.3.0")
    Path("mine.py").write_text(old.source)
    printed = dqnpro("upgrade mine.py")
    assert "0.4.0: Intervals over games" in printed and str(Path("site").resolve()) in printed
    assert Path("mine.py").read_text() == Path("site/dqn_gym.py").read_text()
