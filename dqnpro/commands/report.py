"""Turn run folders into the tables and figures of a paper. Runs that differ only in game and seed form a method.

dqnpro report runs/fr-suite --out figures
"""

import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import tyro

from dqnpro.errors import BadInput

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
    score: Literal["final", "auc"] = "final"
    """score each run by its final evaluation, or by the mean of its learning curve"""
    last_evals: int = 1
    """a run's final score is the mean over this many of its last evaluations"""
    reference: Annotated[Path | None, tyro.conf.arg(metavar="FILE")] = None
    """a CSV file with the columns game, low and high: the scores that count as 0 and 1 in the aggregates"""
    scores: Annotated[Path | None, tyro.conf.arg(metavar="FILE")] = None
    """a CSV file of published scores, with the columns method, game and score, or game and one for each method"""
    dopamine: Annotated[Path | None, tyro.conf.arg(metavar="DIR")] = None
    """a folder of Dopamine's curves (breakout.json, ...), to draw beside runs of its protocol"""
    metric: tuple[str, ...] = ()
    """logged values to draw as curves, such as losses/td_loss"""
    x: Literal["steps", "time"] = "steps"
    """draw the curves against agent steps, or against training time without start-up and evaluation"""
    only: tuple[str, ...] = ()
    """show only these methods or algorithms, under the names that they have among all"""
    rename: Annotated[dict[str, str], tyro.conf.arg(metavar="OLD NEW [OLD NEW ...]")] = field(default_factory=dict)
    """give methods, algorithms, flags or metrics other names"""
    order: tuple[str, ...] = ()
    """the methods or algorithms to list first, in this order"""
    width: Annotated[float | None, tyro.conf.arg(metavar="INCHES")] = None
    """the width of every figure, with text sized for print; a paper's column is about 3.25, and its page 6.75"""
    pool_code: bool = False
    """pool runs whose script or environment was edited between them"""

    @property
    def input_tables(self) -> dict[str, Path | None]:
        return {"--scores": self.scores, "--reference": self.reference}


def check(args: Args) -> None:
    if args.last_evals < 1:
        raise BadInput(f"--last-evals must be at least 1, not {args.last_evals}")
    if args.at is not None and args.at < 1:
        raise BadInput(f"--at must be a step from 1 up, not {args.at}")
    if args.score == "auc" and args.at:
        raise BadInput("--score auc takes the whole learning curve, so it cannot go with --at")
    if args.x == "time" and args.dopamine:
        raise BadInput("--x time cannot go with --dopamine, whose curves have no times")
    if not all(map(str.strip, args.rename.values())):
        raise BadInput("--rename needs a new name that is not empty")
    if not all(args.baseline):
        raise BadInput("--baseline needs the name of a method")
    if args.width is not None and not 2 <= args.width <= 50:
        raise BadInput(f"--width must be from 2 to 50 inches, not {args.width:g}")
    if len({re.sub(r"\W", "_", metric) for metric in args.metric}) < len(set(args.metric)):
        raise BadInput("--metric has names that differ only in punctuation, and would share a file; draw them apart")
    if any(path.is_file() for path in (args.out, *args.out.parents)):
        raise BadInput(f"--out must be a folder, and {args.out} is or lies in a file")
    for flag, table in args.input_tables.items():
        if table and not table.is_file():
            raise BadInput(f"{flag} must be a CSV file, and {table} is not one")
    if missing := [str(path) for path in args.folders if not path.exists()]:
        raise BadInput(f"there is no folder or file {', '.join(missing)}")


def report(args: Args) -> None:
    check(args)
    # These import pandas, SciPy and Matplotlib, for which --help and a refusal should not wait.
    from dqnpro.report import gaps, inputs, output, scoring
    from dqnpro.report.contents import Contents
    from dqnpro.report.figures import drawings
    from dqnpro.report.methods import naming, search
    from dqnpro.report.published import dopamine, references, scores
    from dqnpro.report.tables.compute import compute_statement
    from dqnpro.report.tables.writing import Tables
    from dqnpro.runs.csv_pair import write_pair

    notes: list[str] = []
    note = notes.append
    their_curves = dopamine.read_dopamine(args.dopamine) if args.dopamine else {}
    runs = inputs.read_runs(args.folders, args.out, args.last_evals, args.metric, note)
    if not runs:
        where = " ".join(map(str, args.folders)) or "no folder; name one before the flags"
        raise BadInput("; ".join([f"no run can be read in {where}", *notes[:1]]))
    inputs.check_runs([run for run in runs if run.tuning.is_scored], args.last_evals, args.metric)

    metrics = {metric: args.rename.get(metric, metric) for metric in args.metric}
    rename = {old: new for old, new in args.rename.items() if old not in metrics}
    baselines = [name for names in args.baseline for name in names]
    every = naming.arranged(naming.methods_of(runs, args.pool_code, note), rename, args.order, baselines, args.only)
    every = references.with_references(args.reference, every, note) if args.reference and every else every
    methods = [method for method in every if not method.is_hidden]
    if args.x == "time":
        gaps.check_times(methods, note)
    scored, score_name, score_columns = scoring.rescored(methods, args.at, args.score, note)
    gaps.note_gaps(scored, score_name, args.metric, note)
    tuning_runs = search.tuning_runs(runs)
    published = scores.published_methods(args.scores, scored, note) if args.scores and scored else []
    aggregated = scores.on_shared_games(scored, published, note)
    contents = Contents(methods, scored, published, aggregated, search.trials_of(tuning_runs, every, note), score_name)

    names = {run: method.name for method in every for run in method.runs} | dict.fromkeys(tuning_runs, "")
    tables = Tables(contents, score_columns, compute_statement(list(names)))
    figures = drawings.drawings(contents, metrics, their_curves, args.x == "time", args.width, note)
    notes_file = output.notes_file(args.out)
    output.clear(args.out, [*tables.files, *output.files_of(figures), notes_file], args.input_tables)
    write_pair(names, args.out, note)
    tables.write(args.out, note)
    drawings.save_all(figures, args.out, args.width, note)
    output.write_notes(args.out / notes_file, notes)

    # Nothing is printed until every file is written, so a closed pipe loses nothing.
    for text in notes:
        print(f"note: {text}", file=sys.stderr)
    tables.print()
    print(f"tables and {len(figures)} figures: {args.out}")


def main(argv: list[str] | None = None) -> int:
    """The exit status is 1 if a file cannot be read or written. `dqnpro` reports bad input and a closed pipe."""
    try:
        report(tyro.cli(Args, args=argv, prog="dqnpro report", description=__doc__))
    except BrokenPipeError:
        raise
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0
