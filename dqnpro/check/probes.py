"""Experiments on a trained agent: change one input, hold its state and its noise fixed, and see what changes."""

import copy
import random
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from dqnpro.check.record import NotRun

ROWS = 11  # an unusual size, by which the batch dimension of a layer's output can be recognised


class LossCall(NamedTuple):
    """The arguments of one call of Agent.loss."""

    batch: Any
    others: tuple[Any, ...]
    named: dict[str, Any]


class Output(NamedTuple):
    name: str
    layer: nn.Module
    values: Tensor


def held(variables: dict[str, Any], kind: type) -> Iterator[tuple[str, Any]]:
    """Every module or tensor in the variables, once, by name. Unlike torch, this looks inside plain lists too."""
    seen: set[int] = set()

    def visit(name: str, value: Any) -> Iterator[tuple[str, Any]]:
        if id(value) in seen:
            return
        seen.add(id(value))
        if isinstance(value, kind):
            yield name, value
        if isinstance(value, nn.Module):
            for key, part in (value._parameters | value._modules | vars(value)).items():
                yield from visit(f"{name}.{key}", part)
        elif isinstance(value, dict | list | tuple):
            for index, part in value.items() if isinstance(value, dict) else enumerate(value):
                yield from visit(f"{name}[{index!r}]", part)

    for name, value in variables.items():
        yield from visit(name, value)


def copy_of(agent: Any) -> Any:
    """A deep copy, even if the agent holds a computed tensor, as spectral norm does. torch refuses to copy those."""
    plain_copy = Tensor.__deepcopy__

    def copy_tensor(tensor: Tensor, memo: Any) -> Tensor:
        return plain_copy(tensor, memo) if tensor.is_leaf else tensor.detach().clone()

    with mock.patch.object(Tensor, "__deepcopy__", copy_tensor):
        return copy.deepcopy(agent)


def trace(agent: Any, compute: Callable[[Any], Any], training: bool = False) -> tuple[Any, list[Output]]:
    """compute(a copy of the agent) under a fixed seed, and the outputs of its layers in the order they were made."""
    agent = copy_of(agent)
    outputs: list[Output] = []
    names = {layer: name for name, layer in held(vars(agent), nn.Module)}

    def note(layer: nn.Module, _: Any, result: Any) -> None:
        outputs.extend(Output(names[layer], layer, x) for x in tree_leaves(result) if isinstance(x, Tensor))

    for layer in names:
        layer.train(training)
        layer.register_forward_hook(note)
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    return compute(agent), outputs


def close(values: Tensor, others: Tensor) -> Tensor:
    """Equal but for rounding. Projecting a distribution, as Rainbow does, moves a loss of about 4 by 1e-6."""
    return torch.isclose(values.double(), others.double(), rtol=3e-6, atol=1e-8, equal_nan=True)


def compare(agent: Any, compute: Callable[[Any, Tensor], Any], inputs: Tensor, others: Tensor) -> tuple[Any, ...]:
    """The results for `inputs` and for `others`, and each layer's pair of outputs."""
    result, outputs = trace(agent, lambda copied: compute(copied, inputs.clone()))
    _, repeated = trace(agent, lambda copied: compute(copied, inputs.clone()))
    if not all(close(x.values, y.values).all() for x, y in zip(outputs, repeated, strict=True)):
        raise NotRun("the agent draws random numbers that the test cannot hold fixed")
    other_result, other_outputs = trace(agent, lambda copied: compute(copied, others.clone()))
    return result, other_result, list(zip(outputs, other_outputs, strict=True))


def observations(calls: list[LossCall]) -> Tensor:
    """Every observation that the run sampled."""
    if not calls:
        raise NotRun("Agent.update never called Agent.loss")
    return torch.cat([call.batch.obs for call in calls])


def unlike(obs: Tensor, seen: Tensor) -> Tensor:
    """For each observation a very different one, since a barely trained network gives similar states similar values."""
    if obs.dtype == torch.uint8:  # the frames of one short game are all alike
        return torch.randint_like(obs, int(seen.max()) + 1, generator=torch.Generator().manual_seed(0))
    return seen[torch.cdist(obs.flatten(1).float(), seen.flatten(1).float()).argmax(1)]


def with_other_next_obs(agent: Any, calls: list[LossCall], terminated: float) -> tuple[Any, ...]:
    """Compares the last call of the loss with one that has other next observations."""
    seen = observations(calls)
    batch, others, named = calls[-1]

    def loss(copied: Any, next_obs: Tensor) -> Any:
        changed = batch._replace(next_obs=next_obs, terminated=torch.full_like(batch.terminated, terminated))
        return copied.loss(changed, *others, **named)

    return compare(agent, loss, batch.next_obs, unlike(batch.next_obs, seen))


def gradients_through_bootstrap(agent: Any, calls: list[LossCall]) -> list[str]:
    """The bootstrap is made of the activations that change with the next observation. An auxiliary loss may train
    those on purpose, so a gradient counts only if td_loss sends one there too."""
    (loss, stats), _, pairs = with_other_next_obs(agent, calls, terminated=0)
    losses = [x.sum() for x in (loss, stats.get("td_loss")) if isinstance(x, Tensor) and x.requires_grad]
    for output, other in pairs:
        weights = [name for name, weight in output.layer.named_parameters(output.name) if weight.requires_grad]
        changed = ~close(output.values, other.values)
        if weights and output.values.requires_grad and changed.any():
            gradients = [torch.autograd.grad(x, output.values, retain_graph=True, allow_unused=True)[0] for x in losses]
            if all(gradient is not None and gradient[changed].any() for gradient in gradients):
                return [f"{weights[0]} gets a gradient through the value of the next observation"]
    return []


def bootstrap_from_terminal(agent: Any, calls: list[LossCall]) -> list[str]:
    (_, stats), (_, other_stats), _ = with_other_next_obs(agent, calls, terminated=1)
    if "td_loss" not in stats:
        raise NotRun('the stats that Agent.loss returns have no "td_loss"')
    loss, other = stats["td_loss"].detach().flatten(), other_stats["td_loss"].detach().flatten()
    if close(loss, other).all():
        return []
    row = (loss - other).abs().argmax()
    return [f"with batch.terminated = 1, td_loss goes from {loss[row]:.7g} to {other[row]:.7g} when next_obs changes"]


def sample_of_rows(calls: list[LossCall]) -> Tensor:
    seen = observations(calls)
    return seen[torch.arange(ROWS) % len(seen)]


def first_row_differs(values: Tensor, others: Tensor) -> bool:
    """An ensemble may put its heads first, so the batch can be any dimension of the right size."""
    dimensions = [dimension for dimension, size in enumerate(values.shape) if size == ROWS]
    return bool(dimensions) and not any(close(values, others).select(x, 0).all() for x in dimensions)


def mixing_of_rows(agent: Any, calls: list[LossCall]) -> list[str]:
    obs = sample_of_rows(calls)
    others = torch.cat([obs[:1], unlike(obs[1:], observations(calls))])
    *_, pairs = compare(agent, lambda copied, batch: copied.q_network(batch), obs, others)
    mixed = [output.name for output, other in pairs if first_row_differs(output.values, other.values)]
    if "q_network" not in mixed:
        return []
    return [f"one state's values change when the other states in the batch do, first in the output of {mixed[0]}"]


def difference_of_modes(agent: Any, calls: list[LossCall]) -> list[str]:
    """A note if the network computes something else in train mode."""
    obs = sample_of_rows(calls)
    _, in_eval = trace(agent, lambda copied: copied.q_network(obs.clone()))
    _, in_train = trace(agent, lambda copied: copied.q_network(obs.clone()), training=True)
    for output, other in zip(in_eval, in_train, strict=False):
        if output.values.shape != other.values.shape or not close(output.values, other.values).all():
            return [
                f"{output.name} differs between train and eval mode. Our agents act in eval mode. That suits dropout "
                "and BatchNorm, but noise that is added only in train mode never explores."
            ]
    return []
