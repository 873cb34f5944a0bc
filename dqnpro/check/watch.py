"""Trains or plays an agent, and notes each step. It hooks into the script's module, so it runs in a child process."""

import dataclasses
import functools
import json
import signal
import traceback
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from dqnpro.check.probes import held
from dqnpro.check.record import Checksums, Record, Step
from dqnpro.check.simulated_gpu import LeftOnCpu, marks, simulated_gpu, unsimulated
from dqnpro.runs.folder import SCORE
from dqnpro.scripts.flags import parsed


def make_args(script: Any, flags: list[str], settings: dict[str, Any]) -> Any:
    args = parsed(script, *flags)
    names = {field.name for field in dataclasses.fields(args)}  # a copy may have dropped a flag
    return dataclasses.replace(args, **{name: x for name, x in settings.items() if name in names})


def game_of(script: Any, flags: list[str], settings: dict[str, Any]) -> str:
    return str(script.checked(make_args(script, flags, settings)).env_id)


def after_each_call(owner: Any, name: str, action: Callable[..., Any]) -> None:
    """From now on, owner.name also calls action(its result, *its arguments)."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def call(*arguments: Any, **named: Any) -> Any:
        result = original(*arguments, **named)
        action(result, *arguments, *named.values())
        return result

    setattr(owner, name, call)


def train(script: Any, flags: list[str], settings: dict[str, Any], stop_after: int | None = None) -> Record:
    """One launch of a run. SIGTERM stops it after this many steps."""
    record, args = Record(), make_args(script, flags, settings)

    @unsimulated()
    def note_step(_: Any, replay: Any, *transition: Any) -> None:
        frames = (frame for frame, _ in traceback.walk_stack(None) if frame.f_globals is vars(script))
        variables = next(dict(frame.f_locals) for frame in frames if frame.f_code.co_name == "train")
        agent = next(x for x in variables.values() if isinstance(x, script.Agent))
        stored = b"".join(np.asarray(x).tobytes() for x in transition if np.asarray(x).dtype != object)
        weights = checksums(agent.q_network.state_dict())
        record.steps.append(Step(weights, zlib.crc32(stored), numbers(script, variables, agent, replay)))
        record.last_episode.clear()
        if len(record.steps) == args.total_timesteps:
            record.networks = checksums(dict(held(vars(agent), nn.Parameter)))
        if len(record.steps) == stop_after:
            signal.raise_signal(signal.SIGTERM)

    def note_update(*_: Any) -> None:
        record.captured_update |= args.cuda_graphs and torch.cuda.is_current_stream_capturing()

    after_each_call(script.Replay, "add", note_step)
    after_each_call(script.Agent, "update", note_update)
    if "capturable" in settings:
        register_optimizer_step_pre_hook(make_capturable)
    # A run that is compared with the CPU's draws from the CPU's generator. A graph cannot, so neither does its twin.
    own_generator = args.cuda_graphs or "capturable" in settings
    with (
        watching(script, args.device, record, own_generator),
        suppress(script.Stopped) if stop_after else nullcontext(),
    ):
        folder = script.train(args)
        record.model = checksums(torch.load(folder / "model.pt"))
        record.rows = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
        record.scores = [row[SCORE] for row in record.rows if SCORE in row][-1:]
    return record


def make_capturable(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    for options in optimizer.param_groups:
        options["capturable"] = True


def play(script: Any, model: Path, device: str) -> Record:
    record = Record()
    with watching(script, device, record):
        record.scores = script.play(script.Args(eval_model=model, device=device))
    return record


@contextmanager
def watching(script: Any, device: str, record: Record, own_generator: bool = False) -> Iterator[None]:
    """Notes the actions. For "cuda" it provides the device, and names a tensor that the script has left on the CPU."""
    after_each_call(script, "epsilon_greedy", lambda action, *_: record.last_episode.append(int(action)))
    torch.backends.mha.set_fastpath_enabled(False)  # it rounds differently, and the simulation never takes it
    try:
        with simulated_gpu(own_generator) if device == "cuda" else nullcontext():
            yield
    except LeftOnCpu as error:
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__) if frame.f_globals is vars(script)]
        for frame in reversed(frames):
            attributes = getattr(frame.f_locals.get("self"), "__dict__", {})
            variables = {**frame.f_locals, **{f"self.{name}": x for name, x in attributes.items()}, **vars(script)}
            for name, tensor in held(variables, Tensor):
                if marks(tensor) is marks(error.tensor):
                    error.args = (f"{name} is on the CPU, and is used with a tensor on the GPU",)
                    raise
        raise


def checksums(weights: dict[str, Any]) -> Checksums:
    """The sum of each tensor's floats read as integers, so that a change in the last bit shows too."""
    bits = {name: x.float().view(torch.int32) for name, x in weights.items() if isinstance(x, Tensor)}
    return {name: int(x.sum(dtype=torch.int32)) for name, x in bits.items()}


def numbers(script: Any, variables: dict[str, Any], agent: Any, replay: Any) -> dict[str, str]:
    """The numbers and tensors in the places where an edit is likely to keep a count, by name."""
    places = {"{} in train": variables, "the global {}": vars(script)}
    places |= {"args.{}": vars(agent.args), "agent.{}": vars(agent), "replay.{}": vars(replay)}
    sums = {name: f"{x.sum().item()}{' in all' if x.dim() else ''}" for name, x in found_in(places, Tensor)}
    for role, network in vars(agent).items():
        if isinstance(network, nn.Module):  # a layer's loose tensors are caches, such as spectral norm's
            places |= {path + ".{}": vars(layer) for path, layer in network.named_modules(prefix=role)}
    return sums | {name: str(x) for name, x in found_in(places, int, float, np.number)}


def found_in(places: dict[str, dict[str, Any]], *kinds: type) -> Iterator[tuple[str, Any]]:
    for place, values in places.items():  # issubclass is several times as fast as isinstance here
        yield from ((place.format(name), x) for name, x in values.items() if issubclass(type(x), kinds))
