"""The commands of docs/tutorial.md, in its order, with fewer and shorter runs."""

import re
import shlex
from pathlib import Path

import pandas as pd

from support.agents import LEARNERS, ROOT, changed_copy
from support.checks import check
from support.launcher import in_process
from support.recipes import changes_in

PAGE = (ROOT / "docs/tutorial.md").read_text()
(DIFF,) = re.findall(r"```diff\n(.*?)```", PAGE, re.DOTALL)
PAPER, ATARI = re.findall(r"```text\n(.*?)```", PAGE, re.DOTALL)
COMMANDS = re.findall(r"^\$ (.*)\n((?:[^$`].*\n)*)", PAGE, re.MULTILINE)
SHRUNK = {"seeds=0,1,2,3,4": "seeds=0", "trials=4": "trials=1", "25000": "1100 eval-episodes=1"}


def shrunk(text):
    for old, new in SHRUNK.items():
        assert old in text
        text = text.replace(old, new)
    return text


def run(line, copies, capsys):
    """Gives one command, and returns what it printed."""
    match shlex.split(line):
        case ["cp", ours, copy]:
            script = LEARNERS[Path(ours).stem]
            copies[copy] = changed_copy(script, changes_in(DIFF, script), Path(copy).stem)
            return ""
        case ["python", copy, *flags]:
            copies[copy].main([*flags, "--total-timesteps", "1100", "--eval-episodes", "1"])
            return capsys.readouterr().out
        case ["dqnpro", "check", copy, *flags]:
            result = check(copies[copy], *flags)
            assert result.status == 0, result.out
            return result.out
        case ["dqnpro", "port", *words]:
            result = in_process(*words, command="port")
            assert result.returncode == 0, result.stderr
            ported, script = Path(words[-1]).read_text(), LEARNERS[words[2]]
            copies[words[-1]] = changed_copy(script, changes_in(DIFF, script), Path(words[-1]).stem)
            assert Path(words[-1]).read_text() == ported  # the same as the edit by hand
            return result.stdout
        case ["dqnpro", name, *words]:
            result = in_process(*words, command=name)
            assert result.returncode == 0, result.stderr
            return result.stderr + result.stdout
    raise AssertionError(f"the test does not know {line!r}")


def test_the_tutorial_goes_from_a_copy_to_a_table_and_a_figure(capsys):
    Path("paper.sweep").write_text(shrunk(PAPER))
    Path("atari.sweep").write_text(ATARI)
    copies = {}
    _, trained, checked, estimate, launch, report, port, _, slurm = (run(x, copies, capsys) for x, _ in COMMANDS)
    status = run("dqnpro status runs/paper", copies, capsys)

    assert "my_agent on Acrobot-v1" in trained and "final score" in trained
    assert all(line in checked for line in re.findall(r"^ok .*", PAGE, re.MULTILINE))
    assert port == COMMANDS[-3][1]
    assert "Time: 8 runs take" in estimate and "8 runs, 8 finished" in launch and "8 runs, 8 finished" in status
    scores = pd.read_csv("figures/scores.csv")
    assert list(scores.method) == [f"{name} (tuned)" for name in ("DQN", "DQNPro", "FR", "my_agent")]
    assert "my_agent (tuned): gap=" in report
    for name in re.findall(r"`(figures/\S+)`", PAGE):
        assert Path(name).exists()
    shown = COMMANDS[-1][1].replace("/home/you/dqnpro", str(Path.cwd()))
    assert slurm.splitlines()[:3] == shown.splitlines()[:3]
