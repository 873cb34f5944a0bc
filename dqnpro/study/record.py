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
    if not (path := out / "study.json").is_file():
        return None
    try:
        record = json.loads(path.read_bytes())
        if record["format"] == FORMAT:
            return relocated(TypeAdapter(Study).validate_python(record), record["out"], out.resolve())
    except (ValueError, KeyError, TypeError):
        pass
    raise BadInput(f"{path} is not a study in format {FORMAT}; delete it, and launch the study's commands again")


def relocated(study: Study, old_out: str, out: Path) -> Study:
    """If a project has moved along with its runs, its scripts and working folders are found relative to the runs."""

    def moved(path: str) -> str:
        beside = os.path.normpath(out / os.path.relpath(path, old_out))
        return beside if not os.path.exists(path) and os.path.exists(beside) else path

    scripts = {name: replace(code, path=moved(code.path)) for name, code in study.scripts.items()}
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
            entries[i] = replace(earlier, values=method.values, seeds=others, steps=steps, search=method.search)
        entries[:] = [*(entry for entry in entries if entry.seeds), replace(method, seeds=seeds)]
    scripts = (old.scripts if old else {}) | new.scripts
    dimensions = list(dict.fromkeys((old.dimensions if old else []) + new.dimensions))
    return Study(scripts, [x for entries in methods.values() for x in entries], dimensions, new.workers)


def check_searches(old: Study | None, new: Study, out: Path) -> None:
    """A method that is being tuned keeps its ranges, and its tuning games and seeds."""
    stored = {identity(method.name): method for method in (old.methods if old else [])}
    asked = {identity(method.name): method for method in new.methods}
    added = {without_ranges(method) for key, method in asked.items() if key not in stored}
    for key, method in stored.items():
        if not (search := method.search):
            continue
        if key not in asked and without_ranges(method) in added:
            advice = "To search other ranges, use another --out, or first remove that method with --drop"
            raise BadInput(f"{out} holds {len(search.trials)} trials of {method.name}. {advice}")
        again = asked[key].search if key in asked else search
        if not again or (set(again.games), set(again.seeds)) != (set(search.games), set(search.seeds)):
            options = f"--tune-games {','.join(search.games)} --tune-seeds {','.join(map(str, search.seeds))}"
            raise BadInput(f"{out} holds a search with {options}. {ADVICE}")


def without_ranges(method: MethodSpec) -> object:
    ranges = method.search.ranges if method.search else {}
    return identity(replace(method, values=method.values | dict.fromkeys(ranges, ":")).name)
