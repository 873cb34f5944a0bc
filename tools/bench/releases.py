"""The parts that set the agents beside those of another checkout, through names that do not change between releases."""

import itertools
import sys
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from bench import common
from bench.common import BASE, FAST_TURN, GYM, ONE_THREAD, THREADS, Args, ours, race, rate, table, times
from bench.turns import Meter, Rival, Runner

PRO = common.ATARI | {"preset": "pro", "cuda": False}
PLAY = {"eval_model": Path("model.pt"), "eval_episodes": 1000, "cuda": False}
# Episodes end, the replay wraps round, ε falls and the target moves.
SHORT = common.ENDLESS | {"total_timesteps": 300, "max_episode_steps": 120, "buffer_size": 250, "cuda": False}
SHORT |= {"target_network_frequency": 60, "exploration_steps": 100}


def both(args: Args, rival: Rival) -> dict[str, Rival]:
    return {"today": rival} | ({"release": rival._replace(root=args.release)} if args.release else {})


def has_equal_weights(args: Args, name: str) -> bool:
    flags = SHORT | ({"c": 0.0125, "kappa": 0.5} if name == GYM else {"env_id": "SpaceInvaders"})
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads()), "OMP_WAIT_POLICY": "PASSIVE"}
    models = []
    with ExitStack() as stack:
        for runner in [Runner(stack, rival) for rival in both(args, ours(name, flags, threads=threads)).values()]:
            runner.report()
            runner.run(sys.maxsize)
            model = torch.load(runner.folder / "run/model.pt", weights_only=True)
            models.append([w.numpy().tobytes() for w in model.values()])
    return models[0] == models[1]


def weights(args: Args) -> None:
    equal = {name: has_equal_weights(args, name) for name in (*common.AGENTS, GYM)}
    table(["agent", "weights beside the release's"], ([name, "equal" if x else "DIFFER"] for name, x in equal.items()))
    if not all(equal.values()):
        sys.exit(1)


def bare_game(game: str) -> Any:
    return gym.make(f"ale_py:ALE/{game}-v5").unwrapped


def emulate(game: str, stalled: bool, meter: Meter) -> None:
    ale, rng = bare_game(game).ale, np.random.default_rng(0)
    actions = ale.getMinimalActionSet()[: 1 if stalled else None]
    for i in itertools.cycle(rng.integers(len(actions), size=10_000).tolist()):
        meter.step()
        for _ in range(4):
            ale.act(actions[i])
        if ale.game_over():
            ale.reset_game()


def stall(script: Any, args: Any, meter: Meter) -> None:
    """Make the model an untrained network that never chooses to fire."""
    actions = bare_game(args.env_id).get_action_meanings()
    torch.manual_seed(0)
    model = script.QNetwork(len(actions)).state_dict()
    last_bias = list(model.values())[-1]
    last_bias[["FIRE" in action for action in actions]] = -1e3
    torch.save(model, args.eval_model)


def release(args: Args) -> None:
    rounds = {}
    for count, threads in THREADS.items():
        rivals = both(args, ours(BASE, PRO, threads=threads))
        rounds["training on Breakout", count] = race(args, rivals, args.steps // 2, common.TURN // 2)
    rivals = both(args, ours(GYM, common.CARTPOLE | {"cuda": False}, threads=ONE_THREAD))
    rounds["training on CartPole", "1"] = race(args, rivals, 10 * args.steps, FAST_TURN)
    for game in ("Breakout", "Tennis"):
        rivals = both(args, ours(BASE, PLAY | {"env_id": game}, stall, threads=THREADS["default"]))
        rivals["emulator"] = Rival(partial(emulate, game, True))
        rounds[f"a stalled evaluation of {game}", "default"] = race(args, rivals, 3 * args.steps, FAST_TURN)
    others = ("release", "emulator")
    rows = ([*what, rate(x, "today"), *(times(x, "today", other) for other in others)] for what, x in rounds.items())
    table(["on the CPU", "threads", "steps a second", "times the release's", "times the bare emulator's"], rows)


def leave_out_the_device(script: Any, args: Any, meter: Meter) -> None:
    """Send the agent down its GPU path, with stubs for the network's two calls.
    Pinning costs the host a copy. A transfer is the GPU's work, so it is only counted."""
    choices = np.random.default_rng(0).integers(bare_game(args.env_id).action_space.n, size=10_000)
    actions = itertools.cycle(torch.from_numpy(choices).unbind())
    stats = dict.fromkeys(["td_loss", "q_values"], torch.ones(64))
    script.Agent.greedy = lambda agent, obs: next(actions)
    script.Agent.update = lambda agent, batch: stats
    script.is_cuda = lambda device: True
    script.OnDevice.device = property(lambda _: torch.device("meta"), lambda *_: None)  # it sends nothing to a CPU
    empty, to, copy = torch.empty, torch.Tensor.to, torch.Tensor.copy_
    pinned = cache(empty)  # as torch keeps its pinned blocks

    def counted(kind: str, x: torch.Tensor) -> torch.Tensor:
        meter.totals[kind] += x.nbytes
        return x

    tensor: Any = torch.Tensor
    tensor.pin_memory = lambda x: counted("copied", copy(pinned(x.shape, dtype=x.dtype), x))
    tensor.is_pinned = lambda x: x.ndim == 3  # the replay's block of frames
    tensor.copy_ = lambda x, source, non_blocking=False: counted("sent", source) if non_blocking else x
    tensor.to = lambda x, *a, **k: counted("sent", x) if k.get("non_blocking") else to(x, *a, **k)
    vars(torch)["empty"] = lambda *size, pin_memory=False, **k: (pinned if pin_memory else empty)(*size, **k)


def host(args: Args) -> None:
    rows = []
    for game in ("Breakout", "Seaquest", "MsPacman"):
        hosts = both(args, ours(BASE, PRO | {"env_id": game}, leave_out_the_device, threads=ONE_THREAD))
        rounds = race(args, hosts | {"emulator": Rival(partial(emulate, game, False))}, 2 * args.steps, FAST_TURN)
        ms = common.spread(1e3 * common.column(rounds, "emulator"), 2)
        rows.append([game, ms, times(rounds, "emulator", "today"), times(rounds, "today", "release")])
    table(["game", "the emulator's step, ms", "the host's, times that", "steps a second, times the release's"], rows)
    rows = [[name, *(f"{rounds[0][name][kind] / 1e6:.3f}" for kind in ("sent", "copied"))] for name in hosts]
    table(["a step, with a quarter of an update of 64", "sent to the GPU, MB", "copied once more to pin it, MB"], rows)
