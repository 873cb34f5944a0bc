"""Ways to run the two small experiments as commands, and to judge what they leave."""

import io
import os
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests/data/experiments"


def command(script, words, capsys):
    status = 0
    try:
        script.main(words.split())
    except SystemExit as stop:
        status = stop.code
    out, err = capsys.readouterr()
    return SimpleNamespace(status=status, out=out, err=err)


def program(code, **variables):
    """Run Python code in a process of its own, with these environment variables; None takes one away."""
    env = os.environ | {"PYTHONPATH": str(ROOT)} | variables
    env = {name: value for name, value in env.items() if value is not None}
    result = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    return SimpleNamespace(status=result.returncode, out=result.stdout, err=result.stderr)


def print_to_a_closed_pipe(script, words):
    read, write = os.pipe()
    os.close(read)
    pipe = io.TextIOWrapper(io.FileIO(write, "w"), write_through=True)
    with pipe, redirect_stdout(pipe), pytest.raises(SystemExit, match="1"):
        script.main(words.split())


def printed_in_ascii(script, words):
    screen = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    with redirect_stdout(screen):
        try:
            script.main(words.split())
        except SystemExit as stop:
            assert stop.code == 0
    return screen.buffer.getvalue().decode()


def assert_refused(result, *words):
    """Exit status 2, and one short line that holds these words."""
    assert result.status == 2, result.err
    (line,) = result.err.strip().splitlines()
    assert line.startswith("error: ") and len(line) < 300
    assert [word for word in words if word not in line] == [], line


def assert_figures(folder, *names):
    for name in names:
        assert Path(folder, f"{name}.png").read_bytes().startswith(b"\x89PNG")
        pdf = Path(folder, f"{name}.pdf").read_bytes()
        assert b"/FontFile2" in pdf and b"/Type3" not in pdf  # TrueType fonts
