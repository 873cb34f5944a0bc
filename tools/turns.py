"""Ratios of speeds on a machine whose speed drifts: the rivals run in threads of one process, 50 steps at a time.

Several parts of tools/speed.py use these. They patch torch or an agent, so each needs a process of its own.
"""

import itertools
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch

TURN, WARM_UP = 50, 200  # steps
Rival = Callable[[Callable[[], None]], Any]  # runs for ever, and calls its argument at each step


class Enough(BaseException):
    """Ends a rival."""


def take_turns(rivals: dict[str, Rival], steps: int) -> dict[str, float]:
    """Each rival's seconds a step: by its own thread's clock if torch has one thread, and otherwise by the wall's."""
    clock = time.thread_time if torch.get_num_threads() == 1 else time.perf_counter
    batons = [threading.Semaphore(i == 0) for i in range(len(rivals))]

    def run(i: int, rival: Rival) -> float:
        seconds, began, count = 0.0, 0.0, itertools.count(1)

        def each_step() -> None:
            nonlocal seconds, began
            if (step := next(count)) % TURN == 0:
                seconds += clock() - began if step > WARM_UP else 0
                if step >= WARM_UP + steps:
                    raise Enough(seconds / (step - WARM_UP))
                batons[(i + 1) % len(batons)].release()
                batons[i].acquire()
                began = clock()

        batons[i].acquire()
        try:
            rival(each_step)
        except Enough as enough:
            return enough.args[0]
        finally:
            batons[(i + 1) % len(batons)].release(steps + WARM_UP)  # even after an error, the others can finish
        raise RuntimeError("a rival ended early")

    with ThreadPoolExecutor(len(rivals)) as pool:
        return dict(zip(rivals, pool.map(run, itertools.count(), rivals.values()), strict=True))


def bare_emulator(script: Any, game: str, stalled: bool, each_step: Callable[[], None]) -> None:
    env, rng = script.Atari(script.Args(env_id=game), np.random.default_rng(0)), np.random.default_rng(0)
    actions = env.action_set[:1] if stalled else env.action_set
    for action in itertools.cycle([actions[i] for i in rng.integers(len(actions), size=10_000)]):
        for _ in range(4):
            env.ale.act(action)
        if env.ale.game_over():
            env.ale.reset_game()
        each_step()


def training(script: Any, game: str, each_step: Callable[[], None]) -> None:
    """The real train() under the pro preset, once ε has fallen."""
    flags = {"start_e": 0.01, "learning_starts": WARM_UP // 2, "buffer_size": 20_000, "eval_episodes": 0}
    train(script, script.Args(env_id=game, cuda=False, **flags), each_step)


def train(script: Any, args: Any, each_step: Callable[[], None]) -> None:
    log = script.Run.log

    def log_and_take_turns(run: Any) -> None:
        log(run)
        each_step()

    script.Run.log = log_and_take_turns
    with tempfile.TemporaryDirectory() as folder:
        script.train(replace(args, run_dir=folder))


def stalled_evaluation(script: Any, game: str, each_step: Callable[[], None]) -> None:
    """The real evaluate(), with an untrained network that never chooses to fire."""
    args = script.checked(script.Args(env_id=game, cuda=False, eval_episodes=1000))
    actions = script.Atari(args, np.random.default_rng(0)).action_set
    agent = script.make_agent(args, len(actions))
    agent.weights[-1].data[["FIRE" in action.name for action in actions]] = -1e3
    script.evaluate(args, script.OnDevice(agent, agent.greedy), 0, [], each_step)


def leave_out_the_device(script: Any, traffic: dict[str, int]) -> None:
    """Send the script down its GPU path, with stubs for the network's two calls. Counts an update's bytes."""
    make_agent, rng = script.make_agent, np.random.default_rng(0)

    def make_stub(args: Any, num_actions: int) -> Any:
        agent, stats = make_agent(args, num_actions), dict.fromkeys(["td_loss", "q_values"], torch.ones(64))
        actions = itertools.cycle(torch.from_numpy(rng.integers(num_actions, size=10_000)).unbind())

        def greedy(obs: torch.Tensor) -> torch.Tensor:
            BYTES.update(sent=0, copied=0)
            return next(actions)

        def update(batch: Any) -> dict[str, torch.Tensor]:
            traffic.update(BYTES)
            BYTES.update(sent=0, copied=0)
            return stats

        agent.device, agent.greedy, agent.update = torch.device("meta"), greedy, update
        return agent

    script.make_agent, script.is_cuda, script.torch_rng_states = make_stub, lambda device: True, lambda device: {}


BYTES = {"sent": 0, "copied": 0}  # since the network's last call


def stub_transfers() -> None:
    """Pinning costs the host a copy. A transfer is the GPU's work, so it is only counted."""
    empty, to, copy = torch.empty, torch.Tensor.to, torch.Tensor.copy_

    def counted(kind: str, tensor: torch.Tensor) -> torch.Tensor:
        BYTES[kind] += tensor.nbytes
        return tensor

    @cache  # as torch keeps its pinned blocks
    def pinned(size: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        return empty(size, dtype=dtype)

    def empty_or_pinned(*size: Any, pin_memory: bool = False, **options: Any) -> torch.Tensor:
        return pinned(*size, **options) if pin_memory else empty(*size, **options)

    stubs = {
        "pin_memory": lambda x: counted("copied", copy(pinned(x.shape, x.dtype), x)),
        "is_pinned": lambda x: x.ndim == 3,  # the replay's block of frames
        "copy_": lambda x, source, non_blocking=False: counted("sent", source) if non_blocking else x,
        "to": lambda x, *a, **k: counted("sent", x) if k.get("non_blocking") else to(x, *a, **k),
    }
    for name, stub in stubs.items():
        setattr(torch.Tensor, name, stub)
    vars(torch)["empty"] = empty_or_pinned
    vars(torch.cuda)["Stream"] = object


def time_host(scripts: dict[str, Any], game: str, steps: int) -> tuple[dict[str, float], dict[str, dict[str, int]]]:
    """Seconds a step for the bare emulator and for each script's host, and the bytes of each script's last update."""
    torch.set_num_threads(1)
    stub_transfers()
    traffic: dict[str, dict[str, int]] = {name: {} for name in scripts}
    rivals: dict[str, Rival] = {"emulator": partial(bare_emulator, scripts["today"], game, False)}
    for name, script in scripts.items():
        leave_out_the_device(script, traffic[name])
        rivals[name] = partial(training, script, game)
    return take_turns(rivals, steps), traffic


def time_training(scripts: dict[str, Any], game: str, steps: int) -> dict[str, float]:
    return take_turns({name: partial(training, script, game) for name, script in scripts.items()}, steps)


def time_evaluation(scripts: dict[str, Any], game: str, steps: int) -> dict[str, float]:
    rivals: dict[str, Rival] = {name: partial(stalled_evaluation, script, game) for name, script in scripts.items()}
    return take_turns(rivals | {"emulator": partial(bare_emulator, scripts["today"], game, True)}, steps)
