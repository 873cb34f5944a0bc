"""`dqnpro check` and `dqnpro diagnose`, made quick enough to run many times."""

import functools
import io
import re
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace

import pytest

from dqnpro.__main__ import main
from dqnpro.check.claims import CLAIMS
from dqnpro.check.simulated_gpu import simulated_gpu
from dqnpro.runs.history import originals
from dqnpro.scripts import children
from support.agents import LEARNERS
from support.runs import small_run

RULE = ("target", "bootstrap", "batch", "terminal", "optimizer")
# These skip slow steps of each launch that no claim is about: parsing no flags, and examining the environment.
SHORTCUTS = """
parse_args = lambda words, parse=parse_args: Args(batch_size=4) if words == ["--batch-size", "4"] else parse(words)
task_facts = check_seeding = lambda *_: {}
"""


def dqnpro(*words):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = main(list(map(str, words)))
    return SimpleNamespace(status=status, out=out.getvalue(), err=err.getvalue())


def narrowed(size):
    return {"32": "4", "64": "4", "512": "16", "3136": "196", "7744": "484"}.get(size[0], size[0])


@functools.cache
def warm_up():
    """Do here, once, the lazy imports that each launch would otherwise repeat."""
    with tempfile.TemporaryDirectory() as folder, simulated_gpu(), redirect_stdout(io.StringIO()):
        small_run(LEARNERS["dqn_gym"], folder, total_timesteps=44, cuda=True)


def check(script, *flags, only=CLAIMS):
    """Check a copy of the script that has all its layers, but narrower. Claims that are not in `only` are waived."""
    code = Path(script.__file__).read_text()
    code = re.sub(r"(?m)^ +(nn\.[A-Z]|Noisy|Duelling).*,$", lambda layer: re.sub(r"\d+", narrowed, layer[0]), code)
    path = Path("narrow", Path(script.__file__).name).absolute()
    path.parent.mkdir(exist_ok=True)
    path.write_text(code + SHORTCUTS)
    compiled = compile(code + SHORTCUTS, path, "exec")
    warm_up()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(children, "compile", lambda *_: compiled, raising=False)  # once, and not in every launch
        if "flags" not in only and "parent" not in only:
            patch.setattr("dqnpro.check.verdicts.find_parent", lambda text: None)
        return dqnpro("check", path, *(f"--waive={name}" for name in CLAIMS if name not in only), *flags)


def edited(script, changes):
    """A user's copy, mine.py, in which each text of `changes` has been replaced. It is not loaded."""
    code = Path(script.__file__).read_text()
    for old, new in changes.items():
        assert code.count(old) == 1, old
        code = code.replace(old, new)
    Path("mine.py").write_text(code)
    return SimpleNamespace(__file__="mine.py")


def released(release):
    """A copy of dqn_gym.py of an earlier release."""
    (original,) = (x for x in originals() if (x.agent, x.release, x.is_released) == ("dqn_gym", release, True))
    Path("old.py").write_text(original.source)
    return SimpleNamespace(__file__="old.py")


def verdicts(result):
    """By claim, without those that were waived."""
    return {name: verdict for verdict, name in re.findall(r"^(ok|FAILED|not run) +(\S+)", result.out, re.MULTILINE)}


def assert_says(result, *phrases):
    assert [phrase for phrase in phrases if phrase not in " ".join(result.out.split())] == [], result.out


def assert_only_failure(result, claim, *phrases):
    others = {name: verdict for name, verdict in verdicts(result).items() if verdict != "ok"}
    assert (result.status, others) == (1, {claim: "FAILED"}), result.out + result.err
    assert_says(result, *phrases)


def assert_sound(result):
    assert (result.status, set(verdicts(result).values())) == (0, {"ok"}), result.out + result.err
