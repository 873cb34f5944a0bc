"""Notes on what a report lacks or keeps apart."""

from collections.abc import Sequence

from dqnpro.errors import BadInput
from dqnpro.report.methods.baselines import comparisons
from dqnpro.report.methods.method import Method, by_protocol, by_task, on_scale, runs_of, tasks_of, with_results
from dqnpro.runs.run import CLOCK, grouped
from dqnpro.terminal import Note


def note_runs(methods: list[Method], score_name: str, note: Note) -> None:
    for run in runs_of(methods):
        if "+" in (run.code or ""):
            note(f"{run.folder}: its code was edited while it was stopped, so several versions trained it")
        if run.last_step and not run.has_result():  # inputs.py has counted those that have not begun
            note(f"{run.folder}: {run.state} at step {run.last_step}, and has no {score_name}")


def check_times(methods: list[Method], note: Note) -> None:
    """For --x time."""
    runs = [run for run in runs_of(methods) if CLOCK in run.curves or run.state == "finished"]
    if untimed := [run.folder for run in runs if CLOCK not in run.curves]:
        raise BadInput(f"--x time needs charts/SPS, and there is none for {untimed[0]}; report the run folders")
    hardware = {run.compute.hardware for run in runs if run.compute}
    if len(hardware) > 1 or len({(str(run.device).partition(":")[0], run.threads) for run in runs}) > 1:
        note("--x time: the runs had different hardware or thread counts (see runs.csv), which affects their times")


def note_code(method: Method, note: Note) -> None:
    if method.shows_code:
        script = method.runs[0].folder / "script.py"
        note(f"{method.name} is kept apart from other versions of its code (see {script}); --pool-code pools them")
    for own in grouped(method.runs, lambda run: run.script).values():
        if len({run.script_crc for run in own}) > 1 and any(run.code is None for run in own):
            note(f"{method.name} pools stored runs whose script.py differs, since their runs.csv has no code version")


def note_comparisons(methods: list[Method], note: Note) -> None:
    """Notes what a comparison's names hide, and the methods that are in none though they have rivals."""
    pairs = comparisons(methods)
    for x, y in pairs:
        named = {*x.shown, *y.shown, *x.tuning.flags, *y.tuning.flags}
        hidden = [flag for flag, own in x.settings.items() if flag not in named and y.settings.get(flag, own) != own]
        if hidden:
            note(f"{x.name} and its baseline {y.name} also differ in {', '.join(hidden)}")
    compared = {method.name for pair in pairs for method in pair}
    for comparable in by_protocol(with_results(methods)).values():
        alone = [method.name for method in comparable if method.name not in compared]
        if alone and len({method.algorithm for method in comparable}) > 1:
            note(f"difference.csv leaves out {', '.join(alone)}: no baseline was found; name one with --baseline")


def note_gaps(methods: list[Method], score_name: str, metrics: Sequence[str], note: Note) -> None:
    protocols = by_protocol(methods)
    if len(protocols) > 1:
        note(f"these runs have different protocols or lengths, which are kept apart: {'; '.join(protocols)}")
    if others := tasks_of(on_scale(methods, "")):
        cause = f"no reference scores are known for {', '.join(others)} with this time limit and these options"
        note(f"{cause}; give --reference to have them in the aggregates")
    for metric in metrics:
        if lacking := [x.name for x in methods if not any(metric in run.curves for run in x.runs)]:
            note(f"--metric: there are no values of {metric} to draw for {', '.join(lacking)}")
    note_runs(methods, score_name, note)
    played = {protocol: set(tasks_of(with_results(own))) for protocol, own in protocols.items()}
    for method in methods:
        if missing := sorted(played[method.protocol] - by_task(method.runs).keys()):
            note(f"{method.name} is missing {', '.join(missing)}; its figures cover the games that it has")
        note_code(method, note)
        if count := sum(run.diverged for run in method.runs):
            rule = "they lose to every other run, and get their game's low reference score, or else leave it no mean"
            note(f"{method.name}: {count} of {len(method.runs)} runs diverged; {rule}")
    note_comparisons(methods, note)
