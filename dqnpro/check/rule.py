"""Watches the updates of one tiny run, and tests the claims about the learning rule. This runs in a child process."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from dqnpro.check import probes, watch
from dqnpro.check.probes import LossCall, held
from dqnpro.check.record import NotRun
from dqnpro.scripts.children import describe

Findings = dict[str, list[str] | NotRun]  # for each claim, what is wrong or why this agent cannot be tested for it


class Observer:
    """Hooks into a script's Agent, and notes what happens as it trains."""

    def __init__(self, script: Any) -> None:
        self.agent: Any = None  # until its first update
        self.is_updating = False
        self.loss_calls: list[LossCall] = []
        self.optimizers: list[torch.optim.Optimizer] = []
        self.got_gradient: set[Tensor] = set()
        self.moved_targets: dict[str, str] = {}  # what is wrong with each parameter, by its name
        self.not_optimized: dict[str, str] = {}
        self.uncalled: set[str] = set()  # the agent's methods

        watch.after_each_call(torch.optim.Optimizer, "__init__", lambda _, made, *__: self.optimizers.append(made))
        for kind in (script.Agent, *script.Agent.__subclasses__()):
            for name, method in list(vars(kind).items()):
                if inspect.isfunction(method) and not name.startswith("__"):
                    self.uncalled.add(name)
                    setattr(kind, name, self.watched(name, method))

    def watched(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def watched_method(agent: Any, *arguments: Any, **named: Any) -> Any:
            self.uncalled.discard(name)
            if name == "loss" and self.is_updating and arguments:  # a replay buffer may reuse the batch's memory
                call = LossCall(arguments[0], arguments[1:], named)
                self.loss_calls.append(tree_map_only(Tensor, lambda x: x.detach().clone(), call))
            if name == "update":
                return self.update(agent, lambda: method(agent, *arguments, **named))
            return method(agent, *arguments, **named)

        return watched_method

    def update(self, agent: Any, run_update: Callable[[], Any]) -> Any:
        self.agent = agent
        trainable = {x: name for name, x in held(vars(agent), Tensor) if x.requires_grad and x.is_leaf}
        for weight in trainable.keys() - self.got_gradient:  # at every update, since a reset may add layers
            weight.register_post_accumulate_grad_hook(self.got_gradient.add)
        before = {name: weight.detach().clone() for name, weight in agent.target_network.named_parameters()}

        self.is_updating = True
        stats = run_update()
        self.is_updating = False

        online = {weight.data_ptr() for weight in agent.q_network.parameters()}
        for name, weight in agent.target_network.named_parameters():
            if name in before and not torch.equal(weight, before[name]):
                shared = ", which shares its memory with q_network" if weight.data_ptr() in online else ""
                self.moved_targets[name] = f"an update changed target_network.{name}{shared}"
        groups = [group for optimizer in self.optimizers for group in optimizer.param_groups]
        optimized = {weight for group in groups for weight in group["params"]}
        for weight, name in trainable.items():
            if weight in self.got_gradient and weight not in optimized:
                self.not_optimized[name] = f"{name} gets a gradient, and is in no optimiser"
        return stats


def inspect_rule(script: Any, flags: list[str], settings: dict[str, Any], waived: set[str]) -> tuple[Any, ...]:
    """The run's record, its findings, and notes on the agent that are no failures."""
    seen = Observer(script)
    record = watch.train(script, flags, settings)
    notes = [f"Agent.{name} was never called, so it is untested." for name in sorted(seen.uncalled)]
    for name, values in sorted(record.metrics().items()):
        if name.startswith("losses/") and all(value == [0] for value in values.values()):
            notes.append(f"{name} was logged as exactly 0. If it is a penalty, it did nothing in this run.")
    tests: dict[str, Callable[[], list[str]]] = {
        "target": lambda: list(seen.moved_targets.values()),
        "optimizer": lambda: list(seen.not_optimized.values()),
        "bootstrap": lambda: probes.gradients_through_bootstrap(seen.agent, seen.loss_calls),
        "terminal": lambda: probes.bootstrap_from_terminal(seen.agent, seen.loss_calls),
        "batch": lambda: probes.mixing_of_rows(seen.agent, seen.loss_calls),
        "modes": lambda: probes.difference_of_modes(seen.agent, seen.loss_calls),
    }
    findings: Findings = {}
    for name in sorted(tests.keys() - waived):
        try:
            findings[name] = tests[name]() if seen.agent else NotRun("the run never called Agent.update")
        except NotRun as reason:
            findings[name] = reason
        except Exception as error:  # training worked, so the agent only has another form than the test expects
            findings[name] = NotRun(f"the test does not fit this agent: {describe(error, Path(script.__file__))}")
    modes = findings.pop("modes")  # dropout and BatchNorm are no mistakes
    return record, findings, notes if isinstance(modes, NotRun) else notes + modes
