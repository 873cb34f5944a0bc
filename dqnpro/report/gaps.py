"""Notes on what a report lacks or keeps apart."""

from dqnpro.report.methods.baselines import comparisons
from dqnpro.report.methods.method import Method, by_protocol, by_task, on_scale, runs_of, tasks_of, with_results
from dqnpro.report.scoring import score_name
from dqnpro.runs.run import grouped
from dqnpro.terminal import Note


def note_unscored(methods: list[Method], at: int | None, note: Note) -> None:
    for run in runs_of(methods):
        if run.has_result():
            continue
        if not at:
            note(f"{run.folder}: {run.state} at step {run.last_step}, and has no final score")
        elif run.last_step < at:
            note(f"{run.folder}: has got only to step {run.last_step}, so it counts as unfinished")
        else:
            note(f"{run.folder}: has no {score_name(at)}, so it counts as unfinished")


def note_code(method: Method, note: Note) -> None:
    if method.shows_code:
        script = method.runs[0].folder / "script.py"
        note(f"{method.name} is kept apart from other versions of its code (see {script}); --pool-code pools them")
    for own in grouped(method.runs, lambda run: run.script).values():
        if len({run.script_crc for run in own}) > 1 and any(run.code is None for run in own):
            note(f"{method.name} pools stored runs whose script.py differs, since their runs.csv has no code version")


def note_missing_baselines(methods: list[Method], note: Note) -> None:
    """Notes the methods that are in no comparison, though the report has other algorithms to compare them with."""
    compared = {method.name for pair in comparisons(methods) for method in pair}
    for comparable in by_protocol(with_results(methods)).values():
        alone = [method.name for method in comparable if method.name not in compared]
        if alone and len({method.algorithm for method in comparable}) > 1:
            note(f"difference.csv leaves out {', '.join(alone)}: no baseline was found; name one with --baseline")


def note_gaps(methods: list[Method], at: int | None, note: Note) -> None:
    if at:
        note(f"the tables score each run by its mean {score_name(at)}; runs.csv and the curves ignore --at")
    if len(protocols := by_protocol(methods)) > 1:
        note(f"these runs have different protocols or lengths, which are kept apart: {'; '.join(protocols)}")
    if others := tasks_of(on_scale(methods, "")):
        note(f"no reference scores are known for {', '.join(others)}; give --reference to have them in the aggregates")
    note_unscored(methods, at, note)
    played = {protocol: set(tasks_of(with_results(own))) for protocol, own in protocols.items()}
    for method in methods:
        if missing := sorted(played[method.protocol] - by_task(method.runs).keys()):
            note(f"{method.name} is missing {', '.join(missing)}; its figures cover the games that it has")
        note_code(method, note)
        if count := sum(run.diverged for run in method.runs):
            note(
                f"{method.name}: {count} of {len(method.runs)} runs diverged. They lose to every other run, and get "
                "their game's low reference score; on a game without one, the method has no mean"
            )
    note_missing_baselines(methods, note)
