"""Turn run folders into the tables and figures of a paper. Runs that differ only in game and seed form a method.

dqnpro report runs/fr-suite --out figures
"""

import pickle
import sys
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Annotated

import tyro
from tqdm import tqdm

from dqnpro.errors import BadInput
from dqnpro.report import at_step, inputs, output, tables
from dqnpro.report.baselines import comparisons
from dqnpro.report.compute import compute_statement
from dqnpro.report.dopamine import read_dopamine
from dqnpro.report.figures import contents as figures
from dqnpro.report.figures.curves import metric_figure
from dqnpro.report.gaps import note_gaps
from dqnpro.report.methods import Method, runs_of
from dqnpro.report.naming import arranged, methods_of
from dqnpro.report.printed import print_report
from dqnpro.report.published import on_shared_games, published_methods
from dqnpro.report.reference_file import with_references
from dqnpro.report.search import trials_of, without_copies
from dqnpro.runs.csv_pair import write_pair
from dqnpro.runs.run import Run
from dqnpro.terminal import Note

Names = Annotated[tuple[tuple[str, ...], ...], tyro.conf.UseAppendAction, tyro.conf.arg(metavar="NAME [NAME ...]")]


@dataclass
class Args:
    folders: tyro.conf.Positional[tuple[Path, ...]]
    """run folders, the runs.csv of earlier reports, or folders that hold either at any depth"""
    out: Path = Path("figures")
    """the folder for the tables and figures"""
    baseline: Names = ()
    """compare every other method with each of these methods or algorithms, and not with its default baseline"""
    at: Annotated[int | None, tyro.conf.arg(metavar="STEP")] = None
    """score each run, finished or not, by its mean training return in the tenth of the steps before this one"""
    last_evals: int = 1
    """a run's final score is the mean over this many of its last evaluations"""
    reference: Annotated[Path | None, tyro.conf.arg(metavar="FILE")] = None
    """a CSV file with the columns game, low and high: the scores that count as 0 and 1 in the aggregates"""
    scores: Annotated[Path | None, tyro.conf.arg(metavar="FILE")] = None
    """a CSV file of published scores, with the columns method, game and score, or game and one for each method"""
    dopamine: Annotated[Path | None, tyro.conf.arg(metavar="DIR")] = None
    """a folder of Dopamine's curves (breakout.json, ...), to draw beside runs of its protocol"""
    metric: tuple[str, ...] = ()
    """logged values to draw against steps, such as losses/td_loss"""
    rename: Annotated[dict[str, str], tyro.conf.arg(metavar="OLD NEW [OLD NEW ...]")] = field(default_factory=dict)
    """give methods or algorithms other names"""
    order: tuple[str, ...] = ()
    """the methods or algorithms to list first, in this order"""
    width: Annotated[float | None, tyro.conf.arg(metavar="INCHES")] = None
    """the width of every figure, with text sized for print; a paper's column is about 3.25, and its page 6.75"""
    pool_code: bool = False
    """pool runs whose script or environment was edited between them"""

    @property
    def input_tables(self) -> dict[str, Path | None]:
        return {"--scores": self.scores, "--reference": self.reference}

    @property
    def baseline_names(self) -> list[str]:
        return [name for names in self.baseline for name in names]


def parse(argv: list[str] | None) -> Args:
    args = tyro.cli(Args, args=argv, prog="dqnpro report", description=__doc__)
    if len(args.baseline) == 1 and not args.folders:  # in `--baseline DQN runs`, the flag has taken the folders too
        (words,) = args.baseline
        names = words[:1] + tuple(word for word in words[1:] if not Path(word).exists())
        return replace(args, baseline=(names,), folders=tuple(Path(word) for word in words[1:] if Path(word).exists()))
    return args


def check(args: Args) -> None:
    if args.last_evals < 1:
        raise BadInput(f"--last-evals must be at least 1, not {args.last_evals}")
    if args.at is not None and args.at < 1:
        raise BadInput(f"--at must be a step from 1 up, not {args.at}")
    if not all(args.baseline):
        raise BadInput("--baseline needs the name of a method")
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
    output.check_overwrites(args.out, [], args.input_tables)  # the figures are not known until the runs are read


def read_runs(args: Args, pool: Executor, note: Note) -> tuple[list[Run], list[Run]]:
    """The runs as they are, and as --at scores them. Without --at, the second list is empty."""
    folders, pairs = inputs.find_inputs(args.folders, args.out, note)
    in_folders = inputs.read_folders(folders, args.last_evals, args.metric, pool, note)
    stored = inputs.read_stored(pairs, in_folders, note)
    if not args.at:
        return in_folders + stored, []
    tested = [run for run in in_folders if run.tuning.is_scored]
    rescored = list(pool.map(partial(at_step.from_folder, step=args.at), tested, chunksize=8))
    rescored += at_step.from_curves([run for run in stored if run.tuning.is_scored], args.at, note)
    return in_folders + stored, rescored


def named_methods(runs: list[Run], args: Args, note: Note) -> list[Method]:
    methods = arranged(methods_of(runs, args.pool_code, note), args.rename, args.order, args.baseline_names)
    return with_references(args.reference, methods, note) if args.reference and methods else methods


def check_runs(runs: list[Run], args: Args) -> None:
    if other := [run.last_evals for run in runs if run.last_evals != args.last_evals]:
        raise BadInput(f"a runs.csv has scores made with --last-evals {other[0]}; pass that, or report the run folders")
    if missing := [name for name in args.metric if not any(name in run.curves for run in runs)]:
        raise BadInput(f"--metric: no run has values of {', '.join(missing)} in its metrics.jsonl or curves.csv")


def report(args: Args) -> None:
    check(args)
    dopamine = read_dopamine(args.dopamine) if args.dopamine else {}
    notes: list[str] = []
    note = notes.append
    with ProcessPoolExecutor() as pool:
        runs, rescored = read_runs(args, pool, note)
        if not runs:
            where = " ".join(map(str, args.folders)) or "no folder; name one before the flags"
            raise BadInput("; ".join([f"no run can be read in {where}", *notes[:1]]))
        tuning_runs = without_copies([run for run in runs if not run.tuning.is_scored])
        scored = methods = named_methods([run for run in runs if run.tuning.is_scored], args, note)
        check_runs(runs_of(methods), args)
        if args.at:
            at_step.check_scores(rescored, args.at)
            scored = named_methods(rescored, args, lambda repeated: None)
        note_gaps(scored, args.at, note)
        trials = trials_of(tuning_runs, methods, note)
        published = published_methods(args.scores, scored, note) if args.scores and scored else []
        aggregated = on_shared_games(scored, published, note)
        contents = figures.Contents(methods, scored, aggregated, trials, args.metric, dopamine, args.width, args.at)
        drawings = figures.drawings(contents, note)

        output.check_overwrites(args.out, drawings, args.input_tables)
        args.out.mkdir(parents=True, exist_ok=True)
        output.replace_figures(args.out, list(drawings))
        # We pickle them here, or the pool would do it in another thread while the tables below fill the runs' caches.
        saving = [
            pool.submit(figures.save, args.out / name, pickle.dumps(draw), args.width)
            for name, draw in drawings.items()
        ]
        names = {run: method.name for method in methods for run in method.runs} | dict.fromkeys(tuning_runs, "")
        write_pair(names, args.out, note)
        made, choices = output.make_tables(contents, published), tables.choices(methods)
        output.write_tables(made, contents.score_name, choices, args.out, note)
        output.write_compute(compute := compute_statement(list(names)), args.out)
        complaints = {text for future in tqdm(saving, "drawing", disable=None) for text in future.result()}
    notes += [f"in the figures: {text}" for text in sorted(complaints)]
    output.write_notes(args.out, notes)

    # Nothing is printed until every file is written, so a closed pipe loses nothing.
    for text in notes:
        print(f"note: {text}", file=sys.stderr)
    print_report(made, [(method.name, over.name) for method, over in comparisons(scored)], contents.score_name)
    print(*choices, *compute.splitlines(), f"tables and {len(drawings)} figures: {args.out}", sep="\n")


def main(argv: list[str] | None = None) -> int:
    """The exit status is 1 if a file cannot be read or written. `dqnpro` reports bad input and a closed pipe."""
    try:
        report(parse(argv))
    except BrokenPipeError:
        raise
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0
