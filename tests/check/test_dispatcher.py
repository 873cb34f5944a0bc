"""What the command `dqnpro` does for all of its commands."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from dqnpro.__main__ import COMMANDS, main

ROOT = str(Path(__file__).parents[2])


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": ROOT}, text=True, **options)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_is_listed_and_has_help(command, capsys):
    for words, expected in [(["--help"], f" {command} "), ([command, "--help"], f"dqnpro {command}")]:
        with pytest.raises(SystemExit, match="0"):
            main(words)
        assert expected in capsys.readouterr().out


def test_status_does_not_import_torch():
    code = "import sys, dqnpro.__main__ as command; command.main(['status', '.']); print('torch' in sys.modules)"
    assert python(code, capture_output=True).stdout.endswith("False\n")


def test_a_closed_pipe_ends_a_command_quietly():
    code = (
        "import sys, dqnpro.__main__ as command; sys.modules['dqnpro.commands.status'] = sys.modules['__main__']\n"
        "def main(words): print('a line')\n"
        "sys.exit(command.main(['status']))"
    )
    read, write = os.pipe()
    os.close(read)
    with open(write, "w") as pipe:
        done = python(code, stdout=pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (141, "")
