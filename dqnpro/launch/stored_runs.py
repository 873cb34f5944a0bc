"""The stored runs that a rerun repeats, from a runs.csv or from their folders."""

import itertools
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from dqnpro.errors import BadInput
from dqnpro.games import SUITES
from dqnpro.runs.csv_pair import read_runs_csv
from dqnpro.runs.folder import find_runs
from dqnpro.runs.reader import try_run
from dqnpro.runs.run import Run
from dqnpro.study.jobs import run_name
from dqnpro.study.values import split, whole_numbers
from dqnpro.terminal import say


class Source(NamedTuple):
    run: Run
    method: str  # its name in runs.csv, or else that of its folder
    place: Path  # METHOD/GAME__SEED, where its rerun goes in --out


def read_runs(path: Path) -> dict[Run, str]:
    """Each run with the name that a report gave its method, if any."""
    if not path.exists():
        raise BadInput(f"there is no folder or file {path}")
    folders = find_runs(path)
    if folders:
        results = {folder: try_run(folder, 1, None) for folder in folders}
        say(*(f"note: {folder}: {remarks[0]}" for folder, (run, remarks) in results.items() if not run))
        return {run: "" for run, _ in results.values() if run}
    table = path / "runs.csv" if path.is_dir() else path
    return read_runs_csv(table, lambda text: say(f"note: {text}")) if table.is_file() else {}


def folder_name(run: Run) -> str:
    """That of its method in the sweep that it came from. A runs.csv may hold anything, so it is made a plain name."""
    is_of_a_sweep = run.folder.name == run_name(run.game, run.seed)
    name = run.folder.parent.name if is_of_a_sweep else run.script
    return re.sub(r"^\.+|[/\0]", "_", name) or "method"


def read_sources(path: Path) -> list[Source]:
    """The places do not depend on any narrowing, so a later command can add runs to the same --out."""
    sources: dict[Path, Source] = {}
    for run, method in read_runs(path).items():
        name = folder_name(run)
        names = itertools.chain([name], (f"{name}-{i}" for i in itertools.count(2)))
        places = (Path(x, run_name(run.game, run.seed)) for x in names)
        place = next(place for place in places if place not in sources)
        sources[place] = Source(run, method or name, place)
    if not sources:
        raise BadInput(f"no run can be read in {path}")
    return list(sources.values())


def holds_any(out: Path, sources: list[Source]) -> bool:
    """Whether a rerun would go where its stored run lies."""
    return out.is_dir() and any(x.run.folder.resolve().is_relative_to(out / x.place) for x in sources)


def keep(sources: list[Source], option: str, wanted: list[str], names: Callable[[Source], list[str]]) -> list[Source]:
    """The sources that have one of the wanted names, in any case. A name that none has is taken for a typo."""
    known = {name.lower() for source in sources for name in names(source)}
    missing = [name for name in wanted if name.lower() not in known]
    if missing:
        choices = "; ".join(dict.fromkeys(names(source)[0] for source in sources))
        raise BadInput(f"{option}: none of the chosen runs has '{missing[0]}'; they have {choices}")
    asked = {name.lower() for name in wanted}
    return [source for source in sources if not asked or asked & {name.lower() for name in names(source)}]


def narrowed(sources: list[Source], methods: list[str], games: list[str], seeds: list[str]) -> list[Source]:
    """A search's trials are in no score, so they are left out unless they are named, or are all that there is."""
    scored = [source for source in sources if source.run.tuning.is_scored]
    if not methods and 0 < len(scored) < len(sources):
        say(f"note: {len(sources) - len(scored)} tuning runs are left out; --method selects one by its folder's name")
        sources = scored
    sources = keep(sources, "--method", methods, lambda x: [x.method, x.place.parent.name])
    played = {source.run.game for source in sources}
    wanted = []
    for name in split(",".join(games)):
        wanted += [game for game in SUITES.get(name.lower(), []) if game in played] or [name]
    sources = keep(sources, "--games", wanted, lambda x: [x.run.game])
    wanted = list(map(str, whole_numbers("seeds", ",".join(seeds))))
    return keep(sources, "--seeds", wanted, lambda x: [str(x.run.seed)])
