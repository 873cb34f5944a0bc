"""Turn run folders into the tables and figures of a paper. Runs are grouped into methods by their settings.

python plot_results.py runs/fr-suite --out figures
"""

import io
import pickle
import sys
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import tyro
from tqdm import tqdm

from dqnpro.errors import BadInput
from dqnpro.report import figures
from dqnpro.report.dopamine import read_dopamine
from dqnpro.report.figures.curves import metric_figure
from dqnpro.report.folders import Note, files_in, try_run
from dqnpro.report.methods import Method, runs_of
from dqnpro.report.naming import arranged, methods_of, note_gaps
from dqnpro.report.output import check_overwrites, replace_figures, write_notes, write_tables
from dqnpro.report.published import on_shared_games, published_methods
from dqnpro.report.reference_file import with_references
from dqnpro.report.runs import Run
from dqnpro.report.search import trials_of, without_copies
from dqnpro.report.stored import Pair, missing_from, pair_of, read_pair, write_pair


@dataclass
class Args:
    folders: tyro.conf.Positional[tuple[Path, ...]]
    """run folders, the runs.csv of earlier reports, or folders that hold either at any depth"""
    out: Path = Path("figures")
    """the folder for the tables and figures"""
    last_evals: int = 1
    """a run's final score is the mean over this many of its last evaluations"""
    dopamine: Path | None = None
    """a folder of Dopamine's curves (breakout.json, ...), to draw beside runs of its protocol"""
    scores: Path | None = None
    """a CSV file of published scores, with the columns method, game and score, or game and one for each method"""
    reference: Path | None = None
    """a CSV file with the columns game, low and high: the scores that count as 0 and 1 in the aggregates"""
    metric: tuple[str, ...] = ()
    """logged values to draw against steps, such as losses/td_loss"""
    baseline: str | None = None
    """the method or agent to compare all others with (default: each agent's own baseline)"""
    rename: dict[str, str] = field(default_factory=dict)
    """pairs of names: a method or agent, and what to call it"""
    order: tuple[str, ...] = ()
    """the methods or agents to list first, in this order"""
    width: float | None = None
    """the width of every figure in inches, with text sized for print; a paper's column is about 3.25"""
    pool_code: bool = False
    """pool runs whose script or environment was edited between them"""

    @property
    def input_tables(self) -> dict[str, Path | None]:
        return {"--scores": self.scores, "--reference": self.reference}


def check(args: Args) -> None:
    if args.last_evals < 1:
        raise BadInput(f"--last-evals must be at least 1, not {args.last_evals}")
    if args.width is not None and not 2 <= args.width <= 50:
        raise BadInput(f"--width must be from 2 to 50 inches, not {args.width:g}")
    if len(set(map(metric_figure, args.metric))) < len(set(args.metric)):
        raise BadInput("--metric has names that differ only in punctuation, and would share a file; draw them apart")
    if any(path.is_file() for path in (args.out, *args.out.parents)):
        raise BadInput(f"--out must be a folder, and {args.out} is or lies in a file")
    for flag, table in args.input_tables.items():
        if table and not table.is_file():
            raise BadInput(f"{flag} must be a CSV file, and {table} is not one")
    if missing := [str(path) for path in args.folders if not path.exists()]:
        raise BadInput(f"there is no folder or file {', '.join(missing)}")
    check_overwrites(args.out, [], args.input_tables)  # the figures are not known until the runs are read


def find_inputs(args: Args, note: Note) -> tuple[list[Path], list[Pair]]:
    """The run folders and the pairs, each once."""
    folders: dict[Path, Path] = {}
    pairs: dict[Path, Pair] = {}
    for root in args.folders:
        files = list(files_in(root, note)) if root.is_dir() else []
        folders |= {path.parent.resolve(): path.parent for path in files if path.name == "config.json"}
        for pair in map(pair_of, [root] if root.is_file() else [path for path in files if path.name == "runs.csv"]):
            if pair.curves.exists() or root.is_file():
                pairs[pair.runs.resolve()] = pair
            else:
                note(f"{pair.runs}: left out, since there is no {pair.curves}")
    if (own := (args.out / "runs.csv").resolve()) in pairs:
        note(f"{pairs[own].runs} is among the inputs, so the runs that it holds are in this report")
    return list(folders.values()), list(pairs.values())


def read_runs(args: Args, pool: Executor, note: Note) -> list[Run]:
    """A run's folder goes before its stored copy, which may be out of date."""
    folders, pairs = find_inputs(args, note)
    stored = [read_pair(pair, note) for pair in pairs]
    results = pool.map(partial(try_run, last_evals=args.last_evals, metrics=args.metric), folders, chunksize=8)
    runs: list[Run] = []
    for folder, (run, remarks) in zip(tqdm(folders, "reading", disable=None), results, strict=True):
        runs += [run] if run else []
        for remark in remarks:
            note(f"{folder}: {remark}")
    for in_pair in stored:
        runs += missing_from(runs, in_pair)
    return runs


def checked_methods(runs: list[Run], args: Args, note: Note) -> list[Method]:
    methods = arranged(methods_of(runs, args.pool_code, note), args.rename, args.order, args.baseline)
    if args.reference and methods:
        methods = with_references(args.reference, methods, note)
    if other := [run.last_evals for run in runs_of(methods) if run.last_evals != args.last_evals]:
        raise BadInput(f"a runs.csv has scores made with --last-evals {other[0]}; pass that, or report the run folders")
    if missing := [name for name in args.metric if not any(name in run.curves for run in runs_of(methods))]:
        raise BadInput(f"--metric: no run has values of {', '.join(missing)} in its metrics.jsonl or curves.csv")
    note_gaps(methods, note)
    return methods


def report(args: Args) -> None:
    check(args)
    dopamine = read_dopamine(args.dopamine) if args.dopamine else {}
    notes: list[str] = []
    note = notes.append
    with ProcessPoolExecutor() as pool:
        if not (runs := read_runs(args, pool, note)):
            where = " ".join(map(str, args.folders)) or "no folder; name one"
            raise BadInput("; ".join([f"no run can be read in {where}", *notes[:1]]))
        unscored = without_copies([run for run in runs if not run.tuning.is_scored])
        methods = checked_methods([run for run in runs if run.tuning.is_scored], args, note)
        trials = trials_of(unscored, methods, note)
        published = published_methods(args.scores, methods, note) if args.scores and methods else []
        aggregated = on_shared_games(methods, published, note)
        contents = figures.Contents(methods, aggregated, trials, args.metric, dopamine, args.width)
        drawings = dict(figures.drawings(contents, note))

        check_overwrites(args.out, drawings, args.input_tables)
        args.out.mkdir(parents=True, exist_ok=True)
        replace_figures(args.out, list(drawings))
        # The pool would pickle them in a thread of its own, while the tables below fill the methods' caches.
        saving = [
            pool.submit(figures.save, args.out / name, pickle.dumps(draw), args.width)
            for name, draw in drawings.items()
        ]
        names = {run: method.name for method in methods for run in method.runs}
        write_pair(names | dict.fromkeys(unscored, ""), args.out, note)
        printed = write_tables(contents, published, args.out, note)
        complaints = {text for future in tqdm(saving, "drawing", disable=None) for text in future.result()}
    notes += [f"in the figures: {text}" for text in sorted(complaints)]
    write_notes(args.out, notes)

    # Nothing is printed until every file is written, since whatever reads the output may have gone.
    for text in notes:
        print(f"note: {text}", file=sys.stderr)
    print(printed)
    print(f"tables and {len(drawings)} figures: {args.out}")


def main(argv: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names hold Greek letters, which not every terminal has
    try:
        report(tyro.cli(Args, args=argv, description=__doc__))
    except (BadInput, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 1)
