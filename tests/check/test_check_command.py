"""The command line of `dqnpro check`."""

import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import dqn_gym
from support.agents import ROOT, changed_copy
from support.checks import assert_sound, check, dqnpro, released, verdicts
from support.processes import assert_refused


def test_the_real_command_imports_the_script_anew_for_each_run_and_leaves_no_file():
    changes = {"class Batch(": "NOISE = np.random.default_rng().random()\n\n\nclass Batch("}
    Path("older/dqnpro").mkdir(parents=True)  # the script lies in another checkout, whose package must not be used
    Path("older/dqnpro/__init__.py").touch()
    changed_copy(dqn_gym, changes | {"        loss.backward()": "        (NOISE * loss).backward()"}, "older/mine")
    temporary = Path("older/tmp").absolute()
    temporary.mkdir()
    words = [sys.executable, "-m", "dqnpro", "check", "older/mine.py"]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "TMPDIR": str(temporary)}
    done = subprocess.run(words, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr, verdicts(SimpleNamespace(out=done.stdout))["seed"]) == (1, "", "FAILED")
    assert "a difference in the weights" in done.stdout and os.listdir() == ["older"]
    assert not list(temporary.glob("dqnpro*"))


def test_the_flags_of_a_real_run_apply_but_it_stays_tiny_and_local():
    flags = "--env-id Acrobot-v1 --n-step 3 --total-timesteps=1e7 --track --run-dir real --exploration-fraction 0.1"
    result = check(dqn_gym, "--", *flags.split(), only=["seed"])
    assert_sound(result)
    assert "on Acrobot-v1" in result.out and os.listdir() == ["narrow"]
    assert "uses its own values for --total-timesteps, --track, --run-dir, --exploration-fraction\n" in result.out


def test_waived_claims_are_shown_and_not_tested():
    result = dqnpro("check", "--waive", "seed,batch", "dqn_gym", "--waive=target", "--", "--env-id", "Acrobot-v1")
    assert re.findall(r"(?m)^waived +(\S+)", result.out) == ["seed", "target", "batch"]
    assert (result.status, list(verdicts(result).values())) == (0, 7 * ["not run"] + 3 * ["ok"])
    assert re.search(r"(?m)^parent: dqn_gym.py [\w .]+$", result.out)


def test_a_copy_of_0_4_is_checked_and_told_of_the_upgrade():
    result = check(released("0.4.0"))
    assert_sound(result)
    assert "\nparent: dqn_gym.py of 0.4.0, an earlier version; `dqnpro upgrade narrow/old.py` brings" in result.out


def test_a_copy_that_is_too_old_to_check_is_told_to_upgrade():
    assert_refused(dqnpro("check", released("0.2.0").__file__), "dqnpro upgrade")


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("absent.py", "nor a file"),
        ("dqn_gym --waive target,targte", "--waive targte: there is no such claim; choose from seed, resume"),
        ("plain.py", "not a copy of an agent"),
        ("broken.py", "SyntaxError"),
        ("dqn_gym -- --gama 1", "cannot read the flags"),
        ("dqn_gym -- --gamma 2", "--gamma must"),
        ("dqn_gym --same-as-parent=--gamma=2", "--gamma must"),
        ("dqn_gym -- --env-id Pendulum-v1", "needs Discrete"),
    ],
)
def test_bad_input(words, reason):
    Path("plain.py").write_text("raise SystemExit('it ran')")
    Path("broken.py").write_text("def train(:")
    assert_refused(dqnpro("check", *words.split()), reason)
