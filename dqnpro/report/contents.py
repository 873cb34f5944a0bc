"""What the tables and figures of a report are made from."""

from typing import NamedTuple

from dqnpro.report.methods.method import Method
from dqnpro.report.methods.search import Trial


class Contents(NamedTuple):
    methods: list[Method]  # with their runs as they are, for the curves
    scored: list[Method]  # the same, with their runs scored as the options ask
    published: list[Method]
    aggregated: list[Method]  # those two, on the games that aggregates and profiles use
    trials: list[Trial]
    score_name: str
