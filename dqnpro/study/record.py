"""OUT/study.json, which holds the union of all launches into that folder."""

import json
import os
from dataclasses import asdict, replace
from pathlib import Path

from pydantic import TypeAdapter

from dqnpro.errors import BadInput
from dqnpro.files import write_json
from dqnpro.study.model import MethodSpec, Study
from dqnpro.study.search import ADVICE
from dqnpro.study.values import identity

FORMAT = 1


def write_study(out: Path, study: Study) -> None:
    write_json(out / "study.json", {"format": FORMAT, "out": str(out), **asdict(study)})


def read_study(out: Path) -> Study | None:
    """The study that a folder holds. A sweep that only releases before 0.4 have launched has none."""
    path = out / "study.json"
    if not path.is_file():
        return None
    try:
        record = json.loads(path.read_bytes())
        if record["format"] == FORMAT:
            return relocated(TypeAdapter(Study).validate_python(record), record["out"], out.resolve())
    except (ValueError, KeyError, TypeError):
        pass
    raise BadInput(f"{path} is not a study in format {FORMAT}; delete it, and launch the study's commands again")


def relocated(study: Study, old_out: str, out: Path) -> Study:
    """If a project was moved or copied along with its runs, its files and working folders are found beside the runs."""

    def beside(path: str) -> str:
        return os.path.normpath(out / os.path.relpath(path, old_out))

    own_files = [path for code in study.scripts.values() for path in [code.path, *code.modules.values()]]
    came_along = any(beside(path) != path and os.path.exists(beside(path)) for path in own_files)

    def moved(path: str) -> str:
        return beside(path) if os.path.exists(beside(path)) and (came_along or not os.path.exists(path)) else path

    scripts = {
        name: replace(code, path=moved(code.path), modules={place: moved(x) for place, x in code.modules.items()})
        for name, code in study.scripts.items()
    }
    return replace(study, scripts=scripts, methods=[replace(x, cwd=moved(x.cwd)) for x in study.methods])


def merged(old: Study | None, new: Study) -> Study:
    """All runs of both. Where both have a method on a game, it has the seeds of both and the newer flags."""
    methods: dict[object, list[MethodSpec]] = {}
    for method in [*(old.methods if old else []), *new.methods]:
        entries = methods.setdefault(identity(method.name), [])
        seeds = dict(method.seeds)
        for i, earlier in enumerate(entries):
            for game in seeds.keys() & earlier.seeds:
                seeds[game] = list(dict.fromkeys(earlier.seeds[game] + seeds[game]))
            others = {game: earlier.seeds[game] for game in earlier.seeds if game not in seeds}
            steps = method.steps | earlier.steps
            search = method.search if earlier.search_key == method.search_key else earlier.search
            entries[i] = replace(earlier, values=method.values, seeds=others, steps=steps, search=search)
        entries[:] = [*(entry for entry in entries if entry.seeds), replace(method, seeds=seeds)]
    scripts = (old.scripts if old else {}) | new.scripts
    dimensions = list(dict.fromkeys((old.dimensions if old else []) + new.dimensions))
    return Study(scripts, [x for entries in methods.values() for x in entries], dimensions, new.workers)


def check_searches(old: Study | None, new: Study, out: Path) -> None:
    """A method that is being tuned keeps its ranges, and its tuning games and seeds."""
    stored = {method.search_key: method for method in (old.methods if old else [])}
    asked = {method.search_key: method for method in new.methods}
    added = [method for key, method in asked.items() if key not in stored]
    for key, method in stored.items():
        if not method.search:
            continue
        alike = [other for other in added if without_ranges(other) == without_ranges(method)]
        for other in [asked[key]] if key in asked else alike:
            if identity(other.name) != identity(method.name):
                advice = "To search other ranges, use another --out, or first remove that method with --drop"
                raise BadInput(f"{out} holds {len(method.search.trials)} trials of {method.name}. {advice}")
            if other.search_key != key or not other.search or set(other.search.seeds) != set(method.search.seeds):
                games, seeds = ",".join(method.search.games), ",".join(map(str, method.search.seeds))
                raise BadInput(f"{out} holds a search with --tune-games {games} --tune-seeds {seeds}. {ADVICE}")


def without_ranges(method: MethodSpec) -> object:
    ranges = method.search.ranges if method.search else {}
    return identity(replace(method, values=method.values | dict.fromkeys(ranges, ":")).name)
