"""Finds and reads the runs of a report, in run folders and in the runs.csv and curves.csv of earlier reports."""

from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from tqdm import tqdm

from dqnpro.errors import BadInput
from dqnpro.runs.csv_pair import Pair, missing_from, pair_of, read_pair
from dqnpro.runs.folder import folders_in
from dqnpro.runs.reader import try_run
from dqnpro.runs.run import Run
from dqnpro.terminal import Note

Workers = partial(ProcessPoolExecutor, mp_context=get_context("fork"))  # which need not import or be sent anything


def files_under(root: Path, note: Note) -> list[Path]:
    """Each config.json and each runs.csv that has its curves, at any depth."""
    found = []
    for folder, files in folders_in(root, lambda error: note(f"left out: {error}")):
        if "runs.csv" in files and "curves.csv" not in files:
            note(f"{folder / 'runs.csv'}: left out, since there is no {folder / 'curves.csv'}")
            files.remove("runs.csv")
        found += [folder / name for name in files if name in ("config.json", "runs.csv")]
        for name in files if "config.json" not in files else []:
            if not (folder / name).exists():
                note(f"{folder / name}: left out, since this link leads nowhere")
    return found


def find_inputs(roots: Sequence[Path], out: Path, note: Note) -> tuple[list[Path], list[Pair]]:
    """The run folders, and each runs.csv with its curves.csv. None is listed twice."""
    files: dict[Path, Path] = {}
    for root in roots:
        found = files_under(root, note) if root.is_dir() else [pair_of(root).runs]
        files |= {path.parent.resolve() / path.name: path for path in found}
    if own := files.get(out.resolve() / "runs.csv"):
        note(f"{own} is among the inputs, so the runs that it holds are in this report")
    folders = [path.parent for path in files.values() if path.name == "config.json"]
    return folders, [pair_of(path) for path in files.values() if path.suffix == ".csv"]


def read_runs(roots: Sequence[Path], out: Path, last_evals: int, metrics: Sequence[str], note: Note) -> list[Run]:
    """A run's folder wins over its copy in a runs.csv, which may be out of date."""
    folders, pairs = find_inputs(roots, out, note)
    runs: list[Run] = []
    with Workers() as pool:
        results = pool.map(partial(try_run, last_evals=last_evals, metrics=metrics), folders, chunksize=8)
        for folder, (run, remarks) in zip(tqdm(folders, "reading", disable=None), results, strict=True):
            runs += [run] if run else []
            for remark in remarks:
                note(f"{folder}: {remark}")
    for pair in pairs:
        runs += missing_from(runs, read_pair(pair, note))
    return runs


def check_runs(runs: list[Run], last_evals: int, metrics: Sequence[str]) -> None:
    if other := [run.last_evals for run in runs if run.last_evals != last_evals]:
        raise BadInput(f"a runs.csv has scores made with --last-evals {other[0]}; pass that, or report the run folders")
    if missing := [name for name in metrics if not any(name in run.curves for run in runs)]:
        raise BadInput(f"--metric: no run has values of {', '.join(missing)} in its metrics.jsonl or curves.csv")
