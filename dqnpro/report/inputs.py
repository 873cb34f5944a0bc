"""Finds and reads the runs of a report, in run folders and in the runs.csv and curves.csv of earlier reports."""

import difflib
import math
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from tqdm import tqdm

from dqnpro.errors import BadInput
from dqnpro.runs.csv_pair import missing_from, pair_of, read_pair
from dqnpro.runs.folder import TAIL_BYTES, RunFolder, folders_in
from dqnpro.runs.reader import try_run
from dqnpro.runs.run import Run, grouped
from dqnpro.study.jobs import Job
from dqnpro.study.survey import planned_runs
from dqnpro.terminal import Note

Workers = partial(ProcessPoolExecutor, mp_context=get_context("fork"))  # which need not import or be sent anything


def files_under(root: Path, note: Note) -> list[Path]:
    """Each config.json, each study.json and each runs.csv that has its curves, at any depth."""
    found = []
    for folder, files in folders_in(root, lambda error: note(f"left out: {error}")):
        if "runs.csv" in files and "curves.csv" not in files:
            note(f"{folder / 'runs.csv'}: left out, since there is no {folder / 'curves.csv'}")
            files.remove("runs.csv")
        found += [folder / name for name in files if name in ("config.json", "study.json", "runs.csv")]
        for name in files if "config.json" not in files else []:
            if not (folder / name).exists():
                note(f"{folder / name}: left out, since this link leads nowhere")
    if not found:
        note(f"{root}: left out, since it holds no run folder with a config.json, and no runs.csv")
    return found


def stand_in(job: Job, like: Run) -> Run:
    """An unfinished run in place of one that has left no record, with the settings of another of its method."""
    if like.game != job.game:
        like = replace(like, game=job.game, env_kwargs=None, env_code=None, env_versions=())
    blank = replace(like, folder=job.folder, seed=job.seed, state="unfinished", last_step=0, curves={}, compute=None)
    return replace(blank, final_score=math.nan, final_q=math.nan, hit_step_limit=0, training_hit_step_limit=0)


def unrecorded(study: Path, roots: set[Path], read: dict[Path, Run], note: Note) -> Iterator[Run]:
    """The runs that a study asks for within the roots, and that are not among those read, which are by real path."""
    try:
        jobs = {job.folder.resolve(): job for job in planned_runs(study)}
    except BadInput as error:
        note(f"runs that have not begun cannot be counted: {error}")
        return
    wanted = [path for path in jobs if not roots.isdisjoint(path.parents)]
    for paths in grouped(wanted, lambda path: path.parent).values():
        missing = [jobs[path] for path in paths if path not in read]
        others = {read[path].game: read[path] for path in paths if path in read and read[path].tuning.is_scored}
        if missing:
            count = f"{len(missing)} of the study's {len(paths)} runs here"
            note(f"{missing[0].folder.parent}: {count} have not begun, failed at their start or cannot be read")
        yield from (stand_in(job, others.get(job.game) or others[min(others)]) for job in missing if others)


def read_runs(roots: Sequence[Path], out: Path, last_evals: int, metrics: Sequence[str], note: Note) -> list[Run]:
    """Each run once. Its folder wins over its copy in a runs.csv, which may be out of date."""
    found = [path for root in roots for path in (files_under(root, note) if root.is_dir() else [pair_of(root).runs])]
    files = {path.parent.resolve() / path.name: path for path in found}
    if own := files.get(out.resolve() / "runs.csv"):
        note(f"{own} is among the inputs, so the runs that it holds are in this report")
    folders = {real.parent: path.parent for real, path in files.items() if path.name == "config.json"}
    read: dict[Path, Run] = {}
    with Workers() as pool:
        results = pool.map(partial(try_run, last_evals=last_evals, metrics=metrics), folders.values(), chunksize=8)
        for real, (run, remarks) in zip(tqdm(folders, "reading", disable=None), results, strict=True):
            read |= {real: run} if run else {}
            for remark in remarks:
                note(f"{folders[real]}: {remark}")
    runs = list(read.values())
    for path in (path for path in files.values() if path.suffix == ".csv"):
        runs += missing_from(runs, read_pair(pair_of(path), note))
    studies = {real.parent: path.parent for real, path in files.items() if path.name == "study.json"}
    wanted = {*studies, *(root.resolve() for root in roots)}
    around = {root.parent: root.parent for root in wanted if (root.parent / "study.json").exists()}  # of a named method
    for study in (around | studies).values():
        runs += missing_from(runs, list(unrecorded(study, wanted, read, note)))
    return runs


def check_runs(runs: list[Run], last_evals: int, metrics: Sequence[str]) -> None:
    if other := [run.last_evals for run in runs if run.last_evals != last_evals]:
        raise BadInput(f"a runs.csv has scores made with --last-evals {other[0]}; pass that, or report the run folders")
    for metric in (metric for metric in metrics if not any(metric in run.curves for run in runs)):
        logged = {name for run in runs for name in run.curves}
        for run in {str(run.settings): run for run in runs if run.curves and not run.is_from_csv}.values():
            logged.update(re.findall(r'"([^"]+)":', "".join(RunFolder(run.folder).log(TAIL_BYTES).lines)))
        hint = "".join(f"; did you mean {name}?" for name in difflib.get_close_matches(metric, logged - {metric}, 1))
        raise BadInput(f"--metric: no run has values of {metric} in its metrics.jsonl or curves.csv{hint}")
