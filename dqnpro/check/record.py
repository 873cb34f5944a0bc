"""What a tiny run did, and where two such runs first differ."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

Checksums = dict[str, int]  # by the name of a tensor


class NotRun(Exception):
    """A claim cannot be tested. The message says why."""


class Step(NamedTuple):
    weights: Checksums  # that the step began with
    transition: int  # a checksum of what it added to the replay buffer
    numbers: dict[str, str]  # the script's counters and the like, by name


@dataclass
class Record:
    steps: list[Step] = field(default_factory=list)
    rows: list[dict[str, Any]] = field(default_factory=list)  # of metrics.jsonl
    model: Checksums = field(default_factory=dict)  # of model.pt
    networks: Checksums = field(default_factory=dict)  # of all the agent's parameters, at the last step
    last_episode: list[int] = field(default_factory=list)  # the actions of the final evaluation
    scores: list[float] = field(default_factory=list)  # the score of the final evaluation
    captured_update: bool = False  # whether Agent.update was recorded as a CUDA graph

    def then(self, rest: "Record") -> "Record":
        """The record of a run that went on in another launch."""
        return replace(rest, steps=self.steps + rest.steps)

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
    last = run.steps[-1].numbers
    changing = {name for name in last if any(step.numbers.get(name) != last[name] for step in run.steps)}
    names = {name for name in changing if twin.steps[-1].numbers.get(name) == last[name]}
    return names | {name for name, values in run.metrics().items() if twin.metrics()[name] == values}


def differences(run: Record, expected: Record, names: set[str]) -> list[str]:
    """Each thing that differs, at the first step where it does, with the earliest first."""
    if len(run.steps) != len(expected.steps):
        return [f"the run took {len(run.steps)} steps in all, not {len(expected.steps)}"]
    first: dict[str, tuple[int, str]] = {}
    for step, thing, text in every_difference(run, expected, names):
        first.setdefault(thing, (step, text))
    lines = [f"step {step}: {text}" for step, text in sorted(first.values(), key=lambda found: found[0])]
    return lines or other_episode(run, expected)


def every_difference(run: Record, expected: Record, names: set[str]) -> Iterator[tuple[int, str, str]]:
    """The step, the thing that differs there, and what to say about it."""
    # A wrong number counts even if the weights agree, since a counter may act only once in thousands of steps.
    # One that is right again at the last step was a temporary, such as the latest loss.
    lost = [name for name in sorted(names) if run.steps[-1].numbers.get(name) != expected.steps[-1].numbers.get(name)]
    for step, (found, right) in enumerate(zip(run.steps, expected.steps, strict=True), 1):
        for name in lost:
            if found.numbers.get(name) != right.numbers.get(name):
                yield step, name, f"{name} is {found.numbers.get(name)}, not {right.numbers.get(name)}"
        for name, _ in sorted(right.weights.items() - found.weights.items()):
            yield step, "weights", f"a difference in the weights, such as q_network.{name}"
        if found.transition != right.transition:
            yield step, "transition", "a difference in the action, reward or observation"
    for name, _ in sorted(expected.model.items() - run.model.items()):
        yield len(run.steps), "weights", f"a difference in the weights of model.pt, such as {name}"
    logged, right_log = run.metrics(), expected.metrics()
    for name in sorted(names & right_log.keys()):
        for step in sorted(logged[name] | right_log[name]):
            if logged[name].get(step) != right_log[name].get(step):
                yield step, name, f"a difference in the logged {name}"


def other_episode(run: Record, expected: Record) -> list[str]:
    """How the final evaluations differ. A tiny run often scores 0 whatever it does, so the actions count too."""
    for step, (action, right) in enumerate(zip(run.last_episode, expected.last_episode, strict=False), 1):
        if action != right:
            return [f"step {step} of the final evaluation: the action is {action}, not {right}"]
    return [] if run.scores == expected.scores else [f"the final evaluation scored {run.scores}, not {expected.scores}"]
