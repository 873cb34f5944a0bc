"""`dqnpro check` and `dqnpro diagnose`, made quick enough to run many times."""

import functools
import importlib
import io
import multiprocessing
import re
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace

import pytest

from dqnpro import children
from dqnpro.__main__ import main
from dqnpro.scripts import load_script


@contextmanager
def forking_from_here():
    """A child is then a fork of the test's process, which has loaded the script and registered any environment."""
    for library in children.LIBRARIES:
        importlib.import_module(library)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(children, "CONTEXT", multiprocessing.get_context("fork"))
        patch.setattr(children, "start_server", lambda: None)
        yield


def dqnpro(*words):
    with forking_from_here(), redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = main(list(map(str, words)))
    return SimpleNamespace(status=status, out=out.getvalue(), err=err.getvalue())


def narrowed(size):
    return {"32": "4", "64": "4", "512": "16", "3136": "196", "7744": "484"}.get(size[0], size[0])


def check(script, *flags):
    """Check a copy of the script that has all its layers, but narrower."""
    code = Path(script.__file__).read_text()
    code = re.sub(r"(?m)^ +nn\.[A-Z].*,$", lambda layer: re.sub(r"\d+", narrowed, layer[0]), code)
    path = Path("narrow", Path(script.__file__).name).absolute()
    path.parent.mkdir()
    path.write_text(code)
    module = load_script(path).module
    parse = functools.cache(lambda words, parse=module.parse_args: parse(list(words)))
    module.parse_args = lambda words: parse(tuple(words))
    return dqnpro("check", path, "--", *flags)


def verdicts(result):
    return re.findall(r"^(ok|FAILED|not run) ", result.out, re.MULTILINE)


def assert_sound(result):
    assert (result.status, verdicts(result)) == (0, 6 * ["ok"]), result.out + result.err
