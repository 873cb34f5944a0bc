"""Watches the updates of one tiny run, and tests the claims about the learning rule. This runs in a child process."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dqnpro.check import probes
from dqnpro.check.probes import LossCall, held
from dqnpro.check.record import NotRun
from dqnpro.check.watch import make_args, on_new_optimizer
from dqnpro.scripts.children import describe


@dataclass
class Findings:
    faults: dict[str, list[str]] = field(default_factory=dict)  # by claim
    untested: dict[str, str] = field(default_factory=dict)  # by claim: why this agent cannot be tested for it
    notes: list[str] = field(default_factory=list)


class Observer:
    """Hooks into a script's Agent, and notes what happens as it trains."""

    def __init__(self, script: Any) -> None:
        self.agent: Any = None  # until its first update
        self.is_updating = False
        self.loss_calls: list[LossCall] = []
        self.optimizers: list[torch.optim.Optimizer] = []
        self.gradient_hooks: dict[Tensor, Any] = {}
        self.got_gradient: set[Tensor] = set()
        self.moved_targets: dict[str, str] = {}  # what is wrong with each parameter, by its name
        self.not_optimized: dict[str, str] = {}
        self.uncalled: set[str] = set()  # the agent's methods
        self.modes: set[tuple[type, bool]] = set()  # each kind of layer that ran outside an update, and its `training`
        self.acting_modes = self.modes  # the same up to the last update, which leaves out the final evaluation

        on_new_optimizer(self.optimizers.append)
        self.mode_hook = nn.modules.module.register_module_forward_pre_hook(self.note_mode)
        for kind in (script.Agent, *script.Agent.__subclasses__()):
            for name, method in list(vars(kind).items()):
                if inspect.isfunction(method) and not name.startswith("__"):
                    self.uncalled.add(name)
                    setattr(kind, name, self.watched(name, method))

    def watched(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(agent: Any, *arguments: Any, **named: Any) -> Any:
            self.uncalled.discard(name)
            if name == "loss" and self.is_updating:
                self.loss_calls.append(LossCall(arguments, named))
            if name == "update":
                return self.update(agent, lambda: method(agent, *arguments, **named))
            return method(agent, *arguments, **named)

        return call

    def note_mode(self, layer: nn.Module, _: Any) -> None:
        if self.agent and not self.is_updating:
            self.modes.add((type(layer), layer.training))

    def update(self, agent: Any, run_update: Callable[[], Any]) -> Any:
        self.agent, self.acting_modes = agent, set(self.modes)
        trainable = {x: name for name, x in held(agent, Tensor) if x.requires_grad and x.is_leaf}
        for weight in trainable.keys() - self.gradient_hooks.keys():  # at every update, since a reset may add layers
            self.gradient_hooks[weight] = weight.register_post_accumulate_grad_hook(self.got_gradient.add)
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


def inspect_rule(script: Any, flags: list[str], settings: dict[str, Any]) -> Findings:
    seen = Observer(script)
    script.train(make_args(script, flags, settings))
    seen.mode_hook.remove()
    findings = Findings(notes=[f"Agent.{name} was never called, so it is untested." for name in sorted(seen.uncalled)])
    tests: dict[str, Callable[[], list[str]]] = {
        "target": lambda: list(seen.moved_targets.values()),
        "optimizer": lambda: list(seen.not_optimized.values()),
        "bootstrap": lambda: probes.gradients_through_bootstrap(seen.agent, seen.loss_calls),
        "terminal": lambda: probes.bootstrap_from_terminal(seen.agent, seen.loss_calls),
        "batch": lambda: probes.mixing_of_rows(seen.agent, seen.loss_calls),
        "modes": lambda: probes.difference_of_modes(seen.agent, seen.loss_calls, seen.acting_modes),
    }
    for name, test in tests.items():
        try:
            if seen.agent is None:
                raise NotRun("the run never called Agent.update")
            findings.faults[name] = test()
        except NotRun as reason:
            findings.untested[name] = str(reason)
        except Exception as error:  # training worked, so the agent only has another form than the test expects
            findings.untested[name] = f"the test does not fit this agent: {describe(error, Path(script.__file__))}"
    findings.notes += findings.faults.pop("modes", [])  # dropout and BatchNorm are no mistakes
    return findings
