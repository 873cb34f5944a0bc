"""Reads and writes the pair of files that holds a report's runs without their folders.

runs.csv      a row for each run
curves.csv    a row for each point of each run's curves
"""

import hashlib
import itertools
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dqnpro.errors import BadInput
from dqnpro.runs.compute import Compute
from dqnpro.runs.reader import comparable
from dqnpro.runs.run import RETURNS, STATES, Curve, Run, Tuning, bin_of, grouped
from dqnpro.runs.sheets import Row, read_lines, read_rows, write_csv
from dqnpro.runs.versions import named
from dqnpro.terminal import Note

# Every release has written the first columns. The others came later, or are written only for people to read.
RUN_COLUMNS = """run game seed state score q last_evals returns last_step points folder algorithm script_crc changed
    config/total_timesteps""".split()
OPTIONAL_COLUMNS = """method normalised code env_kwargs env_code tuning env_versions same_code label_flags
    hit_step_limit training_hit_step_limit threads device wall_seconds cpu_seconds gpu_seconds hardware
    train_seconds""".split()
CURVE_COLUMNS = ["run", "metric", "step", "value"]
WORDS = {"true": True, "false": False, "null": None}
BARE_TEXT = re.compile(r"[A-Za-z_][\w.-]*")


class Pair(NamedTuple):
    """The paths of a runs.csv and its curves.csv."""

    runs: Path
    curves: Path


def pair_of(path: Path) -> Pair:
    """Both files, from either: their names differ only in "runs" and "curves"."""
    parts = re.fullmatch(r"(.*)(?:runs|curves)(.*\.csv)", path.name)
    if not parts:
        raise BadInput(f"{path} is not a folder, a runs.csv or a curves.csv")
    return Pair(*(path.with_name(half.join(parts.groups())) for half in Pair._fields))


def as_cell(value: Any) -> Any:
    """Text that could be read back as anything else is put in quotes."""
    if isinstance(value, str) and not (BARE_TEXT.fullmatch(value) and from_cell(value) == value):
        return json.dumps(value)
    return "null" if value is None else value


def from_cell(text: str) -> Any:
    if text.lower() in WORDS:
        return WORDS[text.lower()]
    for parse in (int, float):
        with suppress(ValueError):
            return parse(text)
    return text if BARE_TEXT.fullmatch(text) else json.loads(text)


def tuning_cell(run: Run) -> str:
    return json.dumps(run.tuning._asdict()) if run.tuning.search else ""


def object_in(row: Row, column: str) -> dict[str, Any]:
    with suppress(ValueError):
        value = json.loads(row.cells.get(column) or "{}")
        if isinstance(value, dict):
            return value
    raise row.refusal(column, "a JSON object, as the report wrote it")


def fingerprint(run: Run) -> str:
    """A run's name in both tables. It shows if two reports' files are mixed up, or a spreadsheet alters a cell."""
    parts = filter(None, [run.identity, run.code, run.env_kwargs, run.env_code, tuning_cell(run), *run.env_versions])
    return "r" + hashlib.sha256(" ".join(parts).encode()).hexdigest()[:10]


def checked_rows(path: Path, columns: list[str]) -> Iterator[Row]:
    for row in read_rows(path, lambda name: name if name.startswith("config/") else name.lower()):  # flags keep case
        if missing := [name for name in columns if name not in row.cells]:
            raise BadInput(f"{path}: its first line must name the columns, and {missing[0]} is not among them")
        yield row


def run_from(row: Row) -> Run:
    cells, flags = row.cells, {}
    if not cells["game"] or not cells["algorithm"]:
        raise row.error("this row is not a run: it has no game or no algorithm")
    for column in (column for column in cells if column.startswith("config/") and cells[column]):
        try:
            flags[column.removeprefix("config/")] = from_cell(cells[column])
        except ValueError as error:
            raise row.refusal(column, "a plain number, a word, or text in quotes") from error
    flags["total_timesteps"] = row.number("config/total_timesteps", whole=True)
    state = row.one_of("state", STATES)
    tuning = {field: value for field, value in object_in(row, "tuning").items() if field in Tuning._fields}
    wall, cpu, gpu = (row.number(name, if_blank=0) for name in Compute._fields[:3])
    hardware = tuple(cells.get("hardware", "").split("; "))
    return Run(
        folder=Path(cells["folder"]),
        script=cells["algorithm"],
        game=cells["game"],
        seed=row.number("seed", whole=True),
        flags=comparable(flags),
        changed=None if cells["changed"] == "?" else frozenset(cells["changed"].split()),
        script_crc=row.number("script_crc", whole=True),
        code=cells.get("code") or None,
        env_kwargs=json.dumps(object_in(row, "env_kwargs")) if cells.get("env_kwargs") else None,
        env_code=cells.get("env_code") or None,
        state=state,
        last_step=row.number("last_step", whole=True),
        last_evals=row.number("last_evals", whole=True),
        final_score=row.number("score", if_blank=math.nan) if state == "finished" else math.nan,
        final_q=row.number("q", if_blank=math.nan) if state == "finished" else math.nan,
        returns=row.one_of("returns", RETURNS),
        curves={},
        tuning=Tuning(**tuning)._replace(flags=tuple(tuning.get("flags", ()))),
        env_versions=tuple(cells.get("env_versions", "").split()),
        same_code=frozenset(map(named, cells.get("same_code", "").split())),
        hit_step_limit=row.number("hit_step_limit", whole=True, if_blank=0),
        training_hit_step_limit=row.number("training_hit_step_limit", whole=True, if_blank=0),
        threads=row.number("threads", whole=True, if_blank=0) or None,
        device=cells.get("device") or None,
        compute=Compute(wall, cpu, gpu, hardware) if cells.get("wall_seconds") else None,
        label=cells.get("label", "") if "label_flags" in cells else "",  # alone, it is a column that the user added
        label_flags=tuple(cells.get("label_flags", "").split()),
        is_from_csv=True,
    )


def rows_by_run(path: Path, note: Note) -> dict[Run, Row]:
    """Each run, without its curves, and its row. It notes the runs that a spreadsheet has altered."""
    runs, altered = {}, []
    for row in checked_rows(path, RUN_COLUMNS):
        run = run_from(row)
        altered += [row.cells["run"]] if fingerprint(run) != row.cells["run"] else []
        # The report that stored this run may not have known its script as ours.
        runs[replace(run, code=run.code and "+".join(sorted(set(map(named, run.code.split("+"))))))] = row
    if altered:
        note(f"{path}: the game, seed or settings of {len(altered)} runs have changed, the first {altered[0]}")
    return runs


def read_runs_csv(path: Path, note: Note) -> dict[Run, str]:
    """The runs without their curves, each with the name of its method."""
    return {run: row.cells.get("method", "") for run, row in rows_by_run(path, note).items()}


def read_pair(pair: Pair, note: Note) -> list[Run]:
    if missing := [half for half in pair if not half.is_file()]:
        raise BadInput(f"there is no {missing[0]}, and a runs.csv is read together with its curves.csv")
    points: dict[str, dict[str, list[tuple[int, float]]]] = defaultdict(lambda: defaultdict(list))
    for row in checked_rows(pair.curves, CURVE_COLUMNS):
        points[row.cells["run"]][row.cells["metric"]].append((row.number("step", whole=True), row.number("value")))
    runs = rows_by_run(pair.runs, note)
    for run, row in runs.items():
        name = row.cells["run"]
        run.curves.update({metric: Curve(*np.transpose(sorted(own))) for metric, own in points[name].items()})
        if run.points != row.number("points", whole=True):
            raise row.error(f"run {name} has {row.cells['points']} points, but {pair.curves} holds {run.points}")
    if unused := points.keys() - {row.cells["run"] for row in runs.values()}:
        note(f"{pair.curves}: {len(unused)} of its runs are not in {pair.runs.name}, and are left out")
    return list(runs)


def missing_from(runs: list[Run], stored: list[Run]) -> list[Run]:
    alike = grouped(runs, lambda run: run.identity)
    return [old for old in stored if not any(new.supersedes(old) for new in alike.get(old.identity, []))]


def has_our_columns(path: Path, needed: list[str], optional: list[str]) -> bool:
    _, header = next(read_lines(path), (1, []))
    names = {name.lower() for name in header}
    others = names - {*needed, *optional, *(["label"] if "label_flags" in names else [])}
    return names >= set(needed) and all(name.startswith("config/") for name in others)


def holds_others(pair: Pair, runs: list[Run]) -> bool:
    """Whether anything would be lost if these runs replaced the files: a run, or a column that the user added."""
    with suppress(BadInput, FileNotFoundError):
        if all(map(has_our_columns, pair, (RUN_COLUMNS, CURVE_COLUMNS), (OPTIONAL_COLUMNS, ["bin"]))):
            return bool(missing_from(runs, list(rows_by_run(pair.runs, lambda _: None))))
    return any(half.exists() for half in pair)


def row_of(run: Run, method: str) -> dict[str, Any]:
    row = {"run": fingerprint(run), "method": method, "game": run.game, "seed": run.seed, "state": run.state}
    row |= {"score": run.score, "normalised": run.normalised, "q": run.final_q, "last_evals": run.last_evals}
    row |= {"returns": run.returns, "last_step": run.last_step, "points": run.points, "folder": str(run.folder)}
    row |= {"algorithm": run.script, "script_crc": run.script_crc}
    row["changed"] = "?" if run.changed is None else " ".join(sorted(run.changed))
    row |= {"code": run.code, "env_kwargs": run.env_kwargs, "env_code": run.env_code, "tuning": tuning_cell(run)}
    row |= {"env_versions": " ".join(run.env_versions), "same_code": " ".join(sorted(run.same_code))}
    row |= {"hit_step_limit": run.hit_step_limit, "training_hit_step_limit": run.training_hit_step_limit}
    row |= {"threads": run.threads, "device": run.device} | dict.fromkeys(Compute._fields)
    if run.compute:
        row |= {name: round(float(getattr(run.compute, name)), 2) for name in Compute._fields[:3]}
        row["hardware"] = "; ".join(run.compute.hardware)
    row |= {"train_seconds": float(f"{run.train_seconds:.7g}"), "label": run.label}
    row["label_flags"] = " ".join(run.label_flags)
    return row | {f"config/{flag}": as_cell(value) for flag, value in run.flags.items()}


def points_of(rows: dict[Run, dict[str, Any]]) -> Iterator[list[Any]]:
    yield [*CURVE_COLUMNS, "bin"]
    for run, row in rows.items():
        for metric, curve in run.curves.items():
            bins = bin_of(curve.steps, run.flags["total_timesteps"])
            for step, value, place in np.transpose([*curve, bins]).tolist():
                yield [row["run"], metric, int(step), float(f"{value:.7g}"), int(place)]


def write_pair(method_names: dict[Run, str], out: Path, note: Note) -> None:
    rows = {run: row_of(run, method) for run, method in method_names.items()}
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    # The files in place may be the only copy of their runs, so they stay until the new ones are whole.
    pair, new = pair_of(out / "runs.csv"), pair_of(out / ".runs.csv")
    write_csv([columns, *(map(row.get, columns) for row in rows.values())], new.runs)
    write_csv(points_of(rows), new.curves)
    if holds_others(pair, list(rows)):
        places = (pair_of(out / f"earlier-{i}-runs.csv") for i in itertools.count(1))
        aside = next(place for place in places if not any(half.exists() for half in place))
        move(pair, aside)
        note(f"{pair.runs} held runs or columns that this report lacks, so it is now {aside.runs}, with its curves")
    move(new, pair)


def move(pair: Pair, place: Pair) -> None:
    for half, target in zip(pair, place, strict=True):
        if half.exists():
            half.replace(target)
