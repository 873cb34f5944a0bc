"""Trains or plays an agent, and notes each step. It hooks into the script's module, so it runs in a child process."""

import contextlib
import dataclasses
import json
import signal
import traceback
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dqnpro.check.cuda_standin import is_capturing, pretend_cuda
from dqnpro.check.record import SCORE, Record

NUMBER = (int, float, np.number)


def make_args(script: Any, flags: list[str], settings: dict[str, Any]) -> Any:
    args = script.parse_args(flags)
    names = {field.name for field in dataclasses.fields(args)}  # a copy may have dropped a flag
    return dataclasses.replace(args, **{name: x for name, x in settings.items() if name in names})


def train(script: Any, flags: list[str], settings: dict[str, Any], stop_after: int | None = None) -> Record:
    """One launch of a run. SIGTERM stops it after this many steps."""
    record, add = Record(), script.Replay.add

    def add_and_note(replay: Any, *transition: Any, **named: Any) -> Any:
        variables = variables_of_train(script)
        (agent, *_) = (x for x in variables.values() if isinstance(x, script.Agent))
        record.outcomes.append(outcome(agent.q_network, [*transition, *named.values()]))
        record.numbers.append(numbers(script, variables, agent, replay))
        record.last_episode.clear()
        if len(record.outcomes) == stop_after:
            signal.raise_signal(signal.SIGTERM)
        return add(replay, *transition, **named)

    script.Replay.add = add_and_note
    note_actions(script, record.last_episode)
    with contextlib.suppress(*([script.Stopped] if stop_after else [])):
        read_results(script.train(make_args(script, flags, settings)), record)
    return record


def train_on_simulated_gpu(script: Any, flags: list[str], settings: dict[str, Any], stop_after: int | None) -> Record:
    """One launch of a run under the stand-in for CUDA, with or without graphs."""
    update, captured = script.Agent.update, []

    def update_and_note(*arguments: Any, **named: Any) -> Any:
        captured.append(is_capturing())
        return update(*arguments, **named)

    script.Agent.update = update_and_note
    pretend_cuda(script)
    if not settings["cuda_graphs"]:
        on_new_optimizer(make_capturable)
    record = train(script, flags, settings, stop_after)
    record.captured_update = any(captured)
    return record


def make_capturable(optimizer: torch.optim.Optimizer) -> None:
    """A capturable optimiser rounds differently. The eager run gets one too, so that only the graphs differ."""
    for options in (optimizer.defaults, *optimizer.param_groups):
        if "capturable" in options:
            options["capturable"] = True


def on_new_optimizer(action: Callable[[torch.optim.Optimizer], None]) -> None:
    """From now on, call this with every optimiser that is made."""
    initialise = torch.optim.Optimizer.__init__

    def initialise_and_act(optimizer: torch.optim.Optimizer, *arguments: Any, **named: Any) -> None:
        initialise(optimizer, *arguments, **named)
        action(optimizer)

    torch.optim.Optimizer.__init__ = initialise_and_act  # type: ignore[method-assign, assignment]


def play(script: Any, model: Path) -> Record:
    record = Record()
    note_actions(script, record.last_episode)
    record.scores = script.play(script.Args(eval_model=model, device="cpu"))
    return record


def note_actions(script: Any, actions: list[int]) -> None:
    choose = script.epsilon_greedy

    def choose_and_note(*arguments: Any, **named: Any) -> Any:
        action = choose(*arguments, **named)
        actions.append(int(action))
        return action

    script.epsilon_greedy = choose_and_note


def variables_of_train(script: Any) -> dict[str, Any]:
    frames = (frame for frame, _ in traceback.walk_stack(None) if frame.f_globals is vars(script))
    return next(dict(frame.f_locals) for frame in frames if frame.f_code.co_name == "train")


def outcome(network: torch.nn.Module, transition: list[Any]) -> dict[str, int]:
    """Checksums of the weights that a step began with, and of what it added to the replay buffer."""
    stored = b"".join(np.asarray(x).tobytes() for x in transition if np.asarray(x).dtype != object)
    return {"the weights": checksum(network.state_dict()), "the action, reward or observation": zlib.crc32(stored)}


def checksum(weights: dict[str, Any]) -> int:
    """The sum of the floats read as integers, so that a change in the last bit shows too."""
    bits = [x.float().view(torch.int32) for x in weights.values() if isinstance(x, torch.Tensor)]
    return sum(int(x.sum(dtype=torch.int32)) for x in bits)


def numbers(script: Any, variables: dict[str, Any], agent: Any, replay: Any) -> dict[str, str]:
    """The Python numbers in the places where an edit is likely to keep one, by name."""
    places = {"{} in train": variables, "the global {}": vars(script)}
    places |= {"args.{}": vars(agent.args), "agent.{}": vars(agent), "replay.{}": vars(replay)}
    for role, network in vars(agent).items():
        if isinstance(network, torch.nn.Module):
            places |= {path + ".{}": vars(layer) for path, layer in network.named_modules(prefix=role)}
    return {
        place.format(name): str(x)
        for place, values in places.items()
        for name, x in values.items()
        if isinstance(x, NUMBER)
    }


def read_results(folder: Path, record: Record) -> None:
    record.model = checksum(torch.load(folder / "model.pt", weights_only=True))
    record.rows = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    record.scores = [row[SCORE] for row in record.rows if SCORE in row][-1:]
