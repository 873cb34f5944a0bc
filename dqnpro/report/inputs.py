"""Finds and reads the runs of a report, in run folders and in the runs.csv and curves.csv of earlier reports."""

from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial
from pathlib import Path

from tqdm import tqdm

from dqnpro.runs.csv_pair import Pair, missing_from, pair_of, read_pair
from dqnpro.runs.reader import files_in, try_run
from dqnpro.runs.run import Run
from dqnpro.terminal import Note


def find_inputs(roots: Sequence[Path], out: Path, note: Note) -> tuple[list[Path], list[Pair]]:
    """The run folders, and each runs.csv with its curves.csv. None is listed twice."""
    folders: dict[Path, Path] = {}
    pairs: dict[Path, Pair] = {}
    for root in roots:
        files = list(files_in(root, note)) if root.is_dir() else []
        folders |= {path.parent.resolve(): path.parent for path in files if path.name == "config.json"}
        for pair in map(pair_of, [root] if root.is_file() else [path for path in files if path.name == "runs.csv"]):
            if pair.curves.exists() or root.is_file():
                pairs[pair.runs.resolve()] = pair
            else:
                note(f"{pair.runs}: left out, since there is no {pair.curves}")
    if (own := (out / "runs.csv").resolve()) in pairs:
        note(f"{pairs[own].runs} is among the inputs, so the runs that it holds are in this report")
    return list(folders.values()), list(pairs.values())


def read_folders(folders: list[Path], last_evals: int, metrics: Sequence[str], pool: Executor, note: Note) -> list[Run]:
    results = pool.map(partial(try_run, last_evals=last_evals, metrics=metrics), folders, chunksize=8)
    runs: list[Run] = []
    for folder, (run, remarks) in zip(tqdm(folders, "reading", disable=None), results, strict=True):
        runs += [run] if run else []
        for remark in remarks:
            note(f"{folder}: {remark}")
    return runs


def read_stored(pairs: list[Pair], known: list[Run], note: Note) -> list[Run]:
    """The stored runs that are not known yet. A run's folder wins over its stored copy, which may be out of date."""
    runs: list[Run] = []
    for pair in pairs:
        runs += missing_from(known + runs, read_pair(pair, note))
    return runs
