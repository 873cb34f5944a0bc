"""The released scripts, taken from git, for the tests that hold today's code to them."""

import atexit
import functools
import importlib.util
import inspect
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

COMMIT = "88241a8"


@functools.cache
def checkout():
    """A folder with the release's files."""
    folder = tempfile.mkdtemp(prefix="release-")
    atexit.register(shutil.rmtree, folder)
    archive = subprocess.check_output(["git", "archive", COMMIT], cwd=Path(__file__).parents[1])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return Path(folder)


@functools.cache
def released(name):
    """The release's script of this name, such as "dqn_atari" or "tools/speed", as a module."""
    spec = importlib.util.spec_from_file_location(f"released_{Path(name).name}", checkout() / f"{name}.py")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def assert_calls_still_fit(old, new):
    """Whatever arguments the old function took, by position or by name, the new one takes."""
    before, after = (list(inspect.signature(function).parameters.values()) for function in (old, new))
    assert [(x.name, x.kind) for x in after[: len(before)]] == [(x.name, x.kind) for x in before], new
    required = {x.name for x in before if x.default is x.empty}
    assert {x.name for x in after if x.default is x.empty} <= required, new


def assert_interface_remains(old, new):
    """Every constant, function, class and method that the old module defines is in the new one."""
    for name, thing in vars(old).items():
        if name.isupper() and not inspect.ismodule(thing):
            assert hasattr(new, name), name
        elif getattr(thing, "__module__", None) == old.__name__:
            assert_same_kind(thing, getattr(new, name))


def assert_same_kind(old, new):
    if inspect.isfunction(old):
        assert_calls_still_fit(old, new)
    elif inspect.isclass(old):
        fields = getattr(old, "_fields", ())
        assert getattr(new, "_fields", ())[: len(fields)] == fields, new
        assert getattr(old, "__dataclass_fields__", {}).keys() <= getattr(new, "__dataclass_fields__", {}).keys(), new
        for name, method in vars(old).items():
            if inspect.isfunction(method):
                assert_calls_still_fit(method, getattr(new, name))
