"""The two-way table of an algorithm that was run on a grid over two flags."""

from collections.abc import Iterator

import pandas as pd

from dqnpro.report.methods.method import Method, on_tasks, runs_of, varied_flags, with_results
from dqnpro.report.tables.results import bounded, counts, iqm, raw_mean
from dqnpro.runs.run import grouped

COLUMNS = ["method", "measure", "row", "column", *bounded("score"), "runs", "diverged", "unfinished", "hit_step_limit"]


def cells(methods: list[Method], down: str, across: str, score_name: str) -> Iterator[dict[str, object]]:
    """The IQM over the games of each scale, or the raw mean on a game that has no others on its scale."""
    for scale, runs in grouped(runs_of(methods), lambda run: run.scale or run.task).items():
        tasks = {run.task for run in runs}
        measure = f"mean raw {score_name} on {min(tasks)}"
        if len(tasks) > 1:
            measure = f"IQM of {scale} {score_name} on {len(tasks)} games"
        for method in on_tasks(methods, tasks):
            place = [method.without(down, across).name, measure, method.setting(down), method.setting(across)]
            estimate = iqm(method) if len(tasks) > 1 else raw_mean(method)
            own = [run for run in method.all_runs if run.task in tasks]
            yield dict(zip(COLUMNS, [*place, *estimate], strict=False)) | counts(own)


def ablations(methods: list[Method], score_name: str) -> list[pd.DataFrame]:
    """The two flags with the most values make the rows and the columns. Any further flag makes further tables."""
    rows: list[dict[str, object]] = []
    for family in grouped(with_results(methods), lambda method: (method.title, method.protocol)).values():
        sizes = {flag: len({method.setting(flag) for method in family}) for flag in varied_flags(family)}
        if len(sizes) > 1:
            down, across, *_ = sorted(sizes, key=lambda flag: -sizes[flag])
            family.sort(key=lambda method: (method.rank(down), method.rank(across)))
            rows += cells(family, down, across, score_name)
    tables = [table for _, table in pd.DataFrame(rows, columns=COLUMNS).groupby(["method", "measure"], sort=False)]
    # With fewer cells, two flags that were varied one at a time would pass for a grid.
    return [table for table in tables if len(table) >= table.row.nunique() + table.column.nunique()]
