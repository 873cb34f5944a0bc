"""Tests each claim in turn, and prints its verdict."""

import tempfile
import textwrap
from pathlib import Path

from dqnpro.check import added, watch
from dqnpro.check.claims import CLAIMS, COMPARE_RUNS
from dqnpro.check.record import NotRun
from dqnpro.check.runs import STEPS, STOP, TINY, Runs
from dqnpro.errors import BadInput
from dqnpro.files import read_text
from dqnpro.scripts.children import Crashed
from dqnpro.scripts.parent import find_parent
from dqnpro.scripts.script import Script
from dqnpro.terminal import shown

NAMES = ("train", "play", "load_model", "Agent", "Replay", "BadInput", "Stopped", "epsilon_greedy")
LIMITS = (
    "A check this short cannot tell whether the agent learns, or whether its loss is the one that you meant. It uses "
    f"no real GPU, and does not reach code that first runs after step {STEPS}, so shorten any period of your own with "
    "a flag after --."
)


def check(script: Script, flags: list[str], waived: set[str], as_parent: list[str] | None) -> bool:
    """Whether no claim failed. `as_parent` has the flags with which the copy should equal its parent."""
    script.require(*NAMES)
    parent = find_parent(read_text(script.path))
    added_flags = [flag for flag in script.flags if parent and not added.has_flag(parent.source, flag)]
    for name in sorted(waived - {*CLAIMS, *added_flags}):
        raise BadInput(f"--waive {name}: there is no such claim; choose from {', '.join([*CLAIMS, *added_flags])}")
    game = script.call(watch.game_of, [*flags, *(as_parent or [])], TINY)

    print(f"{script.path.name} on {game}: runs of {STEPS} steps on the CPU, some stopped after step {STOP}")
    if parent and not parent.is_current:
        print(f"parent: {parent}, an earlier version; `dqnpro upgrade {shown(script.path)}` brings the copy forward")
    else:
        print(f"parent: {parent or 'none of our agents'}")
    given = [word.partition("=")[0] for word in flags if word.startswith("--")]
    if ignored := [flag for flag in given if flag[2:].replace("-", "_") in TINY]:
        print(f"note: the check uses its own values for {', '.join(ignored)}")

    with tempfile.TemporaryDirectory(prefix="dqnpro-check-") as folder:
        runs = Runs(script.path, flags, Path(folder), parent, added_flags, waived, as_parent)
        for name, claim in CLAIMS.items():
            if name != "parent" or as_parent is not None:
                runs.verdicts[name], details = test(name, runs)
                print(f"{runs.verdicts[name]:9}{name:13}{claim.text}", flush=True)
                show(details, indent=9 * " ")
    print()
    show([f"note: {note}" for note in runs.notes])
    show([LIMITS])
    return "FAILED" not in runs.verdicts.values()


def test(name: str, runs: Runs) -> tuple[str, list[str]]:
    """The claim's verdict, and the lines that explain it."""
    if name in runs.waived:
        return "waived", []
    if runs.cannot_train:
        return "not run", []
    if name in COMPARE_RUNS and runs.verdicts["seed"] != "ok":
        return "not run", ["It compares runs, and so needs the claim seed."]
    runs.details.clear()
    try:
        faults = runs.faults(name)[:3]  # the rest usually follow from these
    except NotRun as reason:
        return "not run", [str(reason)]
    except Crashed as crash:
        faults = [f"the run failed: {crash}"]
        if runs.cannot_train or name == "seed":  # an ordinary run failed, which has no usual cause
            return "FAILED", faults
    details = list(dict.fromkeys(runs.details))
    if not faults:
        return "ok", details
    advice = [f"Usual cause: {CLAIMS[name].usual_cause}", f"If you mean it, pass --waive {name}."]
    return "FAILED", faults + details + advice


def show(paragraphs: list[str], indent: str = "") -> None:
    for text in paragraphs:
        print(textwrap.fill(text, 120, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False))
