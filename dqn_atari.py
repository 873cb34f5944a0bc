# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "ale-py>=0.12,<0.13", "filelock>=3.24", "gymnasium[atari]>=1.2,<2", "numpy>=2,<3",
#     "opencv-python-headless>=4.10", "pydantic>=2.10,<3", "stable-baselines3>=2.7,<3",
#     "tensorboard>=2.18", "torch>=2.11,<3", "tqdm>=4.66", "tyro>=1.0,<2", "wandb>=0.31",
# ]
# ///
"""DQN on Atari: regress Q(s, a; w) on y = r + γ max_a' Q(s', a'; θ),
where the target weights θ are a copy of the online weights w, taken every T steps.

Mnih et al., "Human-level control through deep reinforcement learning" (Nature 2015).

    python dqn_atari.py --env-id Breakout
"""

import copy
import difflib
import functools
import inspect
import itertools
import json
import math
import os
import pickle
import random
import re
import secrets
import shlex
import signal
import sys
import threading
import time
import zipfile
import zlib
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, dataclass, fields, replace
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Annotated, Any, Literal, NamedTuple, get_args

# torch reads these as it is imported. By default its idle threads spin, which stalls a run on a busy machine.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("GOMP_SPINCOUNT", "2000")

import ale_py
import cv2
import filelock
import gymnasium as gym
import numpy as np
import torch
import torch.nn.functional as F
import tyro
from numpy.random.mtrand import get_bit_generator, set_bit_generator
from pydantic import Field, TypeAdapter, ValidationError
from stable_baselines3.common.atari_wrappers import ClipRewardEnv, EpisodicLifeEnv, FireResetEnv, NoopResetEnv
from torch import Tensor, nn
from tqdm import tqdm

SCRIPT = Path(globals().get("__file__", "notebook"))
ALGORITHM = SCRIPT.stem
if ALGORITHM.split("-")[0] == "script" and SCRIPT.with_name("config.json").exists():  # a copy in a run's folder
    ALGORITHM = json.loads(SCRIPT.with_name("config.json").read_bytes())["algorithm"]

# A preset is a protocol, and scores under two of them are not comparable. pro and rainbow are the
# Pro paper's, cleanrl is the FR paper's, and atari100k has the schedule of Dopamine's DER.
Preset = Literal["pro", "cleanrl", "rainbow", "atari100k"]
PRESETS: dict[str, tuple[Any, ...]] = {
    #                            pro         cleanrl     rainbow     atari100k
    "total_timesteps":          (30_000_000, 10_000_000, 30_000_000, 100_000),
    "sticky_actions":           (0.25,       0.0,        0.0,        0.0),
    "noop_max":                 (0,          30,         0,          30),
    "fire_on_reset":            (False,      True,       False,      False),
    "terminal_on_life_loss":    (False,      True,       True,       True),
    "buffer_size":              (200_000,    1_000_000,  1_000_000,  120_000),
    "batch_size":               (64,         32,         64,         32),
    "learning_starts":          (20_000,     80_000,     20_000,     1_600),
    "train_frequency":          (4,          4,          4,          1),
    "target_network_frequency": (8_000,      1_000,      8_000,      2_000),
    "exploration_steps":        (250_000,    None,       250_000,    2_000),
    "exploration_fraction":     (None,       0.1,        None,       None),
    "eval_frequency":           (10_000,     0,          250_000,    0),
    "eval_episodes":            (2,          10,         10,         100),
    "eval_epsilon":             (0.001,      0.05,       0.001,      0.001),
}  # fmt: skip

Count = Annotated[int, Field(ge=0)]
Size = Annotated[int, Field(ge=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


# A field with no default takes its value from PRESETS. checked(args) checks the ranges, and calls any __post_init__.
@dataclass(init=False, kw_only=True)
class Args:
    preset: Preset = "pro"
    """the protocol: a set of values for the flags that are not given"""

    # The environment
    env_id: str = "Breakout"
    """the game, in any spelling: Breakout, space_invaders, ALE/Pong-v5; a step is 4 of its frames"""
    sticky_actions: Fraction
    """the chance that an emulator frame repeats the previous action"""
    noop_max: Annotated[Count, Field(le=1000)]
    """a game starts with 1 to this many no-op frames"""
    fire_on_reset: bool
    """an episode starts by pressing FIRE"""
    terminal_on_life_loss: bool
    """a lost life ends the episode for learning"""
    full_action_space: bool = False
    """use all 18 actions, and not only those that matter in the game"""
    mode: Count | None = None
    """the game's mode, as in ALE"""
    difficulty: Count | None = None
    """the game's difficulty, as in ALE"""
    max_episode_steps: Size = 27_000
    """the time limit: steps after which a game is truncated"""

    # Learning
    learning_rate: Positive = 1e-4
    """Adam's learning rate (α)"""
    adam_eps: Positive = 1e-8
    """Adam's epsilon"""
    loss: Literal["mse", "huber"] = "mse"
    """the loss on the TD error: half its square, or Huber's with δ = 1"""
    n_step: Size = 1
    """rewards that are summed before the bootstrap"""
    gamma: Fraction = 0.99
    """the discount factor (γ)"""
    train_frequency: Size
    """steps between rounds of updates"""
    gradient_steps: Size = 1
    """updates in a round, each on a batch of its own (N)"""
    target_network_frequency: Size
    """steps between target updates (T)"""
    tau: Annotated[float, Field(gt=0, le=1)] = 1.0
    """the Polyak coefficient of a target update (τ); 1 copies the online weights"""
    buffer_size: Annotated[Size, Field(le=10**12)]
    """the size of the replay buffer"""
    batch_size: Size
    """transitions in an update"""
    learning_starts: Count
    """steps before learning starts"""
    start_e: Fraction = 1.0
    """the first ε"""
    end_e: Fraction = 0.01
    """the last ε"""
    exploration_steps: Count | None = None
    """ε falls over this many steps from when learning starts ..."""
    exploration_fraction: Fraction | None = None
    """... or over this fraction of the run, from its first step (neither: as the preset has it)"""

    # The run
    total_timesteps: Size
    """agent steps to train for; another number makes a stored run longer or shorter"""
    seed: Count = 1
    """the seed of every random stream"""
    eval_frequency: Count
    """steps between evaluations; 0 evaluates only at the end"""
    eval_episodes: Count
    """episodes in an evaluation; 0 never evaluates"""
    eval_epsilon: Fraction
    """ε in evaluation"""
    eval_model: Path | None = None
    """play this model, checkpoint or snapshot under its run's flags, without training"""
    exp_name: Annotated[str, Field(pattern="^[^/]{1,150}$")] = ALGORITHM
    """the name of this experiment"""
    run_dir: Path | None = None
    """the run's folder (default: a new one in runs/); a run already there is resumed"""
    checkpoint_frequency: Count = 250_000
    """steps between checkpoints; 0 writes one only when the run stops or ends"""
    keep_checkpoint: bool = False
    """keep the checkpoint of the last step, so that the finished run can be made longer"""
    snapshot_frequency: Count = 0
    """steps between copies of both networks in snapshots/; 0 keeps none"""
    capture_video: bool = False
    """record videos of the final evaluation"""
    tensorboard: bool = False
    """log to TensorBoard too, in the run's folder"""
    track: bool = False
    """log to Weights & Biases"""
    wandb_project_name: str = "dqnpro-fr"
    """the W&B project"""
    wandb_entity: str | None = None
    """the W&B team"""
    wandb_group: str | None = None
    """the W&B group (default: the game and the experiment's name)"""
    device: str | None = None
    """a torch device that must work: cpu, cuda, cuda:1, mps, ... (default: as --cuda says)"""
    cuda: bool = True
    """use a GPU if there is one"""
    cuda_graphs: bool = False
    """replay the update and the greedy action as CUDA graphs"""
    torch_deterministic: bool = True
    """use only cuDNN's deterministic kernels"""
    save_model: bool = True
    """accepted as in CleanRL; the model is always saved"""
    num_envs: Annotated[Size, Field(le=1)] = 1
    """accepted as in CleanRL; must be 1"""

    def __init__(self, **flags: Any) -> None:
        vars(self).update(defaults_for(flags) | flags)  # the preset's values, or those of --eval-model's run


def make_gym_env(args: Args, emulator: "Emulator") -> Any:
    """Add your own wrappers here. Scores are recorded below them, and 4 frames are stacked above them."""
    env: gym.Env = emulator
    if args.noop_max:
        env = NoopResetEnv(env, args.noop_max)
    env = HoldAction(env)
    if args.terminal_on_life_loss:
        env = EpisodicLifeEnv(env)
    if args.fire_on_reset and "FIRE" in emulator.get_action_meanings():
        env = FireOnReset(env)
    env = ClipRewardEnv(env)
    env = gym.wrappers.ResizeObservation(env, FRAME)
    return env


class QNetwork(nn.Module):
    def __init__(self, num_actions: int) -> None:
        super().__init__()
        self.network = nn.Sequential(
            nn.Conv2d(4, 32, 8, stride=4),
            nn.ReLU(inplace=True),
            nn.Conv2d(32, 64, 4, stride=2),
            nn.ReLU(inplace=True),
            nn.Conv2d(64, 64, 3, stride=1),
            nn.ReLU(inplace=True),
            nn.Flatten(),
            nn.Linear(3136, 512),
            nn.ReLU(inplace=True),
            nn.Linear(512, num_actions),
        )

    def forward(self, obs: Tensor) -> Tensor:
        """[batch, 84, 84, 4] bytes, oldest frame first -> [batch, action] values."""
        images = obs.permute(0, 3, 1, 2)  # channels stay last in memory, which is the fast layout
        return self.network(images.to(torch.float32, copy=True).div_(255))


def make_network(args: Args, env: "Env") -> nn.Module:
    return QNetwork(env.num_actions)


class Batch(NamedTuple):
    obs: Tensor  # [batch, ...]
    actions: Tensor  # [batch, 1]
    rewards: Tensor  # [batch]: the discounted sum over the steps from obs to next_obs
    next_obs: Tensor  # like obs
    terminated: Tensor  # [batch]: 1 if the episode terminated, 0 if it went on or was truncated
    steps: Tensor = torch.ones(())  # [batch]: --n-step, or fewer at an episode's end


class Agent:
    """The learning rule. Any module, optimiser, scheduler, tensor or number that you create in __init__
    is checkpointed. Nothing here reads a value back to the host, so CUDA can replay it as a graph."""

    def __init__(self, args: Args, q_network: nn.Module) -> None:
        self.args = args
        self.q_network: Any = q_network.eval()
        self.target_network: Any = copy.deepcopy(self.q_network).requires_grad_(False)
        self.weights: list[Tensor] = list(q_network.parameters())
        self.target_weights: list[Tensor] = list(self.target_network.parameters())
        self.device = self.weights[0].device
        self.graphs = args.cuda_graphs and is_cuda(self.device)
        self.optimizer = torch.optim.Adam(  # capturable: a CUDA graph may record its step
            self.weights, args.learning_rate, eps=args.adam_eps, fused=True, capturable=self.graphs
        )

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss, and the [batch] values whose means are logged under losses/."""
        with torch.no_grad():
            next_q = self.target_network(batch.next_obs).amax(1)
            y = batch.rewards + self.args.gamma**batch.steps * (1 - batch.terminated) * next_q
        q = self.q_network(batch.obs).gather(1, batch.actions).squeeze(1)
        losses = F.huber_loss(q, y, reduction="none") if self.args.loss == "huber" else (y - q) ** 2 / 2
        stats = {"td_loss": (y - q) ** 2, "q_values": q}
        return losses.mean(), stats

    def update(self, batch: Batch) -> dict[str, Tensor]:
        self.q_network.train()  # only here do dropout and BatchNorm, if you add them, act as in training
        loss, stats = self.loss(batch)
        self.q_network.eval()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return {name: torch.as_tensor(values).detach() for name, values in stats.items()}

    @torch.no_grad()
    def sync(self) -> Tensor:
        """The target update, θ ← τ w + (1 - τ) θ. Returns how far θ moved."""
        distance = nn.utils.get_total_norm(torch._foreach_sub(self.weights, self.target_weights))
        torch._foreach_lerp_(self.target_weights, self.weights, self.args.tau)  # lerp_ on each pair
        for target, online in zip(self.target_network.buffers(), self.q_network.buffers(), strict=True):
            target.copy_(online)
        return self.args.tau * distance

    @torch.no_grad()
    def greedy(self, obs: Tensor) -> Tensor:
        return self.q_network(obs[None]).argmax()


def epsilon_at(args: Args, global_step: float) -> float:
    if args.exploration_steps is not None:
        elapsed, duration = global_step - args.learning_starts, float(args.exploration_steps)
    else:
        elapsed, duration = global_step, (args.exploration_fraction or 0) * args.total_timesteps
    if elapsed <= 0:
        return args.start_e
    return args.start_e + (args.end_e - args.start_e) * elapsed / duration if elapsed <= duration else args.end_e


def schedule_change(old: Args, new: Args, step: int) -> str:
    """Why a run that has reached this step cannot be given the new length, or "" if it can.
    If you add a schedule that depends on total_timesteps, check it here."""
    steps = np.geomspace(1, max(step, 1)).round()
    if any(abs(epsilon_at(old, t) - epsilon_at(new, t)) > 1e-12 for t in steps):
        fraction = (old.exploration_fraction or 0) * (old.total_timesteps / new.total_timesteps)
        return f"epsilon would have fallen at another pace; --exploration-fraction {fraction:.15g} keeps it"
    return ""


def epsilon_greedy(greedy: Callable[[Tensor], Any], env: "Env", epsilon: float, rng: np.random.Generator) -> int:
    if rng.random() < epsilon:
        return int(rng.integers(env.num_actions))
    return int(greedy(torch.from_numpy(env.obs)))


def train(args: Args) -> Path:
    """Train, or resume the run in args.run_dir. Returns the run's folder."""
    args = checked(args)
    if args.run_dir and has_finished(args.run_dir, args):
        return conclude(args.run_dir)

    rng = random_stream(args, "exploration")
    env = Env(args, random_stream(args, "game"))
    agent = make_agent(args, env)
    replay = Replay(args, random_stream(args, "replay"), env, agent.device)
    greedy, update = OnDevice(agent, agent.greedy), OnDevice(agent, agent.update)  # these move their input to the GPU

    # Entering loads any checkpoint, and leaving writes model.pt. Keep your state on the agent: locals are not saved.
    with Run(args, agent, greedy, env, replay, rng).opened() as run:
        for global_step in range(run.step + 1, args.total_timesteps + 1):
            action = epsilon_greedy(greedy, env, epsilon_at(args, global_step), rng)
            reward, next_obs, terminated, truncated = env.advance(action)
            replay.add(action, reward, next_obs, terminated)
            if terminated or truncated:  # env.obs is then the next episode's first
                replay.start_episode(env.obs)

            if global_step > args.learning_starts:
                if global_step % args.train_frequency == 0:
                    for _ in range(args.gradient_steps):
                        stats = update(replay.sample(args.batch_size))
                        run.log.add_update(stats)
                if global_step % args.target_network_frequency == 0:
                    run.log.latest["charts/target_update_norm"] = agent.sync()

            run.end_step()  # logs, checkpoints and evaluates, as each is due
    return conclude(run.folder)


# ======================================================================================================================
# The algorithm ends here, and most ideas need no edit below. Each section that follows has one job.
# ======================================================================================================================

# ---- Errors and messages ---------------------------------------------------------------------------------------------


class BadInput(ValueError):
    """Something that the user can put right; the message says how."""


class RunFailed(RuntimeError):
    """The run has diverged, or its files are damaged."""


class Stopped(BaseException):
    """A signal stopped the run, which has written a checkpoint. Its args are the signal and the folder."""


class Interrupted(Stopped, KeyboardInterrupt):
    """Stopped by Ctrl-C, which a caller such as Optuna knows only as KeyboardInterrupt."""


def say(message: str, stream: IO[str] | None = None, end: str = "\n") -> None:
    stream = stream or sys.stdout
    erase_bar = "\r\033[K" if end and stream.isatty() else ""
    try:
        print(erase_bar + message, end=end, file=stream, flush=True)
    except OSError:  # a run outlives its terminal or its pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def warn(message: str) -> None:
    say(f"warning: {message}", sys.stderr)


def progress_bar(**options: Any) -> tqdm:
    screen: Any = SimpleNamespace(write=lambda text: say(text, sys.stderr, end=""), fileno=sys.stderr.fileno)
    if not sys.stderr.isatty():  # a log file gets one whole line a minute
        screen.write = lambda text: say(text.strip(), sys.stderr) if text.strip() else None
        options |= {"mininterval": 60, "maxinterval": 60, "delay": 5, "position": 0}
    smoothing = options.get("mininterval", 0.1) / 1800  # the speed is that of the last half hour, with its evaluations
    return tqdm(file=screen, unit="step", dynamic_ncols=True, smoothing=smoothing, miniters=1, **options)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


# ---- Random streams --------------------------------------------------------------------------------------------------


def random_stream(args: Args, purpose: str, step: int = 0) -> np.random.Generator:
    """Independent for every seed, purpose and step."""
    return np.random.default_rng(np.random.SeedSequence(args.seed, spawn_key=(zlib.crc32(purpose.encode()), step)))


def seed_globals(seed: int, seed_torch: Callable[[int], Any] = torch.manual_seed) -> None:
    np.random.seed(seed % 2**32)
    random.seed(seed)
    seed_torch(seed)


def global_streams(device: torch.device) -> dict[str, Any]:
    streams = {"numpy": np.random, "python": random, "cpu": torch.default_generator}
    if device.type != "cpu":
        gpu = torch.get_device_module(device)
        streams[device.type] = SimpleNamespace(get_state=gpu.get_rng_state, set_state=gpu.set_rng_state)
    return streams


@contextmanager
def generators_restored(device: str | torch.device = "cpu") -> Iterator[None]:
    """Leave the global generators as they were, whatever is drawn or seeded meanwhile."""
    turn = vars(random).setdefault("_dqnpro_turn", threading.RLock())  # one lock for all agents in this process
    if not turn.acquire(blocking=False):
        warn("threads share the global random generators, so this call waits its turn; processes can run at once")
        turn.acquire()
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with ExitStack() as stack, torch.random.fork_rng(gpus):
        stack.callback(turn.release)
        stack.callback(restored, streams := global_streams(torch.device(device)), packed(streams))
        yield


train = generators_restored()(train)  # so that a loop around it can draw its own trials


class OwnGenerators:
    """Within `with`, these replace the global generators, so that the environment shares none with the agent."""

    def __init__(self) -> None:
        from ctypes import c_char

        # Python's generator is swapped as the bytes of its C struct, since getstate would take longer than a step.
        self.python: Any = random._inst
        start, end = object.__basicsize__, random.Random.__mro__[1].__basicsize__
        self.struct = (c_char * (end - start)).from_address(id(self.python) + start)
        self.held: Any = np.random.MT19937(), self.struct.raw, None, torch.get_rng_state()

    def seed(self, seed: int) -> None:
        with self:
            seed_globals(seed, torch.default_generator.manual_seed)

    def swap(self, *_: Any) -> None:
        present = get_bit_generator(), self.struct.raw, self.python.gauss_next, torch.get_rng_state()
        numpy, self.struct.raw, self.python.gauss_next, cpu = self.held
        self.held = present
        set_bit_generator(numpy)
        torch.set_rng_state(cpu)

    __enter__ = __exit__ = swap


# ---- Environment state -----------------------------------------------------------------------------------------------


class Resumable:
    """A checkpoint holds the state before the last reset (the origin) and the actions since (the history), which
    resuming plays again. Given training's wrapper statistics, an environment holds them fixed, for evaluation."""

    def __init__(self: Any, args: Args, rng: np.random.Generator, statistics: Any = None) -> None:
        self.args, self.rng, self.generators = args, rng, OwnGenerators()
        self.finished: list[dict[str, float]] = []  # each episode's results, until the caller takes them
        self.generators.seed(args.seed)
        with self.generators:
            added = self.build()  # returns the wrappers that may have statistics
        self.added = {f"{i} {type(x).__name__}": x for i, x in enumerate(added)}
        self.at_first = copy.deepcopy(packed(self.added))
        if statistics is not None:
            self.freeze(statistics)
        self.new_game()

    def start_history(self: Any, origin: dict[str, Any], seed: int) -> None:
        self.origin = {"rng": self.rng.bit_generator.state, "wrappers": copy.deepcopy(packed(self.wrappers))} | origin
        self.history: list[int] = []
        self.env.action_space.seed(seed)
        self.generators.seed(seed)

    def state_dict(self: Any) -> dict[str, Any]:
        return self.origin | {"actions": self.history, "steps": len(self.history), "obs": self.obs}

    def load_state_dict(self: Any, state: dict[str, Any]) -> bool:
        self.rng.bit_generator.state = state["rng"]
        restored(dict(self.wrappers), state.get("wrappers", {}))
        self.new_game(state)
        for action in state["actions"][: state.get("steps")]:
            self.advance(action)
        if parted := bool(self.finished) or not np.array_equal(self.obs, restored(None, state.get("obs", self.obs))):
            warn(f"{self.args.env_id} did not repeat the episode in progress, so the run differs from an unbroken one")
        return not parted

    def statistics(self) -> dict[str, Any]:
        """What has changed in the wrappers since they were made, such as running means."""
        statistics: dict[str, Any] = {}
        for key, attributes in packed(self.added).items():
            for name, x in attributes.items():
                now, at_first = restored(None, x), restored(None, self.at_first[key].get(name))
                if pickle.dumps(now) != pickle.dumps(at_first):  # this compares nested arrays too
                    statistics.setdefault(key, {})[name] = x
        return statistics

    def freeze(self, statistics: dict[str, Any]) -> None:
        if lost := statistics.keys() - self.added.keys():
            raise BadInput(f"make_gym_env lacks a wrapper that the model was trained with (number {min(lost)})")
        restored(dict(self.added), statistics)
        for key, wrapper in self.added.items():
            if hasattr(wrapper, "update_running_mean"):
                wrapper.update_running_mean = key not in statistics
                if key not in statistics:
                    warn(f"{type(wrapper).__name__} starts empty: no wrappers.pt beside the model has its statistics")


# ---- Environment -----------------------------------------------------------------------------------------------------

FRAME = (84, 84)
PACKAGES = ("torch", "numpy", "gymnasium", "ale-py", "stable-baselines3")  # config.json has their versions
# These scripts have one environment, so each may play the others' models.
SIBLINGS = {"dqn_atari", "dqn_pro_atari", "ddqn_pro_atari", "dqn_fr_atari", "dqn_per_atari", "rainbow_pro_atari"}


class Emulator(ale_py.AtariEnv):
    """ALE, one frame at a time. It keeps the game's own score, and leaves reading the screen to HoldAction."""

    _action_set: list[ale_py.Action]

    def __init__(self, args: Args, rng: np.random.Generator) -> None:
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self.ale_seed = int(rng.integers(2**31))
        game = gym.spec(f"ALE/{args.env_id}-v5").kwargs["game"]
        options: Any = {"repeat_action_probability": args.sticky_actions, "full_action_space": args.full_action_space}
        try:
            super().__init__(game, args.mode, args.difficulty, obs_type="grayscale", **options)
        except (RuntimeError, TypeError) as error:
            modes, levels = self.ale.getAvailableModes(), self.ale.getAvailableDifficulties()
            raise BadInput(f"--mode must be one of {modes} in {args.env_id}, and --difficulty of {levels}") from error
        actions = self._action_set
        if ale_py.Action.NOOP not in actions:  # two board games: SB3's wrappers get the three that they press
            self._action_set = [ale_py.Action.NOOP, ale_py.Action.FIRE, actions[2], *actions]
            self.action_space = gym.spaces.Discrete(len(actions), start=3)
        self.np_random, self.score, self.has_started = rng, 0.0, False
        self.video: cv2.VideoWriter | None = None

    def seed_game(self, seed: int | None = None) -> Any:
        self.ale.setInt("random_seed", self.ale_seed)  # where AtariEnv would pick a seed of its own

    def reset(self, **_: Any) -> Any:
        """Does nothing. Only Atari.new_game resets the game, so that none ends unseen in a wrapper's reset."""
        return None, self._get_info()

    def step(self, action: Any) -> Any:
        reward = 0 if self.ale.game_over() else self.ale.act(self._action_set[action])
        if reward < -900_000:  # a six-digit score has rolled over
            reward %= 1_000_000
        self.score += reward
        self.has_started = True
        if self.video is not None:
            self.video.write(cv2.cvtColor(self.ale.getScreenRGB(), cv2.COLOR_RGB2BGR))
        return None, reward, self.ale.game_over(), False, self._get_info()


class HoldAction(gym.Wrapper):
    """Holds an action for 4 frames, and shows the maximum of the last two screens, since sprites flicker."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.ale = env.get_wrapper_attr("ale")

    def reset(self, **options: Any) -> Any:
        below = self.unwrapped if self.get_wrapper_attr("has_started") else self.env  # only a new game gets no-ops
        _, info = below.reset(**options)
        return self.ale.getScreenGrayscale(), info

    def step(self, action: int) -> Any:
        total = 0.0
        for frame in range(4):
            _, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if frame == 2:
                screen = self.ale.getScreenGrayscale()
        return np.maximum(screen, self.ale.getScreenGrayscale(), out=screen), total, terminated, truncated, info


class FireOnReset(FireResetEnv):
    def reset(self, **options: Any) -> Any:
        return super().reset(**options)[0], self.unwrapped.reset()[1]  # SB3's drops the info


class Atari(Resumable):
    """The agent's side of make_gym_env. An observation is the last 4 frames, stacked on its last axis. Scores are
    those of full games. The learner's episode may end sooner, at a lost life or where a wrapper says."""

    facts: dict[str, Any] = {}  # for config.json

    def build(self) -> list[gym.Wrapper]:
        self.emulator = Emulator(self.args, self.rng)
        self.env, self.ale = make_gym_env(self.args, self.emulator), self.emulator.ale
        self.wrappers = wrappers_of(self.env)
        self.first_action, self.num_actions = int(self.env.action_space.start), int(self.env.action_space.n)
        self.frames: deque[np.ndarray] = deque(maxlen=4)
        return [x for x in self.wrappers.values() if not isinstance(x, NoopResetEnv | EpisodicLifeEnv | FireResetEnv)]

    def advance(self, action: int) -> tuple[float, np.ndarray, bool, bool]:
        """Take a step, and start the next episode if this one ends."""
        reward, terminated, truncated = self.step(action)
        next_obs = self.obs
        if terminated or truncated:
            self.next_episode()
        return reward, next_obs, terminated, truncated

    def step(self, action: int) -> tuple[float, bool, bool]:
        with self.generators:
            frame, reward, terminated, truncated, _ = self.env.step(self.first_action + action)
        self.history.append(int(action))
        self.frames.append(frame.copy())  # a wrapper may write to its array again
        self.obs = cv2.merge(list(self.frames))
        self.truncated = truncated or len(self.history) >= self.args.max_episode_steps
        return reward, terminated, self.truncated

    def next_episode(self) -> None:
        """Go on with the game, unless ALE has ended it or it was truncated."""
        if not (self.truncated or self.ale.game_over()):
            self.reset_wrappers()
        if self.truncated or self.ale.game_over():  # starting a life can end the game too
            self.finished.append({"episodic_return": self.emulator.score, "episodic_length": len(self.history)})
            self.new_game()

    def new_game(self, origin: dict[str, Any] | None = None) -> None:
        """ALE restores its state exactly only just before a reset."""
        origin = origin or {"ale": as_tensor(self.ale.cloneState(include_rng=True).serialize())}
        ale_state = origin["ale"].numpy().tobytes()
        self.start_history(origin, zlib.crc32(ale_state))
        self.ale.restoreState(ale_py.ALEState(ale_state))
        self.ale.reset_game()
        self.emulator.score, self.emulator.has_started = 0.0, False
        self.env.set_wrapper_attr("was_real_done", True, force=False)  # EpisodicLifeEnv misses our time limit
        self.reset_wrappers()

    def reset_wrappers(self) -> None:
        with self.generators:
            frame = self.env.reset()[0]
        if (frame.shape, frame.dtype) != (FRAME, np.uint8):
            raise BadInput(f"make_gym_env must give frames of {FRAME} bytes, not {frame.shape} of {frame.dtype}")
        self.frames.extend([frame.copy()] * 4)
        self.obs = cv2.merge(list(self.frames))

    def record_video(self, path: Path) -> None:
        """Write each frame as it comes, since a long game would not fit in memory."""
        self.emulator.video = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*"VP80"), 60, self.ale.getScreenDims()[::-1])

    def close(self) -> None:
        self.emulator.video = None  # this closes its file


Env = Atari


def find_game(env_id: str) -> str:
    """The game's name as ALE spells it."""
    games = {spec.name.lower(): spec.name for spec in gym.registry.values() if spec.namespace == "ALE"}
    key = re.sub(r"^(ale_py:)?(ale/)?|(noframeskip|deterministic)?(-v\d+)?$|[-_ ]", "", env_id.strip().lower())
    if key not in games:
        nearest = ", ".join(games[name] for name in difflib.get_close_matches(key, games, cutoff=0))
        raise BadInput(f"--env-id {env_id!r} is not an Atari game; the nearest are {nearest}")
    return games[key]


# ---- Replay ----------------------------------------------------------------------------------------------------------


class Replay:
    """A ring of slots that holds each frame once, with the step that led to it, and stacks frames on sampling."""

    # `age` counts the steps since the episode's first frame, up to 4. A slot of age 0 is a first frame and no step.
    SLOT = np.dtype([("frame", "u1", FRAME), ("reward", "<f4"), ("action", "u1"), ("terminated", "?"), ("age", "u1")])
    BLOCK = 1000  # slots are compressed a block at a time as they fill, so that a checkpoint has only to write them
    BYTES = SLOT.itemsize + 640  # for a slot and its compressed copy

    def __init__(self, args: Args, rng: np.random.Generator, env: Env, device: torch.device) -> None:
        check_memory(args, memory_needed(replace(args, buffer_size=0)), self.BYTES)
        self.rng, self.buffer_size, self.n_step, self.gamma = rng, args.buffer_size, args.n_step, args.gamma
        self.for_gpu = is_cuda(device)
        self.slots = np.zeros(args.buffer_size, self.SLOT)
        self.pos = self.size = 0  # the next slot to write, and how many are filled
        self.blocks: dict[int, Tensor] = {}  # by first slot
        self.start_episode(env.obs)

    def start_episode(self, obs: np.ndarray) -> None:
        self.store(obs[..., -1], 0, 0, False, 0)

    def add(self, action: int, reward: float, next_obs: np.ndarray, terminated: bool) -> None:
        age = min(self.slots["age"][self.pos - 1] + 1, 4)
        self.store(next_obs[..., -1], reward, action, terminated, age)

    def store(self, *slot: Any) -> None:
        self.slots[self.pos] = slot
        if (self.pos + 1) % self.BLOCK == 0 or self.pos + 1 == self.buffer_size:
            self.compress_block()
        self.pos = (self.pos + 1) % self.buffer_size
        self.size = min(self.size + 1, self.buffer_size)

    def window_lengths(self, index: np.ndarray) -> np.ndarray:
        """The steps in the return that starts at each slot: n, or fewer where the episode is known to end.
        One that still waits for steps runs on past the write position, which is how can_sample knows it."""
        steps = np.ones_like(index)
        for _ in range(self.n_step - 1):
            following = (index + steps) % self.buffer_size
            new_episode = (self.slots["age"][following] == 0) & (following != self.pos)
            steps += ~(self.slots["terminated"][following - 1] | new_episode)
        return steps

    def can_sample(self, index: np.ndarray) -> np.ndarray:
        """Whether each slot holds a step whose earlier frames are still stored, and whose return is complete."""
        age = self.slots["age"][index]
        older_slots = (index - self.pos) % self.size  # a full ring starts at pos
        has_frames = (age > 0) & (age <= older_slots)
        return has_frames & (older_slots + self.window_lengths(index) <= self.size)

    def sample(self, batch_size: int) -> Batch:
        index = self.rng.integers(self.size, size=batch_size)
        while (redraw := ~self.can_sample(index)).any():
            index[redraw] = self.rng.integers(self.size, size=redraw.sum())
        return self.batch_at(index)

    def batch_at(self, index: np.ndarray) -> Batch:
        steps, k = self.window_lengths(index), np.arange(self.n_step)
        last = (index + steps - 1) % self.buffer_size
        rewards = self.slots["reward"][(index[:, None] + k) % self.buffer_size] * (k < steps[:, None])
        frames = self.frames_up_to(index)  # for one step, five frames make both stacks
        if self.n_step > 1:
            frames = np.hstack([frames[:, :4], self.frames_up_to(last)[:, 1:]])
        obs, next_obs = self.stacks(frames)
        return Batch(
            obs=obs,
            actions=torch.from_numpy(self.slots["action"][index, None].astype(np.int64)),
            rewards=torch.from_numpy((rewards @ self.gamma**k).astype(np.float32)),
            next_obs=next_obs,
            terminated=torch.from_numpy(self.slots["terminated"][last].astype(np.float32)),
            steps=torch.from_numpy(steps.astype(np.float32)),
        )

    def frames_up_to(self, index: np.ndarray) -> np.ndarray:
        """[batch, 5] slots that end at these. An episode's first frame stands in for those before it."""
        return (index[:, None] - np.minimum([4, 3, 2, 1, 0], self.slots["age"][index, None])) % self.buffer_size

    def stacks(self, slots: np.ndarray) -> tuple[Tensor, Tensor]:
        """The frames in the first four and in the last four slots of each row, as two batches of observations."""
        if self.for_gpu:  # gather straight into pinned memory, and leave the stacking to OnDevice.send
            pinned = torch.empty((slots.size, *FRAME), dtype=torch.uint8, pin_memory=True)
            torch.index_select(torch.from_numpy(self.slots["frame"]), 0, torch.from_numpy(slots.ravel()), out=pinned)
            view = pinned.view(*slots.shape, *FRAME).permute(0, 2, 3, 1)
            return view[..., :4], view[..., -4:]
        frames = [self.slots["frame"][column].reshape(-1, FRAME[1]) for column in slots.T]
        obs, next_obs = cv2.merge(frames[:4]), cv2.merge(frames[-4:])
        return torch.from_numpy(obs).view(-1, *FRAME, 4), torch.from_numpy(next_obs).view(-1, *FRAME, 4)

    def compress_block(self) -> None:
        first = self.pos - self.pos % self.BLOCK
        self.blocks[first] = as_tensor(zlib.compress(self.slots[first : first + self.BLOCK].tobytes(), level=1))

    def state_dict(self) -> dict[str, Any]:
        self.compress_block()
        full = self.size == self.buffer_size
        return {"blocks": self.blocks, "pos": self.pos, "full": full, "rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.blocks, self.pos, self.rng.bit_generator.state = state["blocks"], state["pos"], state["rng"]
        self.size = self.buffer_size if state["full"] else self.pos
        for first, block in self.blocks.items():
            self.slots[first : first + self.BLOCK] = np.frombuffer(zlib.decompress(block.numpy().data), self.SLOT)


def memory_needed(args: Args) -> int:
    """In bytes: the process, an update, and the replay buffer."""
    return process_memory(args) + args.batch_size * 10**6 + min(args.buffer_size, args.total_timesteps) * Replay.BYTES


# ---- Memory ----------------------------------------------------------------------------------------------------------


def process_memory(args: Args) -> int:
    """In bytes: the libraries, which are larger in torch's CUDA build, and the host's part of any GPU's context."""
    on_gpu = args.device != "cpu" if args.device else args.cuda and torch.cuda.device_count() > 0
    return (900_000_000 if torch.version.cuda else 600_000_000) + (1_500_000_000 if on_gpu else 0)


def memory_limit(root: Path = Path("/")) -> int:
    """The machine's memory, or less where a container or a job sets a limit through a cgroup (v2 or v1)."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError):
        for v1, group in re.findall(r"^\d+:(memory)?:/(.*)", (root / "proc/self/cgroup").read_text(), re.M):
            name = "memory.limit_in_bytes" if v1 else "memory.max"
            for folder in (Path(group), *Path(group).parents):
                with suppress(OSError, ValueError):  # no file, or "max", is no limit
                    limits.append(int(Path(root, "sys/fs/cgroup", v1, folder, name).read_text()))
    return min(limits)


def check_memory(args: Args, without_replay: int, for_a_step: int, sizes: str = "--batch-size") -> None:
    """Refuse at the start a run that would be killed hours in."""
    room = (memory_limit() - without_replay) // for_a_step
    if min(args.buffer_size, args.total_timesteps) > room:
        remedy = f"--buffer-size must be at most {room}" if room > 0 else f"{sizes} must be smaller"
        raise BadInput(f"{remedy} to fit in the {memory_limit() / 1e9:.1f} GB of memory that this process may use")


# ---- Device ----------------------------------------------------------------------------------------------------------


def is_cuda(device: torch.device) -> bool:
    return device.type == "cuda"


def find_device(args: Args) -> torch.device:
    name = ("cuda" if args.cuda else "cpu") if args.device is None else args.device
    try:
        (torch.ones(1, device=name) + 1).item()  # a GPU can be listed and still lack kernels or a driver
    except Exception as error:
        if args.device is not None:
            raise BadInput(f"--device {name} cannot be used: {error!s:.200}") from error
        warn(f"using the CPU, since torch can use no GPU ({error!s:.200}); --device cpu hides this warning")
        name = "cpu"
    return torch.device(name)


def make_agent(args: Args, env: Env) -> Agent:
    device = find_device(args)
    if is_cuda(device) and device.index is not None:
        torch.cuda.set_device(device)  # streams and graphs belong to the current GPU
    seed_globals(int(random_stream(args, "weights").integers(2**63)))
    torch.backends.cudnn.deterministic = args.torch_deterministic
    torch.empty(31 << 20, dtype=torch.uint8)  # freeing it raises glibc's mmap threshold, so updates reuse memory
    network: Any = make_network(args, env)
    if device.type != "mps":
        network.to(memory_format=torch.channels_last)  # the fast layout, but torch has bugs in it on Apple's GPUs
    for layer in network.modules():
        if device.type == "mps" and isinstance(layer, nn.Conv2d):
            layer.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
    with device:  # whatever __init__ makes is made there
        agent = Agent(args, network.to(device))
    if not is_cuda(device):  # Adam's check for graph capture would open a GPU, which may be full
        vars(agent.optimizer)["_accelerator_graph_capture_health_check"] = lambda: None
    return agent


def choose_threads(stack: ExitStack, args: Args, agent: Agent) -> None:
    """A stored run keeps its count, on which the rounding depends. Only a large network on a CPU gains from several."""
    stack.callback(torch.set_num_threads, available := torch.get_num_threads())
    is_large = agent.device.type == "cpu" and sum(w.numel() for w in agent.weights) > 1_000_000
    if not os.environ.get("OMP_NUM_THREADS"):
        torch.set_num_threads(stored_config(args).get("threads", min(available, 4) if is_large else 1))


def python_numbers(agent: Agent) -> list[Any]:
    """The counters, rates and settings that a CUDA graph would freeze."""
    parts = [agent, *vars(agent).values(), *agent.q_network.modules()]
    places = [getattr(x, "__dict__", {}) for x in parts]
    places += [group for place in places for group in place.get("param_groups", [])]
    return [x for place in places for x in place.values() if isinstance(x, int | float | np.number)]


def host_state(agent: Agent) -> list[Any]:
    """What a call may change that a replay of its graph cannot: all but the values in tensors on the GPU."""
    state = packed([added_state(agent), global_streams(torch.device("cpu"))])
    return torch.utils._pytree.tree_map_only(Tensor, lambda x: x.tolist() if x.is_cpu else x.data_ptr(), state)


class OnDevice:
    """Calls a function with its tensors and batches sent to the agent's device. With --cuda-graphs it replays a graph
    of the function, but only while their shapes and all Python numbers stay as they were recorded."""

    def __init__(self, agent: Agent, function: Callable[..., Any]) -> None:
        self.agent, self.function, self.device = agent, function, agent.device
        self.stream = torch.cuda.Stream() if agent.graphs else None  # a shared one would share cuBLAS's workspace
        self.numbers: list[Any] = []
        self.changes, self.wait, self.eager_calls_left = 0, 10, math.inf  # a capture waits for 10 calls with no change

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.device.type == "cpu":
            return self.function(*args, **kwargs)
        values, structure = torch.utils._pytree.tree_flatten((args, kwargs))
        shapes = [x.shape if isinstance(x, Tensor) else x for x in values]
        if self.stream and (numbers := python_numbers(self.agent) + shapes) != self.numbers:
            self.numbers, self.changes, self.eager_calls_left = numbers, self.changes + 1, self.wait
            if self.changes == 10 and Batch in map(type, args):
                warn("updates run without a CUDA graph while a Python number or a batch's shape keeps changing")
        self.eager_calls_left -= 1
        if self.eager_calls_left >= -1:  # only a replay reuses memory, since a graph always reads the same
            self.inputs = [x.new_empty(x.shape, device=self.device) if isinstance(x, Tensor) else x for x in values]
            args, kwargs = structure.unflatten(self.inputs)
        self.send(values)
        if self.eager_calls_left >= 3:
            return self.function(*args, **kwargs)
        if self.eager_calls_left >= 0:  # capture needs a warm-up on a side stream, and real calls serve
            before = host_state(self.agent)
            torch.cuda.synchronize()
            with torch.cuda.stream(self.stream):
                output = self.function(*args, **kwargs)
            torch.cuda.synchronize()
            if host_state(self.agent) != before:
                warn(f"{self.function.__name__} runs without a CUDA graph, since it draws on the CPU or keeps a value")
                self.stream, self.eager_calls_left = None, math.inf
            return output
        if self.eager_calls_left == -1:
            self.graph, self.wait = torch.cuda.CUDAGraph(), min(2 * self.wait, 500)  # since a capture is slow
            with torch.cuda.graph(self.graph, stream=self.stream):  # records the work without doing it
                self.output = self.function(*args, **kwargs)
        self.graph.replay()
        return self.output

    def send(self, values: list[Any]) -> None:
        """Copy the tensors to self.inputs. A GPU reads them from pinned memory, and the host does not wait."""
        sent = functools.cache(lambda block: block.to(self.device, non_blocking=True))
        for on_device, x in zip(self.inputs, values, strict=True):
            if isinstance(x, Tensor) and x._base is not None and x._base.is_pinned():  # obs and next_obs share frames
                on_device.copy_(sent(x._base).as_strided(x.shape, x.stride(), x.storage_offset()))
            elif isinstance(x, Tensor):
                is_pinned = is_cuda(self.device) and x.is_cpu
                on_device.copy_(x.pin_memory() if is_pinned else x, non_blocking=is_pinned)


# ---- Evaluation ------------------------------------------------------------------------------------------------------

SCORE = "eval/episodic_return"


def evaluate(
    args: Args, agent: Agent, greedy: OnDevice, env: Env, videos: list[Path], each_step: Callable[[], None]
) -> list[dict[str, float]]:
    """Play episodes (on Atari, full games), and close the environment. Returns a row of the log for each."""
    seed_globals(int(random_stream(args, "policy").integers(2**63)))
    policy = cached(agent, greedy, env.obs)
    with closing(env):
        for i in range(args.eval_episodes):
            if videos:
                videos[i].parent.mkdir(parents=True, exist_ok=True)
                env.record_video(videos[i].absolute())
            with progress_bar(desc=f"evaluation episode {i + 1}", leave=False) as bar:
                while len(env.finished) <= i:
                    each_step()
                    env.advance(epsilon_greedy(policy, env, args.eval_epsilon, env.rng))
                    bar.update()
    return [{f"eval/{name}": x for name, x in row.items() if name != "episodic_length"} for row in env.finished]


def cached(agent: Agent, greedy: OnDevice, first_obs: np.ndarray) -> Callable[[Tensor], Any]:
    """A stuck policy sees the same few observations until the time limit. Its actions are reused only if the
    agent has no added state, its network repeats itself, and acting has drawn no random number."""
    batch = torch.from_numpy(first_obs)[None].to(agent.device)
    answer_for: Callable[[bytes], list[int]] = functools.lru_cache(256)(lambda obs_bytes: [])

    def generator_states() -> bytes:
        states = [x.getstate() if x is random else x.get_state() for x in global_streams(agent.device).values()]
        return pickle.dumps([x.numpy() if isinstance(x, Tensor) else x for x in states])

    at_first, can_reuse = generator_states(), False

    def policy(obs: Tensor) -> int:
        nonlocal can_reuse
        answer = answer_for(obs.numpy().tobytes())
        can_reuse = bool(answer) and (can_reuse or generator_states() == at_first)  # only greedy can draw
        if not can_reuse:
            answer[:] = [int(greedy(obs))]
        return answer[0]

    with suppress(TypeError), torch.no_grad():  # a changed network may take or give more than one tensor
        if not added_state(agent) and torch.equal(agent.q_network(batch), agent.q_network(batch)):
            return policy
    return greedy


def video_paths(args: Args, folder: Path, name: str) -> list[Path]:
    return [folder / "videos" / f"{name}-{i + 1}.webm" for i in range(args.eval_episodes) if args.capture_video]


@generators_restored()
def load_model(args: Args) -> tuple[Agent, Env]:
    """The agent that args.eval_model stores, and the environment in which its run evaluated it."""
    args = checked(args)
    model = Path(args.eval_model or "")
    try:
        if "q_network" not in (saved := dict(load(model))):  # unlike a snapshot, model.pt has the rest beside it
            beside = {name: load(path) for name in ("agent.pt", "wrappers.pt") for path in model.parent.glob(name)}
            saved = beside.get("agent.pt", {}) | {"q_network": saved, "statistics": beside.get("wrappers.pt", {})}
    except (RunFailed, TypeError) as error:
        raise BadInput(f"--eval-model {model} is no model, checkpoint or snapshot: {error}") from error
    env = Env(args, random_stream(args, "evaluation", args.total_timesteps), saved.get("statistics", {}))
    agent = make_agent(args, env)
    if "added" not in saved and added_state(agent):
        warn(f"{model} has no agent.pt, so the agent acts with untrained {', '.join(added_state(agent))}")
    try:
        restored(agent, saved.get("added", {}), agent.device)
        agent.target_network.load_state_dict(saved.get("target_network", saved["q_network"]))
        agent.q_network.load_state_dict(saved["q_network"])
    except RuntimeError as error:
        raise BadInput(f"--eval-model {model} does not fit {args.env_id}'s network; give its run's flags") from error
    return agent, env


@generators_restored()
def play(args: Args) -> list[float]:
    """Play the weights in args.eval_model, and return the scores."""
    args = checked(args)
    if (model := args.eval_model) is None or args.eval_episodes == 0:
        raise BadInput("playing needs --eval-model, and --eval-episodes of at least 1")
    agent, env = load_model(args)
    name = f"play-step{model.stem}" if model.stem.isdigit() else "play"
    videos = video_paths(args, args.run_dir or model.parent, f"{name}-seed{args.seed}")
    with ExitStack() as stack:
        choose_threads(stack, args, agent)
        announce(config := make_config(args, agent, env))
        rows = evaluate(args, agent, OnDevice(agent, agent.greedy), env, videos, lambda: None)
        if args.track:
            Tracker(stack, config).log(load(model).get("step", args.total_timesteps), rows, videos)
    scores = [row[SCORE] for row in rows]
    for i, score in enumerate(scores):
        say(f"episode {i + 1}: {score:.10g}" + (f"  {videos[i]}" if videos else ""))
    say(f"mean score: {np.mean(scores):.2f}")
    return scores


# ---- Log -------------------------------------------------------------------------------------------------------------
# metrics.jsonl is the record of a run. W&B and TensorBoard mirror it.


def announce(config: dict[str, Any]) -> None:
    usual = {name: x for name, x in config["defaults"].items() if name not in {"env_id", "eval_model", *FREE_FLAGS}}
    changed = "".join(f", {name}={config[name]}" for name in usual if config[name] != usual[name])
    say(f"{ALGORITHM} on {config['env_id']}, {config['device']}, preset {config['preset']}{changed}")
    protocol = ["sticky_actions", "noop_max", "fire_on_reset", "terminal_on_life_loss"]
    learning = ["c", "kappa", "learning_rate", "target_network_frequency", "learning_starts"]
    say(", ".join(f"{name}={config[name]}" for name in protocol + learning if name in config))
    if config["total_timesteps"] <= config["learning_starts"] and not config["eval_model"]:
        say(f"note: the run ends before learning starts (--learning-starts {config['learning_starts']})")


class Log:
    def __init__(self, folder: Path) -> None:
        self.path, self.size = folder / "metrics.jsonl", 0  # in bytes
        self.latest: dict[str, Any] = {}  # logged as they are, with each line of means
        # Since the last line of means. The stats stay on the device, since reading one would make the host wait.
        self.stats: dict[str, list[Tensor]] = {}
        self.steps, self.seconds = 0, 0.0

    def open(self, stack: ExitStack, config: dict[str, Any], step: int) -> None:
        self.file = stack.enter_context(self.path.open("a", buffering=1))
        self.file.truncate(self.size)  # the lines after the checkpoint will be written again
        self.mirrors: list[Tracker | Board] = [Tracker(stack, config)] if config["track"] else []
        self.mirrors += [Board(stack, self.path.parent, step)] if config["tensorboard"] else []
        self.bar = progress_bar(initial=step, total=config["total_timesteps"])
        stack.callback(lambda: self.bar.close())
        self.clock, self.learning_starts = time.perf_counter(), config["learning_starts"]

    def add_update(self, stats: dict[str, Tensor]) -> None:
        for name, values in stats.items():
            self.stats.setdefault(name, []).append(values.mean(dtype=torch.float32))

    def add_step(self, step: int, episodes: list[dict[str, float]]) -> None:
        now = time.perf_counter()
        self.steps, self.seconds, self.clock = self.steps + 1, self.seconds + now - self.clock, now
        self.bar.update()
        if step == self.learning_starts:  # the steps so far were far faster, and say nothing of the time left
            self.bar.close()
            self.bar = progress_bar(initial=step, total=self.bar.total)
        if episodes:
            self.write(step, [{f"charts/{name}": x for name, x in row.items()} for row in episodes])
            self.bar.set_postfix_str(f"last return {episodes[-1]['episodic_return']:g}", refresh=False)
            episodes.clear()

    def write_means(self, step: int, epsilon: float) -> None:
        row = {"charts/epsilon": epsilon} | {name: float(x) for name, x in self.latest.items()}
        row["charts/SPS"] = round(self.steps / self.seconds, 1)
        for name, means in self.stats.items():
            together = torch.stack([x.to(means[-1].device) for x in means])  # a resumed run's may be elsewhere
            finite = [x for x in together.tolist() if math.isfinite(x)]
            row[f"losses/{name}"] = sum(finite) / len(finite) if finite else math.nan
        self.write(step, [row])
        self.stats, self.steps, self.seconds = {}, 0, 0.0

    def write(self, step: int, rows: list[dict[str, Any]], videos: Sequence[Path] = ()) -> None:
        rows = [{name: x if math.isfinite(x) else None for name, x in row.items()} for row in rows]  # JSON has no NaN
        self.size += self.file.write("".join(json.dumps({"global_step": step, **row}) + "\n" for row in rows))
        for mirror in self.mirrors:
            mirror.log(step, rows, videos)

    def state_dict(self) -> dict[str, Any]:
        os.fsync(self.file.fileno())
        return {name: getattr(self, name) for name in ("size", "latest", "stats", "steps", "seconds")}


def read_rows(folder: Path) -> list[dict[str, Any]]:
    """The rows of a run's log. A line that a kill has torn is left out."""
    log = folder / "metrics.jsonl"
    return [json.loads(line) for line in log.read_text().split("\n")[:-1]] if log.exists() else []


def ends_within(seconds: float, task: Callable[[], None]) -> bool:
    thread = threading.Thread(target=task, daemon=True)
    thread.start()
    thread.join(seconds)
    return not thread.is_alive()


class Tracker:
    """Logs to W&B. The run folder is the record, so a failure only warns, and ends the tracking."""

    def __init__(self, stack: ExitStack, config: dict[str, Any]) -> None:
        with self.guarded():
            import wandb

            self.wandb: Any = wandb
            if wandb.run is None:  # a run that the caller opened is the caller's to finish
                name = f"{config['env_id']}__{config['exp_name']}"
                group = config["wandb_group"] or os.getenv("WANDB_RUN_GROUP") or name
                run = wandb.init(
                    entity=config["wandb_entity"],
                    project=config["wandb_project_name"],
                    group=group if len(group) <= 128 else f"{group[:119]}-{zlib.crc32(group.encode()):x}",  # its limit
                    name=os.getenv("WANDB_NAME") or f"{name[:100]}__{config['seed']}",
                    id=os.getenv("WANDB_RUN_ID") or config["run_id"],
                    resume=os.getenv("WANDB_RESUME") or "allow",  # type: ignore[arg-type]
                    config=config,
                    allow_val_change=True,
                )
                stack.push(lambda _, error, __: self.finish(run, error, wandb.teardown))
            wandb.define_metric("*", step_metric="global_step")  # W&B's own step drops what a resume repeats

    def log(self, step: int, rows: list[dict[str, Any]], videos: Sequence[Path]) -> None:
        if self.wandb:
            with self.guarded():
                for row in rows + [{"videos": self.wandb.Video(str(path), format="webm")} for path in videos]:
                    self.wandb.log({"global_step": step, **row})
                if SCORE in rows[0]:  # W&B's sweeps choose by the summary, which would be the last episode's
                    self.wandb.run.summary[SCORE] = np.mean([row[SCORE] for row in rows])

    def finish(self, run: Any, error: BaseException | None, teardown: Callable[[], None]) -> None:
        """Only a stop limits the wait for the upload. After a teardown, Python's exit does not wait either."""
        with self.guarded():
            if not isinstance(error, Stopped):
                return run.finish(1 if error else 0)
            if not run.sweep_id:  # a sweep would requeue the run, with all of config.json as flags
                run.mark_preempting()  # W&B would call it failed
            if not ends_within(20, lambda: run.finish(1)):
                ends_within(1, teardown)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            warn(f"going on without W&B: {error!r}")
            self.wandb = None


class Board:
    """Logs to TensorBoard, which shows one value for each name and step: the mean over its episodes."""

    def __init__(self, stack: ExitStack, folder: Path, step: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # Readers drop the older events from purge_step on, and what still holds of them is written again.
        first = step if any(folder.glob("events.out.tfevents.*")) else 0
        self.writer = stack.enter_context(SummaryWriter(str(folder), purge_step=first))
        for past_step, rows in itertools.groupby(read_rows(folder), lambda row: row.pop("global_step")):
            if past_step >= first:
                self.log(past_step, list(rows), [])

    def log(self, step: int, rows: list[dict[str, Any]], videos: Sequence[Path]) -> None:
        for name in {name for row in rows for name, x in row.items() if x is not None}:
            self.writer.add_scalar(name, np.mean([row[name] for row in rows if name in row]), step)
        self.writer.flush()


# ---- Files -----------------------------------------------------------------------------------------------------------


def write_atomically(path: Path, content: bytes | dict[str, Any]) -> None:
    """Whatever happens, the path holds all of the old file or all of the new. A dict is saved by torch."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            if isinstance(content, bytes):
                file.write(content)
            else:
                torch.save(content, file)
            file.flush()
            os.fsync(file.fileno())
    except (OSError, RuntimeError) as error:
        partial.unlink(missing_ok=True)
        cause = error if isinstance(error, OSError) else error.__context__  # torch.save hides a full disk
        raise OSError(f"cannot write {path.resolve()}: {cause or error}") from error
    partial.replace(path)


def load(path: Path) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load checks no checksum
            if archive.testzip():
                raise zipfile.BadZipFile("wrong checksum")
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise RunFailed(f"cannot read {path.resolve()} ({error!r:.100})") from error


def as_tensor(data: bytes) -> Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)  # torch.save would make bytes half as big again


# ---- State -----------------------------------------------------------------------------------------------------------
# What an agent or a wrapper holds, as tensors and plain data that load without running code, and back again.

KEPT = "__kept__"  # stands for a value that is not saved, and stays as the launch made it


def own_state(x: Any) -> tuple[Any, Callable[[Any], Any]] | None:
    """For a module, a scheduler or a generator: its state, and the function that loads one."""
    if isinstance(x, np.random.Generator):
        return x.bit_generator.state, functools.partial(setattr, x.bit_generator, "state")
    for getter, setter in [("state_dict", "load_state_dict"), ("get_state", "set_state"), ("getstate", "setstate")]:
        if hasattr(x, getter) and hasattr(x, setter) and not isinstance(x, gym.Env | type):
            return getattr(x, getter)(), getattr(x, setter)
    return None


def packed(value: Any, faults: list[str] | None = None, seen: dict[int, Any] | None = None) -> Any:
    """`faults` gets the names of the types that it cannot be sure to restore."""
    faults, seen = [] if faults is None else faults, {} if seen is None else seen
    if value is None or type(value) in (bool, int, float, str, bytes):
        return value
    if id(value) in seen:  # an object that is held twice is saved once
        return seen[id(value)][1]
    seen[id(value)] = value, KEPT
    part = functools.partial(packed, faults=faults, seen=seen)
    state: Any = KEPT
    if isinstance(value, Tensor):
        state = value
    elif isinstance(value, torch.optim.Optimizer):
        moments = [value.state.get(w, {}) for group in value.param_groups for w in group["params"]]
        state = part({"moments": moments, "groups": value.param_groups})
    elif isinstance(value, gym.Wrapper):
        state = part(vars(value) | {"env": KEPT})
    elif own := own_state(value):
        state = part(own[0])
    elif isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        state = {"__numpy__": torch.from_numpy(np.array(value))}
    elif isinstance(value, dict) and all(packed(key) == key for key in value):
        state = {key: part(x) for key, x in value.items()}
    elif type(value) in (list, deque, set, tuple):
        state = tuple(map(part, value)) if type(value) is tuple else list(map(part, value))
    elif not (inspect.isroutine(value) or isinstance(value, type | Args | torch.device)):
        faults.append(type(value).__name__)
        if type(value).__base__ is object and hasattr(value, "__dict__"):  # such as a wrapper's running mean
            state = part(vars(value))
    seen[id(value)] = value, state
    return state


def restored(value: Any, saved: Any, device: Any = "cpu", done: dict[int, Any] | None = None) -> Any:
    """The inverse of packed. It loads into the present value where it can, since other objects may refer to that."""
    done = {} if done is None else done
    if isinstance(saved, str):
        return value if saved == KEPT else saved
    if id(saved) in done:
        return done[id(saved)]
    if id(value) in done:  # two attributes began as one object, and have parted
        value = copy.deepcopy(value)
    part = functools.partial(restored, device=device, done=done)
    if isinstance(value, torch.optim.Optimizer):
        weights = [w for group in value.param_groups for w in group["params"]]
        for w, moments in zip(weights, saved["moments"], strict=True):
            # Fused Adam is silently wrong unless its moments are laid out like the weights.
            value.state[w] = {key: part(torch.empty_like(w), x) for key, x in moments.items()}
        for group, settings in zip(value.param_groups, saved["groups"], strict=False):
            of_this_launch = {key: group[key] for key in group.keys() & {"params", "capturable"}}
            part(group, settings).update(of_this_launch)
    elif own := own_state(value):
        present, load_state = own
        load_state(part(present, saved))
    elif isinstance(saved, Tensor):
        fits = isinstance(value, Tensor) and (value.shape, value.dtype) == (saved.shape, saved.dtype)
        value = value if fits else torch.empty_like(saved, device=getattr(saved, "saved_device", device))
        value.detach().copy_(saved.detach())
    elif isinstance(saved, dict) and "__numpy__" in saved:
        array = saved["__numpy__"].numpy()
        fits = isinstance(value, np.ndarray) and (value.shape, value.dtype) == (array.shape, array.dtype)
        if fits and value.flags.writeable:
            value[...] = array
        else:
            value = array.copy()[()]
    elif isinstance(saved, dict) and not isinstance(value, dict) and hasattr(value, "__dict__"):
        vars(value).update(part(dict(vars(value)), saved))
    elif isinstance(saved, dict):
        value = value if isinstance(value, dict) else {}
        entry = value.__getitem__ if isinstance(value, defaultdict) else value.get
        entries = {key: part(entry(key), x) for key, x in saved.items()}
        value.clear()
        value.update(entries)
    elif isinstance(saved, list | tuple):
        value = value if isinstance(value, list | deque | set | tuple) else type(saved)()
        items = list(map(part, itertools.chain(value, itertools.repeat(None)), saved))
        if isinstance(value, tuple):
            return type(saved)(items)
        value.clear()
        (value.update if isinstance(value, set) else value.extend)(items)
    else:
        value = saved
    done[id(saved)] = done[id(value)] = value
    return value


def inventory(agent: Agent) -> Counter[tuple[str, str, int]]:
    """The modules, deques and other objects of each attribute that `restored` can load into, but cannot make."""
    found: Counter[tuple[str, str, int]] = Counter()
    for name, value in vars(agent).items():
        packed(value, faults := list[str](), seen := dict[int, Any]())
        if faults:
            raise BadInput(f"Agent.{name} has a {faults[0]}, which needs state_dict and load_state_dict")
        by_factory = {id(x) for part, _ in seen.values() if isinstance(part, defaultdict) for x in part.values()}
        for key, (x, state) in seen.items():
            if not (type(x) in (Tensor, list, tuple, dict, OrderedDict, np.ndarray) or np.isscalar(x)):
                found[name, type(x).__name__, len(state) if isinstance(x, nn.Module) else 0] += key not in by_factory
    return found


def added_state(agent: Agent) -> dict[str, Any]:
    """The attributes that a user has added to Agent and that acting may read, which an optimiser is not."""
    ours = {"args", "q_network", "target_network", "weights", "target_weights", "device", "graphs"}
    return {name: x for name, x in vars(agent).items() if not (name in ours or isinstance(x, torch.optim.Optimizer))}


def wrappers_of(env: gym.Env) -> dict[str, gym.Wrapper]:
    """By depth and name. Those that gym.make adds keep no state between episodes, and are left out."""
    if not isinstance(env, gym.Wrapper):
        return {}
    inner = wrappers_of(env.env)
    is_stock = type(env).__module__ == gym.wrappers.TimeLimit.__module__
    return inner if is_stock else inner | {f"{len(inner)} {type(env).__name__}": env}


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint of version 0.1 or 0.2 in today's layout."""
    if "log" in state:
        return state
    agent = {name: state[name] for name in ("q_network", "target_network")}
    agent["optimizer"] = {"moments": state["adam"], "groups": []}
    counts = state.get("counts", dict.fromkeys(state["totals"], state["updates"]))
    stats = {name: n * [state["totals"][name].float() / n] for name, n in counts.items() if n}
    latest = {} if state["target_update_norm"] is None else {"charts/target_update_norm": state["target_update_norm"]}
    steps, seconds = state.get("timing", (0, 0.0))
    log = {"size": state["metrics_bytes"], "latest": latest, "stats": stats, "steps": steps, "seconds": seconds}
    return {"agent": agent, "streams": state.get("torch_rng", {}), "log": log} | state


# ---- Run folder ------------------------------------------------------------------------------------------------------
# config.json says which run a folder holds. Only that run may resume there, at its old length or a new one.
# It has ended if the folder has model.pt or `diverged`. Otherwise it resumes from checkpoint.pt, or from step 0.

FORMAT = 1
# The flags that may change when a run is resumed. None of them changes what is learned.
FREE_FLAGS = {"exp_name", "run_dir", "checkpoint_frequency", "keep_checkpoint", "snapshot_frequency", "save_model"}
FREE_FLAGS |= {"device", "cuda", "cuda_graphs", "torch_deterministic", "capture_video", "tensorboard"}
FREE_FLAGS |= {"track", "wandb_project_name", "wandb_entity", "wandb_group"}
LENGTH_FLAGS = ("total_timesteps", "exploration_fraction")  # these may change with the run's length


def flags_as_json(args: Args) -> dict[str, Any]:
    text = json.dumps(asdict(args), default=str)
    return json.loads(text, parse_constant=lambda word: str(float(word)))  # strict JSON has no infinity: "inf"


def make_config(args: Args, agent: Agent, env: Env) -> dict[str, Any]:
    versions = {"opencv": cv2.__version__, "python": sys.version.split()[0]}
    gpu = torch.cuda.get_device_name(agent.device) if agent.device.type == "cuda" else None
    return {
        "format": FORMAT,
        "algorithm": ALGORITHM,
        **flags_as_json(args),
        "run_id": secrets.token_hex(6),
        "device": str(agent.device),
        "gpu_platform": gpu and f"{gpu}, torch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}",
        "threads": torch.get_num_threads(),
        **env.facts,
        "versions": {name: version(name) for name in PACKAGES} | versions,
        "defaults": flags_as_json(with_schedule(Args(preset=args.preset))),
    }


def read_config(folder: Path) -> dict[str, Any]:
    """The folder's config.json, or nothing if it has none."""
    path = folder / "config.json"
    if not path.exists():
        return {}
    with suppress(ValueError, KeyError, TypeError):
        if (config := json.loads(path.read_bytes()))["format"] == FORMAT:
            return config
    raise BadInput(f"{path} is not a run's config of format {FORMAT}; restore it, or use the release that wrote it")


def model_config(model: Path) -> dict[str, Any]:
    """The config of the run that these weights belong to. For snapshots/ and earlier/, it ends at their step."""
    folder, config = model.parent, read_config(model.parent)
    place = re.fullmatch(r"(.*)/(?:snapshots|earlier)/(\d+)(?:/model)?\.pt", model.absolute().as_posix())
    if place and not config:
        folder = Path(place[1])
        config = read_config(folder) | {"total_timesteps": int(place[2])}
    trainer = config.get("algorithm", ALGORITHM)
    if trainer != ALGORITHM and not {trainer, ALGORITHM} <= SIBLINGS:
        raise BadInput(f"{model} was trained by {trainer}.py, in its own environment; play it with {folder}/script.py")
    return config


def stored_config(args: Args) -> dict[str, Any]:
    """The config of the run that these flags play or resume, if there is one."""
    if args.eval_model:
        return model_config(args.eval_model)
    return read_config(args.run_dir) if args.run_dir else {}


def check_folder(folder: Path, args: Args) -> None:
    """Refuse a folder that holds anything but this run."""
    if not (stored := read_config(folder)):
        run_files = [folder / name for name in ("metrics.jsonl", "checkpoint.pt", "model.pt", "script.py")]
        if in_the_way := [path for path in (*folder.parents, folder, *run_files) if path.is_file()]:
            raise BadInput(f"--run-dir {folder} has no config.json, and {in_the_way[0]} is in the way")
        return
    if stored["algorithm"] != ALGORITHM:
        raise BadInput(f"--run-dir {folder} holds a run of {stored['algorithm']}.py, not {ALGORITHM}.py")
    old = flags_as_json(Args(preset=stored["preset"])) | stored  # a flag that is newer than the run has its default
    new = flags_as_json(args)
    resized = new["total_timesteps"] != old["total_timesteps"]
    may_change = FREE_FLAGS.union(LENGTH_FLAGS) if resized else FREE_FLAGS
    if changed := [name for name in new if name not in may_change and old[name] != new[name]]:
        other = ", ".join(f"{flag(name)} {old[name]} (not {new[name]})" for name in changed)
        raise BadInput(f"--run-dir {folder} holds a run with {other}; use its settings or another folder")
    old_args = replace(args, **{name: old[name] for name in LENGTH_FLAGS})
    if resized and (reason := why_not_resizable(folder, old_args, args)):
        raise BadInput(f"the run in {folder} must keep --total-timesteps {old['total_timesteps']}: {reason}")


def why_not_resizable(folder: Path, old: Args, new: Args) -> str:
    """A run gets a new length only if it will end as one that had that length from the start."""
    if not (folder / "checkpoint.pt").exists() or (folder / "diverged").exists():
        return "it finished without --keep-checkpoint" if (folder / "model.pt").exists() else ""
    if new.total_timesteps > old.total_timesteps and not schedule_change(old, new, old.total_timesteps):
        return ""  # at any step, so the slow read of the checkpoint is skipped
    step = load(folder / "checkpoint.pt")["step"]
    return f"it has reached step {step}" if step > new.total_timesteps else schedule_change(old, new, step)


def lock(stack: ExitStack, folder: Path, args: Args) -> None:
    try:
        stack.enter_context(filelock.FileLock(folder / ".lock", timeout=1))
    except filelock.Timeout:
        stale = f"If it was killed, the file system lacks flock and kept its lock: delete {folder}/.lock"
        raise BadInput(f"--run-dir {folder} is in use by another process; stop that one first. {stale}") from None
    check_folder(folder, args)  # again, since another process may have been quicker
    if has_finished(folder, args):
        raise BadInput(f"another process has just finished the run in {folder}")


def follow(stack: ExitStack, folder: Path) -> Path:
    """A path that, on Linux, leads to the folder even after it has been moved."""
    descriptor = os.open(folder, os.O_RDONLY)
    stack.callback(os.close, descriptor)
    link = Path(f"/proc/self/fd/{descriptor}")
    return link if link.exists() else folder


def record_launch(folder: Path, config: dict[str, Any], step: int) -> None:
    """Write config.json and a copy of the code. If a finished run goes on, its results move to earlier/."""
    stored = read_config(folder) or config
    if (folder / "model.pt").exists():  # it moves last, so that after a kill the same command goes on from here
        earlier = folder / "earlier" / str(stored["total_timesteps"])
        write_atomically(
            earlier / "scores.jsonl", "".join(json.dumps(x) + "\n" for x in final_rows(folder, SCORE)).encode()
        )
        for pattern in ("videos/final-*.webm", "wrappers.pt", "agent.pt", "model.pt"):
            for path in folder.glob(pattern):
                path.replace(earlier / path.name)
    stored |= {name: x for name, x in config.items() if name in (*LENGTH_FLAGS, "environment", "env_versions")}
    write_atomically(folder / "config.json", json.dumps(stored, indent=2).encode())
    for name in stored.keys() & {"device", "gpu_platform", "threads"}:
        if stored[name] != config[name]:
            warn(f"the run started with {name} {stored[name]}, and goes on with {config[name]}")
    if compare_code(folder):
        write_atomically(folder / (f"script-{step}.py" if step else "script.py"), SCRIPT.read_bytes())


def compare_code(folder: Path) -> bool:
    """Whether the folder lacks this code, with a warning if it has other. script-STEP.py took over at that step."""
    copies = sorted(folder.glob("script[.-]*py"), key=lambda path: (len(path.name), path))
    is_new = SCRIPT.is_file() and not (copies and copies[-1].read_bytes() == SCRIPT.read_bytes())
    if is_new and copies:
        warn(f"this code differs from the run's, {copies[-1].resolve()}")
    return is_new


def final_rows(folder: Path, name: str) -> list[dict[str, Any]]:
    """The rows of the run's last step that have this metric."""
    last = read_config(folder)["total_timesteps"]
    return [row for row in read_rows(folder) if row["global_step"] == last and name in row]


def final_score(folder: Path | str) -> float:
    """The mean return of a run's final evaluation, or NaN if it has had none."""
    return float(np.mean([row[SCORE] for row in final_rows(Path(folder), SCORE)] or math.nan))


def has_finished(folder: Path, args: Args) -> bool:
    """Whether the folder's run is complete. Raises if it can be neither used nor resumed."""
    if not (stored := read_config(folder)):
        return False
    if (folder / "diverged").exists():
        raise RunFailed(f"the run in {folder} diverged at step {(folder / 'diverged').read_text().strip()}")
    if (folder / "model.pt").exists():
        return stored["total_timesteps"] == args.total_timesteps
    if not (folder / "checkpoint.pt").exists() and final_rows(folder, SCORE if args.eval_episodes else "charts/SPS"):
        raise BadInput(f"the run in {folder} reached its end, but has no model.pt; restore it or use another folder")
    return False


def conclude(folder: Path) -> Path:
    compare_code(folder)
    score = final_score(folder)
    say(f"finished: {folder}" + ("" if math.isnan(score) else f", final score {score:.2f}"))
    return folder


# ---- Run -------------------------------------------------------------------------------------------------------------

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)


class Run:
    """One launch of a run, until it stops or ends. It decides when to log, checkpoint and evaluate."""

    def __init__(
        self, args: Args, agent: Agent, greedy: OnDevice, env: Env, replay: Replay, rng: np.random.Generator
    ) -> None:
        self.args, self.agent, self.greedy, self.env, self.replay, self.rng = args, agent, greedy, env, replay, rng
        self.run_id = stored_config(args).get("run_id", secrets.token_hex(6))
        name = f"{re.sub('[/:]', '-', args.env_id)}__{args.exp_name}__{args.seed}__{self.run_id}"
        self.folder = args.run_dir or Path("runs") / name
        self.step, self.signals = 0, list[int]()
        if args.eval_model:
            raise BadInput("--eval-model does not train: call play(args)")
        self.inventory = inventory(agent)

    @contextmanager
    def opened(self) -> Iterator["Run"]:
        """Go to where the run stopped, let the caller take the steps that are left, and finish it."""
        with closing(self.env), ExitStack() as stack:
            stack.callback(self.pass_signals_on)
            lock(stack, self.folder, self.args)
            self.place = follow(stack, self.folder)
            self.checkpoint, self.log = self.place / "checkpoint.pt", Log(self.place)
            choose_threads(stack, self.args, self.agent)
            config = make_config(self.args, self.agent, self.env) | {"run_id": self.run_id, "run_dir": str(self.folder)}
            announce(config)
            if self.checkpoint.exists():
                self.load_checkpoint()
            say(f"run folder: {self.folder}, from step {self.step}")
            record_launch(self.place, config, self.step)
            self.log.open(stack, config, self.step)
            self.catch_signals(stack)
            self.mark_step_end()
            try:
                self.evaluate_if_due()  # a step's checkpoint comes before its evaluation
                yield self
            except (Stopped, Exception):
                self.check_finite()  # weights of NaN make a policy that samples raise
                if self.step and self.replay.pos == self.replay_pos:  # the next step has changed nothing yet
                    self.save_checkpoint()
                    self.stop_if_signalled()  # the error may be that Ctrl-C has killed a simulator too
                    say(f"failed after step {self.step}, which {self.checkpoint.resolve()} holds", sys.stderr)
                raise
            self.finish()

    def catch_signals(self, stack: ExitStack) -> None:
        """A signal is only recorded here, and stops the run between steps."""
        if threading.current_thread() is threading.main_thread():  # wandb.agent, for one, trains in a thread
            for signum in STOP_SIGNALS:
                if signal.getsignal(signum) != signal.SIG_IGN:  # as under nohup
                    previous = signal.signal(signum, lambda signum, _: self.signals.append(signum))
                    stack.callback(signal.signal, signum, previous)

    def stop_if_signalled(self) -> None:
        if self.signals:
            raise (Interrupted if self.signals[0] == signal.SIGINT else Stopped)(self.signals[0], self.place.resolve())

    def pass_signals_on(self) -> None:
        """Once the run is closed, any handler of the caller's gets its turn, as submitit's does to requeue a task."""
        for signum in self.signals:
            if signal.getsignal(signum) not in (signal.SIG_DFL, signal.default_int_handler):
                signal.raise_signal(signum)

    def mark_step_end(self) -> None:
        """If the next step or an evaluation is interrupted, the checkpoint gets these as they are now."""
        self.env_state, self.rng_state = self.env.state_dict(), self.rng.bit_generator.state
        self.log_size, self.replay_pos = self.log.size, self.replay.pos

    def snapshot(self) -> dict[str, Any]:
        state = {"added": packed(added_state(self.agent)), "step": self.step, "statistics": self.env.statistics()}
        for name in ("q_network", "target_network"):
            state[name] = {key: w.cpu().contiguous() for key, w in getattr(self.agent, name).state_dict().items()}
        return state

    def save_snapshot(self) -> Path:
        path = self.place / "snapshots" / f"{self.step}.pt"
        write_atomically(path, self.snapshot())
        return path

    def check_resumable(self) -> bool:
        """State that could not be resumed ends the run with a snapshot. A run at its last step finishes anyway."""
        try:
            for name, kind, _ in inventory(self.agent) - self.inventory:
                raise BadInput(f"Agent.{name} has a new {kind}, which could not be resumed; make each one in __init__")
        except BadInput as error:
            message = f"{error}. In place of a checkpoint, {self.save_snapshot().resolve()} has the weights"
            if self.step < self.args.total_timesteps:
                raise BadInput(message) from None
            warn(message)
            return False
        return True

    def save_checkpoint(self) -> None:
        self.check_finite()
        if not self.check_resumable():
            return
        state = {
            **self.snapshot(),
            "agent": packed(vars(self.agent) | {"graphs": KEPT}),
            "replay": self.replay.state_dict(),
            "env": packed(self.env_state),
            "rng": self.rng_state,
            "streams": packed(global_streams(self.agent.device)),
            "log": packed(self.log.state_dict() | {"size": self.log_size}),
        }
        tensors = (x for x in torch.utils._pytree.tree_leaves(state["agent"]) if isinstance(x, Tensor))
        write_atomically(self.checkpoint, state | {"on_host": [x for x in tensors if x.device != self.agent.device]})

    def load_checkpoint(self) -> None:
        state, device = upgraded(load(self.checkpoint)), self.agent.device
        self.step, self.rng.bit_generator.state = state["step"], state["rng"]
        for tensor in state.get("on_host", []):  # a run on a GPU kept these on the CPU
            tensor.saved_device = "cpu"
        restored(self.agent, state["agent"], device)
        restored(self.log, state["log"], device)
        if not self.log.path.exists() or self.log.path.stat().st_size < self.log.size:
            raise RunFailed(f"{self.folder}/metrics.jsonl has lost lines; restore it, or delete the checkpoint")
        self.replay.load_state_dict(state["replay"])
        self.env.load_state_dict(state["env"])
        restored(global_streams(device), state["streams"])

    def end_step(self) -> None:
        self.step += 1
        self.log.add_step(self.step, self.env.finished)
        if self.is_due(1000):
            self.log_means()
        if (self.step - self.args.learning_starts).bit_count() == 1:  # often at first, since it is slow
            self.check_resumable()
        if self.is_due(self.args.snapshot_frequency):
            self.save_snapshot()
        self.mark_step_end()
        self.stop_if_signalled()
        if self.is_due(self.args.checkpoint_frequency) or self.step == self.args.total_timesteps:
            self.save_checkpoint()  # first, so that a failed evaluation loses no training
        self.evaluate_if_due()

    def is_due(self, frequency: int) -> bool:
        return frequency > 0 and self.step % frequency == 0

    def log_means(self) -> None:
        if self.log.steps:
            self.check_finite()
            self.log.write_means(self.step, epsilon_at(self.args, self.step))

    def check_finite(self) -> None:
        """End a run whose loss or weights are no longer finite. Its last good checkpoint stays."""
        watched = [w.detach().sum() for w in self.agent.weights] + self.log.stats.get("td_loss", [])
        if not torch.stack(watched).isfinite().all():
            write_atomically(self.place / "diverged", f"{self.step}\n".encode())
            raise RunFailed(f"the run in {self.folder} diverged: its loss was NaN or infinite by step {self.step}")

    def evaluate_if_due(self) -> None:
        args, is_last = self.args, self.step == self.args.total_timesteps
        if not (is_last or (self.is_due(args.eval_frequency) and self.step > args.learning_starts)):
            return
        self.check_finite()
        rows, videos = [], video_paths(args, self.place, "final") if is_last else []
        if is_last:
            self.env.close()  # a simulator may allow only one instance
        if args.eval_episodes:
            with generators_restored(self.agent.device):
                env = Env(args, random_stream(args, "evaluation", self.step), self.env.statistics())
                rows = evaluate(args, self.agent, self.greedy, env, videos, self.stop_if_signalled)
        if is_last:
            self.log_means()  # after the checkpoint, so that a longer run drops this partial line
        if rows:
            self.log.write(self.step, rows, videos)
            say(f"step {self.step}: evaluation scored {np.mean([row[SCORE] for row in rows]):.2f}")
        self.log.clock = time.perf_counter()  # charts/SPS leaves evaluation out

    def finish(self) -> None:
        os.fsync(self.log.file.fileno())
        rest = self.snapshot()
        weights, statistics = rest.pop("q_network"), rest.pop("statistics")
        for name, content in [("wrappers.pt", statistics), ("agent.pt", rest), ("model.pt", weights)]:
            if content:
                write_atomically(self.place / name, content)
        if not self.args.keep_checkpoint:
            self.checkpoint.unlink(missing_ok=True)
        if self.folder.resolve() != self.place.resolve():
            self.folder = self.place.resolve()


# ---- Flags -----------------------------------------------------------------------------------------------------------

SCHEDULE = ("exploration_steps", "exploration_fraction")  # the preset's values count only if neither is given
LIMITS = {"n_step": 1000, "gradient_steps": 1000, "eval_episodes": 100_000}  # a stored run keeps whatever it has


class PresetValue(int):
    preset: str  # so that checked can tell when an Args keeps one preset's values under the name of another


def preset_flags(preset: str) -> dict[str, Any]:
    if preset not in get_args(Preset):
        raise BadInput(f"--preset must be {' or '.join(get_args(Preset))}, not {preset!r}")
    flags = {name: values[get_args(Preset).index(preset)] for name, values in PRESETS.items()}
    for name in [name for name, x in flags.items() if type(x) is int]:
        flags[name] = PresetValue(flags[name])
        flags[name].preset = preset
    return flags


def defaults_for(flags: dict[str, Any], usual_preset: str = Args.preset) -> dict[str, Any]:
    """A flag that is not given has its value in --eval-model's run, or else in the preset, or else its default."""
    names = {x.name for x in fields(Args)}
    if unknown := flags.keys() - names:
        raise TypeError(f"Args has no {', '.join(sorted(unknown))}")
    stored = model_config(Path(flags["eval_model"])) if flags.get("eval_model") else {}
    preset = flags.get("preset", stored.get("preset", usual_preset))
    inherited = names - FREE_FLAGS
    if preset != stored.get("preset"):  # another preset brings its own values
        inherited -= PRESETS.keys()
    if not stored.get("eval_episodes"):  # a run that never evaluated can still be played
        inherited.discard("eval_episodes")
    defaults = {x.name: x.default_factory() for x in fields(Args) if callable(x.default_factory)}
    defaults |= {name: x for name, x in preset_flags(preset).items() if name not in SCHEDULE} | {"preset": preset}
    defaults["wandb_project_name"] = os.getenv("WANDB_PROJECT") or Args.wandb_project_name
    return defaults | {name: math.inf if x == "inf" else x for name, x in stored.items() if name in inherited}


def with_schedule(args: Args) -> Args:
    given = [name for name in SCHEDULE if getattr(args, name) is not None]
    if len(given) == 2:
        raise BadInput("--exploration-steps and --exploration-fraction both set the ε schedule; give only one")
    return args if given else replace(args, **{name: preset_flags(args.preset)[name] for name in SCHEDULE})


def checked(args: Args) -> Args:
    """A copy of args with every value settled. Raises BadInput for what no machine could run."""
    if other := {x.preset for x in vars(args).values() if isinstance(x, PresetValue)} - {args.preset}:
        raise BadInput(f"these Args keep the values of preset {min(other)}; make new ones with preset={args.preset!r}")
    try:
        args = TypeAdapter(Args).validate_python(vars(args))  # checks each field's range, and calls any __post_init__
    except ValidationError as error:
        fault = error.errors()[0]
        if not fault["loc"]:
            raise BadInput(fault["ctx"]["error"]) from None
        wanted = re.sub(r"^\w+ should", "must", fault["msg"])
        raise BadInput(f"{flag(str(fault['loc'][0]))} {wanted}, not {fault['input']!r}") from None
    if "NoFrameskip" in args.env_id and "cleanrl" in get_args(Preset) and args.preset != "cleanrl":
        warn(f"{args.env_id} names only the game, here under preset {args.preset}; CleanRL's is --preset cleanrl")
    args.env_id = find_game(args.env_id)
    args, stored = with_schedule(args), stored_config(args)
    for name, most in LIMITS.items():
        if getattr(args, name) > max(most, stored.get(name, 0)):
            raise BadInput(f"{flag(name)} must be at most {most}, not {getattr(args, name)}")
    first_update = (args.learning_starts // args.train_frequency + 1) * args.train_frequency
    if min(args.n_step, args.max_episode_steps or math.inf) > first_update:  # no return might be complete by then
        raise BadInput(f"--n-step must be at most {first_update}, the steps before the first update")
    if args.buffer_size < args.n_step + 5:
        raise BadInput(f"--buffer-size must be at least {args.n_step + 5}, to hold one whole return")
    if args.eval_model and stored.get("env_id", args.env_id) != args.env_id:
        raise BadInput(f"--env-id must be {stored['env_id']}, which {args.eval_model} was trained on, or left out")
    if args.run_dir and not args.eval_model:
        check_folder(args.run_dir, args)
    return args


# ---- Command line ----------------------------------------------------------------------------------------------------


def spelling(info: tyro.constructors.PrimitiveTypeInfo) -> Any:
    """Teaches tyro --total-timesteps 1e7, and --track with or without True or False, as W&B's sweeps write it."""
    spec = functools.partial(
        tyro.constructors.PrimitiveConstructorSpec,
        is_instance=lambda x: isinstance(x, info.type),
        str_from_instance=lambda x: [str(x)],
    )
    if info.type is int:  # checked() refuses a fraction
        return spec(1, "INT", lambda words: int(words[0]) if words[0].isdigit() else float(words[0]))
    if info.type is bool:
        return spec("*", "[True|False]", lambda words: TypeAdapter(bool).validate_python(" ".join(words) or True))


def parse_args(argv: list[str]) -> Args:
    def read_first(preset: Preset | None = None, env_id: str | None = None, eval_model: Path | None = None) -> Any:
        return {"preset": preset, "env_id": env_id, "eval_model": eval_model}  # these choose the others' defaults

    first, _ = tyro.cli(read_first, args=argv, add_help=False, return_unknown_args=True)
    defaults = Args(**{name: x for name, x in first.items() if x is not None})
    negations = {flag(f"no_{x.name}"): f"{flag(x.name)}=False" for x in fields(Args) if x.type is bool}
    words = [negations.get(word.replace("_", "-"), word) for word in argv]
    registry = tyro.constructors.ConstructorRegistry()
    registry.primitive_rule(spelling)
    plain_bools = (tyro.conf.FlagConversionOff,)
    return tyro.cli(Args, args=words, default=defaults, description=__doc__, registry=registry, config=plain_bools)


def main(argv: list[str] | None = None) -> None:
    torch.set_flush_denormal(True)  # Adam's moments for dead units decay to denormals, which are slow on a CPU
    with suppress(AttributeError, OSError):  # the help has Greek letters
        sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    script = SCRIPT if argv else getattr(sys.modules["__main__"], "__file__", SCRIPT)  # a file that imports us, perhaps
    argv = sys.argv[1:] if argv is None else argv
    try:
        args = parse_args(argv)
        (play if args.eval_model else train)(args)
    except (BadInput, RunFailed, OSError, MemoryError) as error:
        say(f"error: {error}", sys.stderr)
        sys.exit(2 if isinstance(error, BadInput | MemoryError) else 1)
    except Stopped as stop:
        signum, folder = stop.args
        command = [sys.executable, str(script), *argv]
        command += [] if args.run_dir and args.run_dir.resolve() == folder else ["--run-dir", str(folder)]
        say(f"stopped, with a checkpoint. To resume:\n{shlex.join(command)}", sys.stderr)
        sys.exit(128 + signum)
    except KeyboardInterrupt:  # before the first step, or while playing: there is nothing to save
        sys.exit(130)


if __name__ == "__main__" and "__file__" in globals():  # a notebook's cell only defines train and play
    main()
