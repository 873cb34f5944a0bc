"""Reads the lines of a study file."""

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from dqnpro.errors import BadInput
from dqnpro.files import read_text
from dqnpro.study.values import SET_FOR_EACH_RUN, axis_of

SWEEPS = Path(__file__).with_name("sweeps")  # the named sweeps: a link in a checkout, and the folder itself in a wheel
KEYWORDS = ("sweep", "runs", "every_run", "unless_given")


class Setting(NamedTuple):
    text: str  # a value or a list of them, as it was typed
    line: str = ""  # where it was written, for messages; empty for an option
    fixed: bool = False  # it was written as --FLAG=value, so no option overrides it
    shared: bool = True  # it is for every script that has the flag, and not for one alone


class RunsLine(NamedTuple):
    """A `runs` line, with the settings of the lines above it."""

    script: str
    settings: dict[str, Setting]  # by axis
    unless_given: dict[str, Setting]
    line: str = ""
    label: str | None = None  # None if the script has no line


@dataclass
class StudyFile:
    name: str = ""
    folder: Path = Path()  # the paths of its scripts are relative to this
    rows: list[RunsLine] = field(default_factory=list)
    every_run: dict[str, Setting] = field(default_factory=dict)
    unless_given: dict[str, Setting] = field(default_factory=dict)

    def row(self, script: str, own: dict[str, Setting], line: str = "", label: str | None = None) -> RunsLine:
        fixed = {axis: setting for axis, setting in (self.every_run | own).items() if setting.fixed}
        return RunsLine(script, self.every_run | own | fixed, dict(self.unless_given), line, label)

    def add(self, keyword: str, words: list[str], line: str) -> None:
        if keyword == "runs":
            own = read_settings(words[1:], line, shared=False)
            has_label = "label" in own and not own["label"].fixed  # --label=... is a flag of the script
            label = own.pop("label").text.strip() if has_label else ""
            self.rows.append(self.row(words[0], own, line, label))
        elif keyword == "every_run":
            self.every_run |= read_settings(words, line)
        else:
            self.unless_given |= read_settings(words, line)


@contextmanager
def blaming(line: str) -> Iterator[None]:
    """Adds the place of a mistake to its message."""
    try:
        yield
    except ValueError as error:
        raise BadInput(f"{line}: {error}" if line else str(error)) from error


def read_settings(words: list[str], line: str, shared: bool = True) -> dict[str, Setting]:
    settings = {}
    for word in words:
        flag, equals, text = word.removeprefix("--").partition("=")
        if word.startswith("--") and not equals:  # a switch, such as --double or --no-cuda
            flag, text = flag.removeprefix("no-"), "false" if flag.startswith("no-") else "true"
        axis = axis_of(flag)
        if not re.fullmatch(r"[^\W\d][\w-]*", flag) or not text.strip(", "):
            raise BadInput(f"'{word}' is not FLAG=value; put no space around = or after a comma, or quote the value")
        if axis in (*SET_FOR_EACH_RUN, "algos"):
            raise BadInput(f"{flag} cannot be set here; use seeds= and games=, and a `runs` line for each script")
        if re.fullmatch(r"\{[^\"']*:.*", text):
            raise BadInput(f"""{flag} has lost the double quotes of its JSON; write it as {flag}='{{"size": 4}}'""")
        if axis in settings:
            raise BadInput(f"{flag} is set twice; to run several values, write {flag}=a,b")
        settings[axis] = Setting(text, line, word.startswith("--"), shared)
    return settings


def read_line(text: str) -> tuple[str, list[str]]:
    keyword, *words = shlex.split(text.replace("\N{NO-BREAK SPACE}", " "), comments=True) or [""]
    if keyword and (keyword not in KEYWORDS or not words or (keyword == "sweep" and len(words) > 1)):
        forms = "`sweep NAME`, `runs SCRIPT [SETTING...]`, `every_run SETTING...` or `unless_given SETTING...`"
        raise BadInput(f"cannot read '{text.strip()}'; a line is {forms}")
    return keyword, words


def named_sweeps() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SWEEPS.glob("*.sweep"))}


def find_study_file(name: str) -> StudyFile:
    """A named sweep, whose scripts are ours or lie in the current folder, or else the file at this path."""
    if name in named_sweeps():
        return replace(read_study_file(named_sweeps()[name]), folder=Path())
    if Path(name).is_dir():
        raise BadInput(f"{name} is a folder; to go on with the study in it, use `dqnpro resume {name}`")
    if not Path(name).exists():
        raise BadInput(f"'{name}' is neither a file nor a named sweep ({', '.join(named_sweeps())})")
    return read_study_file(Path(name))


def read_study_file(path: Path) -> StudyFile:
    """The lines of one sweep. It is named after the file, unless it begins with a `sweep` line."""
    table = StudyFile(path.stem, path.parent)
    lines: list[tuple[str, str]] = []  # each line's keyword and place
    for number, content in enumerate(read_text(path).splitlines(), start=1):
        line = f"{path}, line {number}"
        with blaming(line):
            keyword, words = read_line(content)
            if keyword == "sweep" and lines:
                raise BadInput("a study file holds one sweep, so `sweep NAME` can only be its first line")
            if keyword == "sweep":
                table.name = words[0]
            elif keyword:
                table.add(keyword, words, line)
        lines += [(keyword, line)] if keyword else []
    if table.rows and lines[-1][0] != "runs":
        raise BadInput(f"{lines[-1][1]}: `{lines[-1][0]}` applies to the `runs` lines below it, and there are none")
    return table
