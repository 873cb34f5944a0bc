"""`dqnpro check` and `dqnpro diagnose`, made quick enough to run many times."""

import io
import re
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace

from dqnpro.__main__ import main
from dqnpro.check.claims import CLAIMS
from dqnpro.runs.history import originals
from support.agents import changed_copy

RULE = ("target", "bootstrap", "batch", "terminal", "optimizer")
# These skip two slow steps of each launch that no claim is about: parsing no flags, and reading the environment's code.
SHORTCUTS = """
parse_args = lambda words, parse=parse_args: Args(batch_size=4) if words == ["--batch-size", "4"] else parse(words)
task_facts = lambda *_: {}
"""


def dqnpro(*words):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = main(list(map(str, words)))
    return SimpleNamespace(status=status, out=out.getvalue(), err=err.getvalue())


def narrowed(size):
    return {"32": "4", "64": "4", "512": "16", "3136": "196", "7744": "484"}.get(size[0], size[0])


def check(script, *flags, only=CLAIMS):
    """Check a copy of the script that has all its layers, but narrower. Claims that are not in `only` are waived."""
    code = Path(script.__file__).read_text()
    code = re.sub(r"(?m)^ +(nn\.[A-Z]|Noisy|Duelling).*,$", lambda layer: re.sub(r"\d+", narrowed, layer[0]), code)
    path = Path("narrow", Path(script.__file__).name).absolute()
    path.parent.mkdir(exist_ok=True)
    path.write_text(code + SHORTCUTS)
    return dqnpro("check", path, *(f"--waive={name}" for name in CLAIMS if name not in only), *flags)


def copy_of_release(release, changes):
    """A user's changed copy of dqn_gym.py of an earlier release."""
    (original,) = (x for x in originals() if (x.agent, x.release, x.is_released) == ("dqn_gym", release, True))
    Path("original.py").write_text(original.source)
    return changed_copy(SimpleNamespace(__file__="original.py"), changes)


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
