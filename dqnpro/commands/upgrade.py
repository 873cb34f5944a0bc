"""The command line of `dqnpro upgrade`, and what it tells the user to do."""

import argparse
import re
import shutil
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from dqnpro.errors import BadInput
from dqnpro.files import write_file
from dqnpro.runs.history import Original, current
from dqnpro.scripts.carry import Copy, say_what_is_left
from dqnpro.terminal import show

CHANGELOG = Path(__file__).with_name("CHANGELOG.md").resolve()  # a link, which a wheel holds as a file
UNDER_WAY = """A study that is under way goes on with the code that it kept: `dqnpro resume OUT`.
Launch the new code into another --out, or add --pool-code if you know that its results are the same."""


def results_to_redo(parent: Original) -> Iterator[str]:
    """The titles of the changelog's entries since the parent, without those that name only other scripts."""
    for notes in CHANGELOG.read_text(encoding="utf-8").split("\n## ")[1:]:
        release, entries = notes.split()[0], notes.partition("### Results to redo")[2].partition("\n#")[0]
        is_newer = [*map(int, release.split("."))] > [*map(int, parent.release.split("."))]
        if is_newer or (release == parent.release and not parent.is_released):
            for title in re.findall(r"^- \*\*(.*?)\.?\*\*", entries, re.MULTILINE):
                if ".py`" not in title or f"`{parent.agent}.py`" in title:
                    yield f"  {release}: {title}"


def main(argv: list[str] | None = None) -> int:
    about = "Bring your changed copy of an agent to this release, in place. The old file is kept beside it."
    parser = argparse.ArgumentParser("dqnpro upgrade", description=about)
    parser.add_argument("file", type=Path, metavar="FILE", help="your copy")
    copy = Copy(parser.parse_args(argv).file)
    path, today = copy.path.resolve(), current()[copy.parent.agent]
    if copy.parent.is_current:
        show(f"{copy.path} is a copy of {today}, and is up to date.")
        return 0
    is_in_a_run = path.stem.split("-")[0] == "script" and path.with_name("config.json").exists()
    is_in_a_study = any(folder.name == "code" and folder.with_name("launches").exists() for folder in path.parents)
    if is_in_a_run or is_in_a_study:
        raise BadInput(f"{copy.path} is the record of the code that ran; copy it out of that folder, and upgrade that")
    merged = copy.carried_to(today)
    backups = (path.with_name(f"{path.name}.{number}.orig") for number in count(1))
    old = next(backup for backup in backups if not backup.exists())
    shutil.copy2(path, old)
    write_file(path, merged)
    shutil.copymode(old, path)
    show(f"{copy.path} was a copy of {copy.parent}, and is now at {today.release}. The old file is {old.name}.")
    if titles := list(results_to_redo(copy.parent)):
        show(f"These results of the old file may be wrong. See 'Results to redo' in {CHANGELOG}", *titles)
    show(UNDER_WAY)
    return say_what_is_left(copy.path)
