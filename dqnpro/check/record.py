"""What a tiny run did, and where two such runs first differ."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

SCORE = "eval/episodic_return"


class NotRun(Exception):
    """A claim cannot be tested. The message says why, unless the verdict on an earlier claim already has."""


@dataclass
class Record:
    outcomes: list[dict[str, int]] = field(default_factory=list)  # for each step, checksums of what must be equal
    numbers: list[dict[str, str]] = field(default_factory=list)  # for each step, the script's Python numbers
    rows: list[dict[str, Any]] = field(default_factory=list)  # of metrics.jsonl
    model: int = 0  # a checksum of model.pt
    last_episode: list[int] = field(default_factory=list)  # the actions of the final evaluation
    scores: list[float] = field(default_factory=list)  # the score of the final evaluation
    captured_update: bool = False  # whether Agent.update was recorded as a CUDA graph

    def then(self, rest: "Record") -> "Record":
        """The record of a run that went on in another launch."""
        return replace(
            rest,
            outcomes=self.outcomes + rest.outcomes,
            numbers=self.numbers + rest.numbers,
            captured_update=self.captured_update or rest.captured_update,
        )

    def metrics(self) -> dict[str, dict[int, list[Any]]]:
        """What training logged, by name and step."""
        metrics: dict[str, dict[int, list[Any]]] = defaultdict(dict)
        for row in self.rows:
            for name in row.keys() - {"global_step", "charts/SPS"}:
                if not name.startswith("eval/"):
                    metrics[name].setdefault(row["global_step"], []).append(row[name])
        return metrics


def steady_names(run: Record, twin: Record) -> set[str]:
    """The metrics and numbers that are worth comparing, judged from two runs with one seed. This leaves out
    clocks, which differ between the two, and settings, which never change."""
    last = run.numbers[-1]
    changing = {name for name in last if any(step.get(name) != last[name] for step in run.numbers)}
    names = {name for name in changing if twin.numbers[-1].get(name) == last[name]}
    return names | {name for name, values in run.metrics().items() if twin.metrics()[name] == values}


def differences(run: Record, expected: Record, names: set[str]) -> list[str]:
    """Each thing that differs, at the first step where it does, with the earliest first."""
    if len(run.outcomes) != len(expected.outcomes):
        return [f"the run took {len(run.outcomes)} steps in all, not {len(expected.outcomes)}"]
    found = [*lost_numbers(run, expected, names), *other_outcomes(run, expected), *other_metrics(run, expected, names)]
    lines = [f"step {step}: {text}" for step, text in sorted(found, key=lambda x: x[0])]
    return lines or other_episode(run, expected)


def lost_numbers(run: Record, expected: Record, names: set[str]) -> Iterator[tuple[int, str]]:
    """A wrong number counts even if the weights agree, since a counter may act only once in thousands of steps.
    A number that is right again at the last step does not count: it was a temporary, such as the latest loss."""
    for name in sorted(names):
        pairs = [(x.get(name), y.get(name)) for x, y in zip(run.numbers, expected.numbers, strict=True)]
        wrong = [(step, x, y) for step, (x, y) in enumerate(pairs, 1) if x != y]
        if wrong and wrong[-1][0] == len(pairs):
            step, value, right = wrong[0]
            yield step, f"{name} is {value}, not {right}"


def other_outcomes(run: Record, expected: Record) -> Iterator[tuple[int, str]]:
    pairs = list(zip(run.outcomes, expected.outcomes, strict=True))
    for name in expected.outcomes[0]:
        if steps := [step for step, (x, y) in enumerate(pairs, 1) if x[name] != y[name]]:
            yield steps[0], f"a difference in {name}"
    if run.model != expected.model:
        yield len(pairs), "a difference in model.pt"


def other_metrics(run: Record, expected: Record, names: set[str]) -> Iterator[tuple[int, str]]:
    logged, right = run.metrics(), expected.metrics()
    for name in sorted(names & right.keys()):
        if steps := [x for x in logged[name] | right[name] if logged[name].get(x) != right[name].get(x)]:
            yield min(steps), f"a difference in the logged {name}"


def other_episode(run: Record, expected: Record) -> list[str]:
    """A tiny run often scores 0 whatever it does, so the actions count too."""
    pairs = enumerate(zip(run.last_episode, expected.last_episode, strict=False), 1)
    lines = [f"step {step} of the final evaluation: the action is {x}, not {y}" for step, (x, y) in pairs if x != y][:1]
    if run.scores != expected.scores:
        lines.append(f"the final evaluation's scores are {run.scores}, not {expected.scores}")
    return lines
