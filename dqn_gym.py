# >>> packages
# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "filelock>=3.16", "gymnasium>=1.2,<2", "numpy>=2,<3", "opencv-python-headless>=4.10",
#     "stable-baselines3>=2.7,<3", "tensorboard>=2.18", "torch>=2.11,<3", "tqdm>=4.66", "tyro>=1.0,<2", "wandb>=0.27",
# ]
# ///
"""DQN, DQNPro and Functional Regularization on any Gymnasium environment with discrete actions, as one rule:
regress Q(s, a; w) on y = r + γ max_a' Q(s', a'; θ or w), add κ/2 (Q(s, a; w) - Q(s, a; θ))² to the loss,
and pull w ← (1 - α/c) w + (α/c) θ before Adam's step.

    python dqn_gym.py --env-id CartPole-v1                      # DQN
    python dqn_gym.py --double                                  # Double DQN
    python dqn_gym.py --c 0.0125                                # DQNPro (Asadi et al., NeurIPS 2022)
    python dqn_gym.py --bootstrap online --kappa 1              # FR (Piché et al., TMLR 2023)
    python dqn_gym.py --bootstrap online --kappa 1 --c 0.0125   # both, which neither paper has
    python dqn_gym.py --env-id MinAtar/Breakout-v0 --c 0.25     # needs pip install minatar
"""

import argparse
import copy
import difflib
import functools
import importlib.util
import inspect
import itertools
import json
import math
import os
import re
import secrets
import shlex
import signal
import sys
import threading
import time
import warnings
import weakref
import zipfile
import zlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import asdict, dataclass, fields, replace
from decimal import Decimal
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple, get_args

import cv2
import filelock
import gymnasium as gym
import numpy as np
import torch
import torch.nn.functional as F
import tyro
from stable_baselines3.common.buffers import ReplayBuffer
from torch import Tensor, nn
from tqdm import tqdm

# <<< packages

# The marks ">>>" and "<<<" show where our agents may differ from each other. In your own copy, ignore them.
# This agent's own blocks: packages, presets, flags, environment flags, learning flags, network, bootstrap, loss, step,
# memory, environment, replay, checks
SCRIPT = Path(globals().get("__file__", "notebook"))
ALGORITHM = SCRIPT.stem
if ALGORITHM == "script" and SCRIPT.with_name("config.json").exists():  # the copy in a run's folder keeps its name
    ALGORITHM = json.loads(SCRIPT.with_name("config.json").read_bytes())["algorithm"]

# >>> presets
# Values for the flags that are not given: CleanRL's dqn.py, and after Young and Tian (2019) for MinAtar.
Preset = Literal["classic", "minatar"]
PRESETS: dict[str, dict[str, Any]] = {
    "total_timesteps":          {"classic": 500_000, "minatar": 1_000_000},
    "buffer_size":              {"classic": 10_000,  "minatar": 100_000},
    "batch_size":               {"classic": 128,     "minatar": 32},
    "learning_starts":          {"classic": 10_000,  "minatar": 5_000},
    "train_frequency":          {"classic": 10,      "minatar": 4},
    "target_network_frequency": {"classic": 500,     "minatar": 4_000},
    "end_e":                    {"classic": 0.05,    "minatar": 0.1},
    "exploration_steps":        {"classic": None,    "minatar": 100_000},
    "exploration_fraction":     {"classic": 0.5,     "minatar": None},
    "eval_frequency":           {"classic": 0,       "minatar": 0},
    "eval_episodes":            {"classic": 10,      "minatar": 30},
    "eval_epsilon":             {"classic": 0.05,    "minatar": 0.05},
}  # fmt: skip
# <<< presets


@dataclass(init=False, kw_only=True)
class Args:
    # >>> flags
    preset: Preset = "classic"
    """a set of values for the flags that are not given; a MinAtar id picks minatar"""
    c: float = math.inf
    """each update moves the online weights α/c of the way to the target's; Atari's strength is 0.0125 under classic,
    and 0.25 under minatar"""
    kappa: float = 0.0
    """the weight of the penalty on the gap to the lagging network (κ)"""
    bootstrap: Literal["online", "target"] = "target"
    """the network that values the next state"""
    double: bool = False
    """the online network picks the next action, as in Double DQN"""
    # <<< flags
    # >>> environment flags
    env_id: str = "CartPole-v1"
    """a Gymnasium id; package:Name-v0 first imports the package, which registers it"""
    max_episode_steps: int | None = None
    """steps after which an episode is cut off (None: the environment's own limit, or 10000 if it has none)"""
    # <<< environment flags
    # >>> learning flags
    learning_rate: float = 2.5e-4
    """Adam's learning rate (α)"""
    adam_eps: float = 1e-8
    """Adam's epsilon"""
    loss: Literal["mse", "huber"] = "mse"
    """the loss on the TD error: half its square, or Huber's with δ = 1"""
    n_step: int = 1
    """rewards that are summed before the bootstrap"""
    train_frequency: int
    """steps between updates"""
    start_e: float = 1.0
    """the first ε"""
    end_e: float
    """the last ε"""
    # <<< learning flags
    exploration_steps: int | None = None
    """ε falls over this many steps from when learning starts ..."""
    exploration_fraction: float | None = None
    """... or over this fraction of the run, from its first step (neither: as the preset has it)"""
    gamma: float = 0.99
    """the discount factor (γ)"""
    target_network_frequency: int
    """steps between syncs of the target network (T)"""
    tau: float = 1.0
    """the fraction of the way to the online weights that a sync moves the target's"""
    buffer_size: int
    """steps in the replay"""
    batch_size: int
    """transitions in an update"""
    learning_starts: int
    """steps before learning starts"""
    total_timesteps: int
    """agent steps to train for; a larger number makes a stored run longer"""
    seed: int = 1
    """the seed of every random stream"""
    eval_frequency: int
    """steps between evaluations; 0 evaluates only at the end"""
    eval_episodes: int
    """games in an evaluation; 0 never evaluates"""
    eval_epsilon: float
    """ε in evaluation"""
    eval_model: Path | None = None
    """play this model, checkpoint or snapshot and report the scores, without training"""
    exp_name: str = ALGORITHM
    """the name of this experiment"""
    run_dir: Path | None = None
    """the run's folder (default: a new one in runs/); a run already there is resumed"""
    checkpoint_frequency: int = 250_000
    """steps between checkpoints; 0 writes one only when a signal stops the run"""
    keep_checkpoint: bool = False
    """keep a checkpoint of the last step, so that the finished run can be made longer"""
    snapshot_frequency: int = 0
    """steps between copies of both networks in snapshots/; 0 keeps none"""
    capture_video: bool = False
    """film the final evaluation"""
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
    """replay the update and the greedy action as CUDA graphs, which freeze any number that Python changes"""
    torch_deterministic: bool = True
    """use only cuDNN's deterministic kernels"""
    save_model: bool = True
    """accepted as in CleanRL; the model is always saved"""
    num_envs: int = 1
    """accepted as in CleanRL; must be 1"""

    def __init__(self, **flags: Any) -> None:
        for name, value in (defaults_for(flags) | flags).items():
            setattr(self, name, typed(name, value))


# >>> network
class QNetwork(nn.Module):
    """An MLP for a vector, and one convolution for an image of [height, width, channel]."""

    def __init__(self, space: gym.spaces.Box, num_actions: int) -> None:
        super().__init__()
        self.is_image = len(space.shape) == 3
        self.scale = 1 / float(space.high.max()) if space.dtype == np.uint8 else 1.0
        if self.is_image:
            height, width, channels = space.shape
            self.convolution = nn.Conv2d(channels, 16, 3)
            sizes = [16 * (height - 2) * (width - 2), 128]
        else:
            sizes = [space.shape[0], 120, 84]
        self.hidden = nn.ModuleList(map(nn.Linear, sizes, sizes[1:]))
        self.output = nn.Linear(sizes[-1], num_actions)

    def forward(self, x: Tensor) -> Tensor:
        """[batch, ...] observations -> [batch, action] values."""
        if self.is_image:  # channels stay last in memory, so neither permute copies anything
            x = self.convolution(x.permute(0, 3, 1, 2) * self.scale).relu_().permute(0, 2, 3, 1).flatten(1)
        for layer in self.hidden:
            x = layer(x).relu_()  # at this size, calling an nn.ReLU costs more than its work
        return self.output(x)


def make_network(args: Args, num_actions: int) -> nn.Module:
    return QNetwork(observation_space(args), num_actions)


def make_gym_env(args: Args, **options: Any) -> gym.Env:
    """Add your own wrappers here."""
    return gym.make(args.env_id, max_episode_steps=args.max_episode_steps, **options)


# <<< network


class Batch(NamedTuple):
    obs: Tensor  # [batch, ...]
    actions: Tensor  # [batch, 1]
    rewards: Tensor  # [batch]: the discounted sum over the steps from obs to next_obs
    next_obs: Tensor  # like obs
    terminated: Tensor  # [batch]: 1 if the episode ended, 0 if it went on or was only cut off
    # >>> batch
    # <<< batch
    steps: Tensor = torch.ones(())  # [batch]: from obs to next_obs; --n-step, or fewer at an episode's end


class Agent:
    """The learning rule. Create any new module, optimiser, scheduler, tensor or number in __init__, and it will be
    checkpointed. Nothing here reads a value back to the host, so CUDA can replay it as a graph."""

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

    # >>> rule
    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss, and the [batch] values whose means are logged under losses/."""
        with torch.no_grad():
            # >>> bootstrap
            network = self.q_network if self.args.bootstrap == "online" else self.target_network
            next_values = network(batch.next_obs)
            if self.args.double:
                next_q = next_values.gather(1, self.q_network(batch.next_obs).argmax(1, keepdim=True)).squeeze(1)
            else:
                next_q = next_values.amax(1)
            # <<< bootstrap
            y = batch.rewards + self.args.gamma**batch.steps * (1 - batch.terminated) * next_q
        q = self.q_network(batch.obs).gather(1, batch.actions).squeeze(1)
        losses = F.huber_loss(q, y, reduction="none") if self.args.loss == "huber" else (y - q) ** 2 / 2
        stats = {"td_loss": (y - q) ** 2, "q_values": q}
        # >>> loss
        if self.args.kappa > 0:
            lagging_q = self.target_network(batch.obs).gather(1, batch.actions).squeeze(1)
            stats["fr_loss"] = (q - lagging_q) ** 2
            losses = losses + self.args.kappa / 2 * stats["fr_loss"]
        # <<< loss
        return losses.mean(), stats

    # <<< rule

    def update(self, batch: Batch) -> dict[str, Tensor]:
        self.q_network.train()  # only here do dropout and BatchNorm, if you add them, act as in training
        loss, stats = self.loss(batch)
        self.q_network.eval()
        self.optimizer.zero_grad()
        loss.backward()
        # >>> step
        if self.args.c < math.inf:
            with torch.no_grad():  # w ← (1 - α/c) w + (α/c) θ, outside Adam as AdamW's decay is
                torch._foreach_lerp_(self.weights, self.target_weights, self.args.learning_rate / self.args.c)
        # <<< step
        self.optimizer.step()
        return {name: torch.as_tensor(values).detach() for name, values in stats.items()}

    @torch.no_grad()
    def sync(self) -> Tensor:
        """θ ← τ w + (1 - τ) θ, a copy at τ = 1. Returns how far θ moved. A _foreach call covers a whole list."""
        distance = nn.utils.get_total_norm(torch._foreach_sub(self.weights, self.target_weights))
        torch._foreach_lerp_(self.target_weights, self.weights, self.args.tau)
        for target, online in zip(self.target_network.buffers(), self.q_network.buffers(), strict=True):
            target.copy_(online)
        return self.args.tau * distance

    @torch.no_grad()
    def greedy(self, obs: Tensor) -> Tensor:
        """The best action. An evaluation remembers it for each observation, so add no chance here."""
        return self.q_network(obs[None]).argmax()


def epsilon_at(args: Args, global_step: int) -> float:
    if args.exploration_steps is not None:
        elapsed, duration = global_step - args.learning_starts, float(args.exploration_steps)
    else:
        elapsed, duration = global_step, (args.exploration_fraction or 0) * args.total_timesteps
    if elapsed > duration:
        return args.end_e
    return args.start_e + (args.end_e - args.start_e) * elapsed / duration if elapsed > 0 else args.start_e


def epsilon_greedy(greedy: Callable[[Tensor], Any], env: "Env", epsilon: float, rng: np.random.Generator) -> int:
    if rng.random() < epsilon:
        return int(rng.integers(env.num_actions))
    return int(greedy(torch.from_numpy(env.obs)))


def train(args: Args) -> Path:
    """Train, or resume the run in args.run_dir. Returns the run's folder."""
    args = checked(args)
    run = Run(args)
    if run.has_finished():
        return run.folder

    env = make_env(args, random_stream(args, "game"))
    rng = random_stream(args, "exploration")
    # >>> memory
    replay = Replay(args, random_stream(args, "replay"))
    env.on_restart = replay.start_episode  # for a resumed episode that cannot be played again
    # <<< memory
    agent = make_agent(args, env.num_actions)
    greedy, update = OnDevice(agent, agent.greedy), OnDevice(agent, agent.update)  # these move their input to the GPU
    replay.start_episode(env.obs)

    with run.resumed(agent, greedy, env, replay, rng):
        for global_step in run.remaining_steps():
            action = epsilon_greedy(greedy, env, epsilon_at(args, global_step), rng)
            reward, terminated, truncated = env.step(action)
            replay.add(action, learning_reward(reward), env.obs, terminated)
            if terminated or truncated:
                env.next_episode()
                replay.start_episode(env.obs)

            if global_step > args.learning_starts:
                if global_step % args.train_frequency == 0:
                    # >>> learn
                    stats = update(replay.sample(args.batch_size))
                    # <<< learn
                    run.record_update(stats)
                if global_step % args.target_network_frequency == 0:
                    run.target_update_norm = agent.sync()

            run.log()
            run.checkpoint_if_due()  # first, so that a stop during the evaluation loses no training
            run.evaluate_if_due()
        run.finish()
    return run.folder


# ======================================================================================================================
# The algorithm ends here. The sections below, one job each: basics, environment, replay, device, evaluation, log,
# checkpoint, run folder, run, command line.
# ======================================================================================================================

# ---- Basics ----------------------------------------------------------------------------------------------------------
# Errors, messages and random streams, which every section uses.


class BadInput(ValueError):
    """Something that the user can put right; the message says how."""


class RunFailed(RuntimeError):
    """The run has diverged, or its files are damaged."""


class Stopped(BaseException):
    """A signal stopped the run, which has written a checkpoint. Its args are the signal and the run's folder."""


def say(message: str) -> None:
    tqdm.write(message)
    sys.stdout.flush()


def warn(message: str) -> None:
    tqdm.write(f"warning: {message}", file=sys.stderr)


def summary(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]


class Screen:
    """Wraps stdout or stderr, so that no run ends for a closed pipe, a lost terminal or a narrow encoding."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def write(self, text: str) -> int:
        encoding = getattr(self.stream, "encoding", None) or "utf-8"
        try:
            self.stream.write(text.encode(encoding, "replace").decode(encoding))
            self.stream.flush()
        except OSError:
            discard_output(self.stream.fileno())
        return len(text)


def discard_output(descriptor: int) -> None:
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), descriptor)


@contextmanager
def safe_output() -> Iterator[None]:
    with redirect_stdout(Screen(sys.stdout)), redirect_stderr(Screen(sys.stderr)):  # type: ignore[type-var]
        yield


def random_stream(args: Args, purpose: str, step: int = 0) -> np.random.Generator:
    """Independent for every seed, purpose and step."""
    return np.random.default_rng(np.random.SeedSequence(args.seed, spawn_key=(zlib.crc32(purpose.encode()), step)))


# ---- Environment -----------------------------------------------------------------------------------------------------
# The game, as the agent sees it. Only this section knows the emulator, the protocol and the size of a frame.

# >>> environment
EMULATORS = ("gymnasium",)  # config.json records their versions
PROTOCOL: list[str] = []  # a stored model is played with its run's values of these flags; add those of your wrappers
MAX_PIXELS = 64 * 64  # the network has 2,048 weights for each


class Env:
    """One Gymnasium environment. Each episode gets a seed, so that a resumed run can play the one in progress again."""

    def __init__(self, args: Args, rng: np.random.Generator) -> None:
        self.args, self.rng = args, rng
        self.env = open_env(args, film=args.capture_video)
        weakref.finalize(self, self.env.close)
        self.num_actions = int(self.env.action_space.n)
        self.first_action = int(self.env.action_space.start)
        self.dtype = self.env.observation_space.dtype
        self.finished: list[tuple[float, int]] = []  # the score and length of each episode, until the caller takes it
        self.video: cv2.VideoWriter | None = None
        self.on_restart: Callable[[np.ndarray], None] = lambda obs: None
        # The episode in progress.
        self.seed, self.score = 0, 0.0
        self.history: list[int] = []
        self.obs: np.ndarray = np.empty(0)
        self.start_episode(int(rng.integers(2**31)))

    def step(self, action: int) -> tuple[float, bool, bool]:
        """Advance self.obs. Returns the reward, whether the episode terminated, and whether it was cut off."""
        obs, reward, terminated, truncated, _ = self.env.step(self.first_action + action)
        self.obs = np.array(obs, self.dtype, order="C")  # a copy, since an environment may write to its array again
        self.history.append(action)
        self.score += float(reward)
        if self.video is not None:
            self.video.write(self.picture())
        return float(reward), bool(terminated), bool(truncated)

    def next_episode(self) -> None:
        self.finished.append((self.score, len(self.history)))
        self.start_episode(int(self.rng.integers(2**31)))

    def start_episode(self, seed: int) -> None:
        if is_minatar(self.args.env_id):
            self.env.unwrapped.game.last_action = 0  # or its sticky action would outlive the reset
        self.seed, self.score, self.history = seed, 0.0, []
        self.obs = np.array(self.env.reset(seed=seed)[0], self.dtype, order="C")

    def picture(self) -> np.ndarray:
        rgb = np.asarray(self.env.render())
        rgb = (255 * rgb if rgb.dtype.kind == "f" else rgb).astype(np.uint8)
        zoom = max(1, 320 // len(rgb))  # MinAtar's are 10 pixels high
        return cv2.cvtColor(rgb.repeat(zoom, 0).repeat(zoom, 1), cv2.COLOR_RGB2BGR)

    @contextmanager
    def filming(self, path: Path) -> Iterator[None]:
        with ExitStack() as stack:
            if self.env.render_mode == "rgb_array":
                frames_a_second = self.env.metadata.get("render_fps") or 15
                self.video = stack.enter_context(video_file(path, frames_a_second, self.picture().shape))
            else:
                warn(f"{self.args.env_id} does not render, so there is no {path}")
            yield
        self.video = None

    def state_dict(self) -> dict[str, Any]:
        episode = {"seed": self.seed, "actions": self.history, "score": self.score, "obs": torch.from_numpy(self.obs)}
        return episode | {"rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rng.bit_generator.state = state["rng"]
        self.start_episode(state["seed"])
        ended = any(any(self.step(action)[1:]) for action in state["actions"])
        if ended or self.score != state["score"] or not np.array_equal(self.obs, state["obs"].numpy()):
            warn(f"{self.args.env_id} did not repeat the episode in progress, so the run resumes with a new one")
            self.start_episode(int(self.rng.integers(2**31)))
            self.on_restart(self.obs)


def make_env(args: Args, rng: np.random.Generator) -> Env:
    return Env(args, rng)


def learning_reward(reward: float) -> float:
    """Rewards are learned from as they are."""
    return reward


def open_env(args: Args, film: bool = False) -> Any:
    """make_gym_env's environment, with a time limit, and with observations that the network takes."""
    try:
        env = make_gym_env(args)
        if film and "rgb_array" in env.metadata.get("render_modes", []):
            env.close()
            env = make_gym_env(args, render_mode="rgb_array")
            env.reset(seed=0)
            env.render()  # which may need a package: say so now, and not at the end of the run
    except (gym.error.DependencyNotInstalled, ImportError) as error:
        raise BadInput(f"--env-id {args.env_id} needs a package that is missing ({summary(error)})") from error
    if not isinstance(env.action_space, gym.spaces.Discrete):
        advice = "choose another, such as CartPole-v1, or make them so with a wrapper in make_gym_env"
        kind = type(env.action_space).__name__
        raise BadInput(f"--env-id {args.env_id} has {kind} actions, and DQN needs Discrete ones; {advice}")
    if not (env.spec and env.spec.max_episode_steps):
        env = gym.wrappers.TimeLimit(env, 10_000)
    space = env.observation_space
    if isinstance(space, gym.spaces.Box) and len(space.shape) == 3 and sorted(space.shape)[1] >= 3:
        return as_image(env, space)
    if not space.is_np_flattenable:
        raise BadInput(f"--env-id {args.env_id} has observations of no fixed size; add a wrapper in make_gym_env")
    if not (isinstance(space, gym.spaces.Box) and len(space.shape) == 1):
        env = gym.wrappers.FlattenObservation(env)
    env.observation_space = gym.spaces.Box(-np.inf, np.inf, env.observation_space.shape, np.float32)
    return env


def as_image(env: gym.Env, space: gym.spaces.Box) -> gym.Env:
    """Channels last, and bytes where the values fit in them."""
    axes = (1, 2, 0) if space.shape[0] < min(space.shape[1:]) else (0, 1, 2)
    shape = [space.shape[axis] for axis in axes]
    if min(shape[:2]) < 3 or shape[0] * shape[1] > MAX_PIXELS:
        advice = "add gym.wrappers.ResizeObservation in make_gym_env, or for Atari use dqn_atari.py"
        raise BadInput(f"--env-id gives images of {shape}, and the network takes from 3 x 3 to 64 x 64; {advice}")
    image: gym.spaces.Box
    if space.dtype in (np.uint8, bool):
        image = gym.spaces.Box(0, int(space.high.max()), shape, np.uint8)
    else:
        image = gym.spaces.Box(-np.inf, np.inf, shape, np.float32)
    return gym.wrappers.TransformObservation(env, lambda obs: np.transpose(obs, axes), image)


def observation_space(args: Args) -> gym.spaces.Box:
    with open_env(args) as env:
        return env.observation_space


def is_minatar(env_id: str) -> bool:
    return "MinAtar/" in env_id


def find_game(env_id: str) -> str:
    """The id, once its environment is registered."""
    package, _, name = env_id.strip().rpartition(":")
    try:
        if package:
            sys.path.append(os.getcwd())  # where a user's own module is likely to be
            importlib.import_module(package)
        if is_minatar(name) and "MinAtar/Breakout-v0" not in gym.registry:
            importlib.import_module("minatar.gym").register_envs()
            warnings.filterwarnings(
                "ignore", ".*MinAtar.* is out of date"
            )  # its -v1 is not newer, but has fewer actions
    except ImportError as error:
        advice = f"install {package}, or put it in this folder" if package else "pip install minatar"
        raise BadInput(f"--env-id {env_id} needs a package that is missing ({summary(error)}); {advice}") from error
    if name not in gym.registry:
        nearest = ", ".join(difflib.get_close_matches(name, gym.registry, cutoff=0))
        raise BadInput(f"--env-id {env_id!r} is unknown; the nearest are {nearest}, and your own is package:Name-v0")
    return env_id.strip()


def default_preset(env_id: str) -> str:
    return "minatar" if is_minatar(env_id) else Args.preset


def describe_protocol(args: Args) -> str:
    return f"c={args.c:g}, kappa={args.kappa:g}, bootstrap={args.bootstrap}, double={args.double}"


# <<< environment


@contextmanager
def video_file(path: Path, frames_a_second: float, shape: Sequence[int]) -> Iterator[cv2.VideoWriter]:
    """A WebM file that is written frame by frame, since a long game would not fit in memory."""
    path.parent.mkdir(parents=True, exist_ok=True)
    stderr = os.dup(2)
    discard_output(2)  # OpenCV's own code prints that VP80 is unsupported, and then uses it
    try:
        video = cv2.VideoWriter(str(path.absolute()), cv2.VideoWriter.fourcc(*"VP80"), frames_a_second, shape[1::-1])
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
    if not video.isOpened():
        warn(f"cannot write {path}")
    try:
        yield video
    finally:
        video.release()


# ---- Replay ----------------------------------------------------------------------------------------------------------
# Stores the latest steps, and samples batches of them.

# >>> replay


class Replay(ReplayBuffer):
    """Stable-Baselines3's buffer, sampled from our own random stream, with n-step returns and a state_dict."""

    ARRAYS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")

    def __init__(self, args: Args, rng: np.random.Generator) -> None:
        check_memory(args)
        super().__init__(args.buffer_size, observation_space(args), gym.spaces.Discrete(1), "cpu")
        self.rng, self.n_step, self.gamma = rng, args.n_step, args.gamma
        self.obs: np.ndarray = np.empty(0)  # where the next step starts

    def start_episode(self, obs: np.ndarray) -> None:
        if self.size() and not self.dones[self.pos - 1]:  # the last episode was cut off, which keeps the bootstrap
            self.dones[self.pos - 1] = self.timeouts[self.pos - 1] = 1
        self.obs = obs

    def add(self, action: int, reward: float, next_obs: np.ndarray, terminated: bool) -> None:  # type: ignore[override]
        super().add(self.obs, next_obs, np.array(action), np.array(reward), np.array(terminated), [{}])
        self.obs = next_obs

    def window_lengths(self, index: np.ndarray) -> np.ndarray:
        """The steps in the return that starts at each place: n, or fewer where the episode is known to end."""
        steps = np.ones_like(index)
        for _ in range(self.n_step - 1):
            steps += self.dones[(index + steps - 1) % self.buffer_size, 0] == 0
        return steps

    def is_whole(self, index: np.ndarray) -> np.ndarray:
        """Whether each return is complete."""
        return (index - self.pos) % self.size() + self.window_lengths(index) <= self.size()

    def sample(self, batch_size: int) -> Batch:  # type: ignore[override]
        index = self.rng.integers(self.size(), size=batch_size)
        while self.n_step > 1 and (redraw := ~self.is_whole(index)).any():
            index[redraw] = self.rng.integers(self.size(), size=redraw.sum())
        return self.batch_at(index)

    def batch_at(self, index: np.ndarray) -> Batch:
        steps, k = self.window_lengths(index), np.arange(self.n_step)
        last = (index + steps - 1) % self.buffer_size
        rewards = self.rewards[(index[:, None] + k) % self.buffer_size, 0] * (k < steps[:, None])
        return Batch(
            obs=torch.from_numpy(self.observations[index, 0]),
            actions=torch.from_numpy(self.actions[index, 0]),
            rewards=torch.from_numpy((rewards @ self.gamma**k).astype(np.float32)),
            next_obs=torch.from_numpy(self.next_observations[last, 0]),
            terminated=torch.from_numpy(self.dones[last, 0] - self.timeouts[last, 0]),
            steps=torch.from_numpy(steps.astype(np.float32)),
        )

    def state_dict(self) -> dict[str, Any]:
        state = {name: as_tensor(zlib.compress(getattr(self, name)[: self.size()], level=1)) for name in self.ARRAYS}
        place = {"pos": self.pos, "full": self.full, "obs": torch.from_numpy(self.obs)}
        return state | place | {"rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.pos, self.full, self.obs = state["pos"], state["full"], state["obs"].numpy()
        self.rng.bit_generator.state = state["rng"]
        for name in self.ARRAYS:
            held = getattr(self, name)[: self.size()]
            held[:] = np.frombuffer(zlib.decompress(state[name].numpy().data), held.dtype).reshape(held.shape)


def bytes_per_step(args: Args) -> tuple[int, int]:
    """The memory for a step in the replay, with its compressed copy, and for a step in a batch that is learned from."""
    obs = observation_space(args).low
    return 2 * (2 * obs.nbytes + 20), 10_000 + 200 * obs.size


# <<< replay


def memory_needed(args: Args) -> int:
    stored, learned = bytes_per_step(args)
    process = 600_000_000
    return process + min(args.buffer_size, args.total_timesteps) * stored + args.batch_size * learned


def memory_limit() -> int:
    """The machine's memory, or less where a container or a job sets a limit through a cgroup (v2 or v1)."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError):
        for v1, group in re.findall(r"^\d+:(memory)?:/(.*)", Path("/proc/self/cgroup").read_text(), re.MULTILINE):
            for folder in (Path(group), *Path(group).parents):
                with suppress(OSError, ValueError):  # no file, or "max", is no limit
                    name = "memory.limit_in_bytes" if v1 else "memory.max"
                    limits.append(int(Path("/sys/fs/cgroup", v1, folder, name).read_text()))
    return min(limits)


def check_memory(args: Args) -> None:
    """Refuse at the start a run that would be killed hours in."""
    (stored, learned), limit = bytes_per_step(args), memory_limit()
    fit = f"to fit in the {limit / 1e9:.1f} GB of memory that this process may use"
    if (spare := limit - memory_needed(replace(args, buffer_size=0))) < 0:
        raise BadInput(f"--batch-size must be at most {max(0, args.batch_size + spare // learned)} {fit}")
    too_big = BadInput(f"--buffer-size must be at most {spare // stored} {fit}, not {args.buffer_size}")
    if memory_needed(args) > limit:
        raise too_big
    try:
        np.empty(args.buffer_size * stored, np.uint8)  # slots that stay empty take no memory, but must get addresses
    except (MemoryError, ValueError):
        raise too_big from None


# ---- Device ----------------------------------------------------------------------------------------------------------
# Chooses where the networks live, moves data there, and replays CUDA graphs.


def is_cuda(device: torch.device) -> bool:
    return device.type == "cuda"


def device_fault(name: str) -> str:
    """Why torch cannot compute on this device, or "". A GPU can be listed and still lack kernels or a driver."""
    try:
        (torch.ones(1, device=name) + 1).item()
    except Exception as error:
        return summary(error)[:200]
    return ""


def find_device(args: Args) -> torch.device:
    if args.device is None:
        return torch.device("cuda" if args.cuda and not device_fault("cuda") else "cpu")
    if fault := device_fault(args.device):
        raise BadInput(f"--device {args.device} cannot be used ({fault})")
    return torch.device(args.device)


def make_agent(args: Args, num_actions: int) -> Agent:
    device = find_device(args)
    if is_cuda(device) and device.index is not None:
        torch.cuda.set_device(device)  # streams and graphs belong to the current GPU
    torch.manual_seed(random_stream(args, "weights").integers(2**63))
    torch.backends.cudnn.deterministic = args.torch_deterministic
    # Freeing a block of just under 32 MiB raises glibc's mmap threshold to its maximum, so that freed memory is kept.
    # Otherwise each update faults its pages in again.
    torch.empty(31 << 20, dtype=torch.uint8)
    network = make_network(args, num_actions)
    return Agent(args, network.to(device, memory_format=torch.channels_last))  # type: ignore[call-overload]


class OnDevice:
    """Calls a function of a tensor or a Batch on the agent's device; if asked, by replaying a CUDA graph of it."""

    def __init__(self, agent: Agent, function: Callable[[Any], Any]) -> None:
        self.function, self.device, self.graphs = function, agent.device, agent.graphs
        self.stream = torch.cuda.Stream() if self.graphs else None  # its own: a shared one shares cuBLAS's workspace
        self.graph = torch.cuda.CUDAGraph() if self.graphs else None
        self.calls = 0
        self.inputs: list[Tensor] = []  # a graph always reads the same memory,
        self.output: Any = None  # and always writes the same

    def __call__(self, data: Tensor | Batch) -> Any:
        tensors = self.send(data if isinstance(data, Batch) else [data])
        data = Batch(*tensors) if isinstance(data, Batch) else tensors[0]
        self.calls += 1
        if self.graph is None:
            return self.function(data)
        if self.calls <= 3:  # capture needs a warm-up on a side stream; real calls serve, so no update is added
            torch.cuda.synchronize()
            with torch.cuda.stream(self.stream):
                output = self.function(data)
            torch.cuda.synchronize()
            return output
        if self.calls == 4:
            with torch.cuda.graph(self.graph, stream=self.stream):  # records the work without doing it
                self.output = self.function(data)
        self.graph.replay()
        return self.output

    def send(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """Copy tensors to the device. A GPU reads them from pinned memory, and the host does not wait."""
        if not is_cuda(self.device):
            return [tensor.to(self.device) for tensor in tensors]
        self.inputs = self.inputs or [torch.empty(x.shape, dtype=x.dtype, device=self.device) for x in tensors]
        # Replay.stacks makes obs and next_obs overlapping views of one pinned block of frames. Send that block once,
        # and take the same views of it on the device.
        block = tensors[0]._base
        sent = block.to(self.device, non_blocking=True) if block is not None and block.is_pinned() else None
        for on_device, tensor in zip(self.inputs, tensors, strict=True):
            if sent is not None and tensor._base is block:
                on_device.copy_(sent.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()))
            else:
                on_device.copy_(tensor.pin_memory(), non_blocking=True)
        return self.inputs


# ---- Evaluation ------------------------------------------------------------------------------------------------------
# Plays whole games with fixed weights: during a run, or from a stored model.


def evaluate(
    args: Args, greedy: Callable[[Tensor], Any], step: int, videos: list[Path], each_step: Callable[[], None]
) -> list[float]:
    """The scores of games in an environment of their own. They depend only on the weights, the seed and the step."""
    rng = random_stream(args, "evaluation", step)
    env = make_env(args, rng)

    @functools.lru_cache(256)  # a policy that is stuck sees the same few observations until the cut-off
    def action_for(key: bytes) -> int:
        return int(greedy(torch.from_numpy(env.obs)))

    def remembering_greedy(obs: Tensor) -> int:
        return action_for(obs.numpy().tobytes())

    for game in range(args.eval_episodes):
        with progress_bar(desc=f"evaluation game {game + 1}", leave=False) as bar, ExitStack() as stack:
            if videos:
                stack.enter_context(env.filming(videos[game]))
            while len(env.finished) <= game:
                each_step()
                action = epsilon_greedy(remembering_greedy, env, args.eval_epsilon, rng)
                _, terminated, truncated = env.step(action)
                if terminated or truncated:
                    env.next_episode()
                bar.update()
    return [score for score, _ in env.finished[: args.eval_episodes]]


def video_paths(args: Args, folder: Path, name: str) -> list[Path]:
    return [folder / "videos" / f"{name}-{game + 1}.webm" for game in range(args.eval_episodes) if args.capture_video]


def play(args: Args) -> list[float]:
    """Play the weights in args.eval_model, and return the scores."""
    args = checked(args)
    if (model := args.eval_model) is None or args.eval_episodes == 0:
        raise BadInput("playing needs --eval-model, and --eval-episodes of at least 1")
    if (game := model_config(model).get("env_id", args.env_id)) != args.env_id:
        raise BadInput(f"--env-id must be {game}, which {model} was trained on, or left out")
    agent = make_agent(args, make_env(args, random_stream(args, "game")).num_actions)
    try:
        saved = load(model)
        agent.q_network.load_state_dict(saved.get("q_network", saved))  # checkpoints and snapshots hold more
    except (RuntimeError, TypeError, AttributeError) as error:
        reason = error if isinstance(error, RunFailed) else f"{model} does not fit {args.env_id}'s network"
        raise BadInput(f"--eval-model needs a model, checkpoint or snapshot, and its --env-id: {reason}") from error

    announce(args, agent)
    name = f"play-step{model.stem}" if model.stem.isdigit() else "play"
    videos = video_paths(args, args.run_dir or model.parent, f"{name}-seed{args.seed}")
    # total_timesteps is the model's own step unless it was given, so this repeats the run's evaluation at that step.
    scores = evaluate(args, OnDevice(agent, agent.greedy), args.total_timesteps, videos, lambda: None)
    for game, score in enumerate(scores, 1):
        say(f"game {game}: {score:.10g}" + (f"  {videos[game - 1]}" if videos else ""))
    say(f"mean score: {np.mean(scores):.2f}")
    with Tracker(args, make_config(args) | where_it_runs(agent)) as tracker:
        tracker.log(saved.get("step", args.total_timesteps), [{SCORE: score} for score in scores], videos)
    return scores


# ---- Log -------------------------------------------------------------------------------------------------------------
# metrics.jsonl is the record of a run. The progress bar, W&B and TensorBoard mirror it.

SCORE = "eval/episodic_return"


def describe(args: Args, agent: Agent) -> str:
    protocol = f"preset {args.preset} ({describe_protocol(args)})"
    return f"{ALGORITHM} on {args.env_id}, {protocol}, seed {args.seed}, {agent.device}"


def announce(args: Args, agent: Agent) -> None:
    """Say what is starting, and whatever about it may come as a surprise."""
    say(describe(args, agent))
    if args.cuda and args.device is None and not is_cuda(agent.device):
        warn(f"using the CPU, since torch can use no GPU ({device_fault('cuda')}); --device cpu hides this warning")
    if args.eval_model:
        return
    if args.total_timesteps <= args.learning_starts:
        say(f"note: the run ends before learning starts (--learning-starts {args.learning_starts})")
    elif not math.isclose(epsilon := epsilon_at(args, args.total_timesteps), args.end_e, abs_tol=1e-9):
        say(f"note: the run ends at epsilon {epsilon:.2f}; fewer --exploration-steps would reach --end-e")


def progress_bar(**options: Any) -> tqdm:
    seconds = {} if sys.stderr.isatty() else {"mininterval": 60, "maxinterval": 60, "delay": 5}  # spare the log file
    # With no smoothing, the time left comes from the mean speed since the launch, evaluations included.
    return tqdm(unit="step", dynamic_ncols=True, smoothing=0, miniters=1, **seconds, **options)


class Means:
    """The mean of each stat of the updates, over those updates that gave it a finite value."""

    def __init__(self) -> None:
        self.pending = defaultdict[str, list[Tensor]](list)  # left on the device, since reading one makes the host wait
        self.totals = defaultdict[str, float](float)
        self.counts = defaultdict[str, int](int)

    def add(self, stats: dict[str, Tensor]) -> None:
        for name, values in stats.items():
            self.pending[name].append(values.mean(dtype=torch.float32))

    def read(self) -> dict[str, float]:
        """Fetch the pending values into the totals, and return the means so far."""
        for name, means in self.pending.items():
            for mean in torch.stack(means).tolist():
                counted = math.isfinite(mean) or name == "td_loss"  # which must show that a run has diverged
                self.totals[name] += mean if counted else 0
                self.counts[name] += counted
        self.pending.clear()
        return {name: self.totals[name] / count if count else math.nan for name, count in self.counts.items()}


class Log:
    """Appends rows to metrics.jsonl, and passes them on."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = 0  # the bytes of the file that the checkpoint accounts for
        self.means, self.steps, self.seconds = Means(), 0, 0.0  # since the last line of means
        self.clock = 0.0
        self.recent_returns: deque[float] = deque(maxlen=20)
        self.bar = tqdm(disable=True)
        self.mirrors: list[Tracker | Board] = []

    @contextmanager
    def opened(self, args: Args, config: dict[str, Any], step: int) -> Iterator[None]:
        with self.path.open("a", buffering=1) as self.file, ExitStack() as stack:
            self.file.truncate(self.size)  # the lines after the checkpoint will be written again
            self.mirrors = [stack.enter_context(Tracker(args, config))]
            if args.tensorboard:
                self.mirrors.append(stack.enter_context(Board(self.path, step)))
            self.bar = stack.enter_context(progress_bar(initial=step, total=args.total_timesteps))
            self.restart_clock()
            yield

    def restart_clock(self) -> None:
        self.clock = time.perf_counter()

    def count_step(self) -> None:
        self.bar.update()
        self.steps += 1
        self.seconds += time.perf_counter() - self.clock
        self.restart_clock()

    def show_returns(self, scores: list[float]) -> None:
        self.recent_returns.extend(scores)
        self.bar.set_postfix_str(f"return {np.mean(self.recent_returns):.1f}", refresh=False)

    def write_means(self, step: int, others: dict[str, float]) -> None:
        losses = {f"losses/{name}": mean for name, mean in self.means.read().items()}
        self.write(step, [{**others, "charts/SPS": round(self.steps / self.seconds, 1), **losses}])
        self.means, self.steps, self.seconds = Means(), 0, 0.0

    def write(self, step: int, rows: list[dict[str, Any]], videos: Sequence[Path] = ()) -> None:
        rows = json.loads(json.dumps(rows), parse_constant=lambda _: None)  # strict JSON has no NaN or infinity
        self.file.write("".join(json.dumps({"global_step": step, **row}) + "\n" for row in rows))
        for mirror in self.mirrors:
            mirror.log(step, rows, videos)

    def state_dict(self) -> dict[str, Any]:
        flush_to_disk(self.path)
        self.means.read()
        return {
            "metrics_bytes": self.path.stat().st_size,
            "totals": {name: torch.tensor(total, dtype=torch.float64) for name, total in self.means.totals.items()},
            "counts": dict(self.means.counts),
            "updates": max(self.means.counts.values(), default=0),
            "timing": (self.steps, self.seconds),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.size = state["metrics_bytes"]
        if not self.path.exists() or self.path.stat().st_size < self.size:
            raise RunFailed(f"{self.path} has lost lines since the checkpoint was written")
        for name, total in state["totals"].items():  # checkpoints of version 0.1 have no counts or timing
            self.means.totals[name] = float(total)
            self.means.counts[name] = state.get("counts", {}).get(name, state["updates"])
        self.steps, self.seconds = state.get("timing", (0, 0.0))


def read_rows(path: Path, containing: str = "") -> list[dict[str, Any]]:
    """The rows of a log whose lines contain this text. A line that a kill has torn is left out."""
    with path.open() as file:
        return [json.loads(line) for line in file if containing in line and line.endswith("}\n")]


class Tracker(AbstractContextManager):
    """Logs to W&B under --track. The run folder is the record, so a failure only warns, and ends the tracking."""

    def __init__(self, args: Args, config: dict[str, Any]) -> None:
        self.wandb: Any = None
        self.run: Any = None
        self.own_run: Any = None  # a W&B run that the caller opened is the caller's to finish
        self.failed = False
        if args.track:
            with self.guarded():
                import wandb

                group = f"{args.env_id}__{args.exp_name}"
                self.wandb, callers_run = wandb, wandb.run
                self.run = callers_run or wandb.init(
                    entity=args.wandb_entity,
                    project=args.wandb_project_name,
                    group=args.wandb_group or group,
                    name=f"{group}__{args.seed}",
                    id=config["run_id"],
                    resume="allow",
                    config=config,
                    allow_val_change=True,
                )
                self.own_run = None if callers_run else self.run
                self.run.define_metric("*", step_metric="global_step")  # W&B's own step drops what a resume repeats

    def log(self, step: int, rows: list[dict[str, Any]], videos: Sequence[Path] = ()) -> None:
        if self.run:
            with self.guarded():
                films = [{"videos": self.wandb.Video(str(path), format="webm")} for path in videos if path.exists()]
                for row in rows + films:
                    self.run.log({"global_step": step, **row})

    def __exit__(self, error: type[BaseException] | None, *_: Any) -> None:
        if self.own_run:
            with self.guarded():
                if error is Stopped:
                    self.own_run.mark_preempting()  # W&B would call it failed
                self.own_run.finish(1 if error else 0)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self.failed:
                warn(f"going on without W&B: {summary(error)}")
            self.run, self.failed = None, True


class Board(AbstractContextManager):
    """Logs to TensorBoard, which shows one value for each name and step: for several games, their mean."""

    def __init__(self, log: Path, step: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # Readers drop the older events from purge_step on, and what still holds of them is written again.
        first = step if any(log.parent.glob("events.out.tfevents.*")) else 0
        self.writer = SummaryWriter(str(log.parent), purge_step=first)
        for past_step, rows in itertools.groupby(read_rows(log), lambda row: row.pop("global_step")):
            if past_step >= first:
                self.log(past_step, list(rows))

    def log(self, step: int, rows: list[dict[str, Any]], videos: Sequence[Path] = ()) -> None:
        for name in {name for row in rows for name in row}:
            if values := [row[name] for row in rows if isinstance(row.get(name), int | float)]:
                self.writer.add_scalar(name, np.mean(values), step)
        self.writer.flush()

    def __exit__(self, *_: Any) -> None:
        self.writer.close()


# ---- Checkpoint ------------------------------------------------------------------------------------------------------
# Files that are never half written, and an agent's state as tensors and plain values, which load without pickle.


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write a file so that, whatever happens, the path holds all of the old one or all of the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except (OSError, RuntimeError) as error:
        partial.unlink(missing_ok=True)
        cause = error if isinstance(error, OSError) else error.__context__  # torch.save hides the system's error
        if isinstance(cause, OSError):
            raise OSError(cause.errno, cause.strerror, str(path)) from None
        raise
    flush_to_disk(path.parent)


def flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def save(path: Path, state: dict[str, Any]) -> None:
    with replacing(path) as file:
        torch.save(state, file)


def load(path: Path) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load checks no checksum
            if archive.testzip():
                raise zipfile.BadZipFile("wrong checksum")
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise RunFailed(f"cannot read {path} ({summary(error)[:100]})") from error


def as_tensor(data: bytes) -> Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)  # torch.save would make plain bytes half as big again


def weights_of(network: nn.Module) -> dict[str, Tensor]:
    return {name: w.cpu().contiguous() for name, w in network.state_dict().items()}


def torch_rng_states(device: torch.device) -> dict[str, Tensor]:
    states = {"cpu": torch.get_rng_state()}
    if device.type != "cpu":
        states[device.type] = torch.get_device_module(device).get_rng_state(device)
    return states


def set_torch_rng_states(device: torch.device, states: dict[str, Tensor]) -> None:
    if "cpu" in states:
        torch.set_rng_state(states["cpu"])
    if device.type != "cpu" and device.type in states:
        torch.get_device_module(device).set_rng_state(states[device.type], device)


class AgentState:
    """Saves and loads every attribute of an Agent, and torch's generators, so that new state need not be listed."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.unsaved = {"args", "device", "graphs"}  # these belong to the launch
        self.filled: dict[Tensor, Tensor] = {}  # while loading: the saved tensor that went into each of the agent's

    def state_dict(self) -> dict[str, Any]:
        held = {}
        for name, value in vars(self.agent).items():
            if name not in self.unsaved and not inspect.isroutine(value):
                try:
                    held[name] = self.packed(value)
                except TypeError as error:
                    warn(f"resuming will not restore Agent.{name}: {error}; give it state_dict and load_state_dict")
                    self.unsaved.add(name)
        # The run folder's format has the networks and Adam's moments at the top. torch.save stores a tensor only once.
        top = {name: held[name] for name in ("q_network", "target_network")} | {"adam": held["optimizer"]["moments"]}
        return top | {"agent": held, "torch_rng": torch_rng_states(self.agent.device)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        top = {name: state[name] for name in ("q_network", "target_network")}  # all that version 0.1 saved
        top["optimizer"] = {"moments": state["adam"], "groups": []}
        for name, saved in state.get("agent", top).items():
            setattr(self.agent, name, self.restored(getattr(self.agent, name, None), saved))
        self.filled.clear()
        set_torch_rng_states(self.agent.device, state.get("torch_rng", {}))

    def packed(self, value: Any) -> Any:
        if isinstance(value, torch.optim.Optimizer):
            moments = [value.state.get(w, {}) for group in value.param_groups for w in group["params"]]
            groups = [{key: x[key] for key in x.keys() - {"params", "capturable"}} for x in value.param_groups]
            return self.packed({"moments": moments, "groups": groups})
        if hasattr(value, "load_state_dict"):
            return self.packed(value.state_dict())
        if isinstance(value, np.random.Generator):
            return self.packed(value.bit_generator.state)
        if isinstance(value, np.ndarray | np.generic):
            return {"__numpy__": torch.from_numpy(np.array(value))}
        if isinstance(value, dict) and all(type(key) in (int, str) for key in value):
            return {key: self.packed(x) for key, x in value.items()}
        if type(value) in (list, deque, tuple):
            items = [self.packed(x) for x in value]
            return tuple(items) if type(value) is tuple else items
        if isinstance(value, Tensor) or value is None or type(value) in (bool, int, float, str):
            return value
        raise TypeError(f"a {type(value).__name__} cannot be saved")

    def restored(self, value: Any, saved: Any) -> Any:
        """The inverse of packed, given the attribute's present value. Optimisers, modules, generators and tensors are
        loaded in place, since other objects refer to them. Containers, arrays and numbers are made anew."""
        if isinstance(value, torch.optim.Optimizer):
            weights = [w for group in value.param_groups for w in group["params"]]
            for w, moments in zip(weights, saved["moments"], strict=True):
                # Fused Adam is silently wrong unless its moments are laid out like the weights.
                for key, x in moments.items():
                    value.state[w][key] = self.restored(torch.empty_like(w), x)
            for group, settings in zip(value.param_groups, saved["groups"], strict=False):
                group |= {key: self.restored(group.get(key), x) for key, x in settings.items()}
        elif hasattr(value, "load_state_dict"):
            value.load_state_dict(self.restored(value.state_dict(), saved))
        elif isinstance(value, np.random.Generator):
            value.bit_generator.state = self.restored(None, saved)
        elif self.fits(value, saved):
            value.detach().copy_(saved.detach())
            self.filled[value] = saved
        else:
            return self.rebuilt(value, saved)
        return value

    def fits(self, value: Any, saved: Any) -> bool:
        if not (isinstance(value, Tensor) and isinstance(saved, Tensor)):
            return False
        holds_another = self.filled.get(value, saved).data_ptr() != saved.data_ptr()  # as after a = b = torch.zeros(())
        return (value.shape, value.dtype) == (saved.shape, saved.dtype) and not holds_another

    def rebuilt(self, value: Any, saved: Any) -> Any:
        if isinstance(saved, dict) and "__numpy__" in saved:
            return saved["__numpy__"].numpy()[()]
        if isinstance(saved, dict):
            before = value if isinstance(value, dict) else {}
            after = copy.copy(before)  # a Counter or a defaultdict stays one
            after.clear()
            after.update({key: self.restored(before.get(key), x) for key, x in saved.items()})
            return after
        if isinstance(saved, list | tuple):
            present = itertools.chain(value if isinstance(value, Sequence) else [], itertools.repeat(None))
            items = map(self.restored, present, saved)
            return deque(items, value.maxlen) if isinstance(value, deque) else type(saved)(items)
        return saved.to(self.agent.device) if isinstance(saved, Tensor) else saved


# ---- Run folder ------------------------------------------------------------------------------------------------------
# config.json says which run a folder holds. Only that run may resume there, as it was or made longer.
# The run has ended if the folder has model.pt or `diverged`. Otherwise it resumes from checkpoint.pt, or from step 0.

FORMAT = 1
# The flags that may change when a run is resumed. None of them changes what is learned.
FREE_FLAGS = {"exp_name", "run_dir", "checkpoint_frequency", "keep_checkpoint", "snapshot_frequency", "save_model"}
FREE_FLAGS |= {"device", "cuda", "cuda_graphs", "torch_deterministic", "capture_video", "tensorboard"}
FREE_FLAGS |= {"track", "wandb_project_name", "wandb_entity", "wandb_group"}
LENGTH_FLAGS = ("total_timesteps", "exploration_fraction")  # these may change when a run is made longer


def flags_as_json(args: Args) -> dict[str, Any]:
    flags = {name: "inf" if value == math.inf else value for name, value in asdict(args).items()}
    return json.loads(json.dumps(flags, default=lambda x: x.item() if isinstance(x, np.generic) else str(x)))


def default_flags(preset: str) -> dict[str, Any]:
    return flags_as_json(with_preset(Args(preset=preset)))


def make_config(args: Args) -> dict[str, Any]:
    versions = {name: version(name) for name in ("torch", "numpy", *EMULATORS, "stable-baselines3")}
    versions |= {"opencv": cv2.__version__, "python": sys.version.split()[0]}
    facts = {"run_id": secrets.token_hex(6), "versions": versions, "defaults": default_flags(args.preset)}
    return {"format": FORMAT, "algorithm": ALGORITHM, **flags_as_json(args), **facts}


def where_it_runs(agent: Agent) -> dict[str, Any]:
    """Not settings, but they change the rounding."""
    return {"device": str(agent.device), "threads": torch.get_num_threads()}


def write_config(folder: Path, config: dict[str, Any]) -> None:
    with replacing(folder / "config.json") as file:
        file.write(json.dumps(config, indent=2).encode())


def read_config(folder: Path) -> dict[str, Any]:
    """The folder's config.json, or nothing if it has none."""
    path = folder / "config.json"
    if not path.exists():
        return {}
    try:
        config = json.loads(path.read_bytes())
        if config["format"] == FORMAT:
            return config
    except (ValueError, KeyError, TypeError) as error:
        raise BadInput(f"{path} is not a run's config ({summary(error)}); restore it or use another folder") from error
    raise BadInput(f"{path} has format {config['format']}, and this script reads format {FORMAT}; use a newer release")


def model_config(model: Path) -> dict[str, Any]:
    """The config of the run that these weights belong to. For snapshots/ and earlier/, it ends at their step."""
    place = re.fullmatch(r"(.*)/(?:snapshots/(\d+)\.pt|earlier/(\d+)/model\.pt)", model.absolute().as_posix())
    if (config := read_config(model.parent)) or not place:
        return config
    return read_config(Path(place[1])) | {"total_timesteps": int(place[2] or place[3])}


def stored_config(args: Args) -> dict[str, Any]:
    """The config of the run in args.run_dir, if there is one. Refuses a folder that holds anything but this run."""
    if (folder := args.run_dir) is None or args.eval_model:
        return {}
    if any(path.is_file() for path in (folder, *folder.parents)):
        raise BadInput(f"--run-dir must be a folder, and {folder} is or lies in a file")
    if not (stored := read_config(folder)):
        if any((folder / name).exists() for name in ("metrics.jsonl", "checkpoint.pt", "model.pt", "script.py")):
            raise BadInput(f"--run-dir {folder} has a run's files but no config.json; name another folder")
        return {}
    if stored.get("algorithm") != ALGORITHM:
        raise BadInput(f"--run-dir {folder} holds a run of {stored.get('algorithm')}.py, not {ALGORITHM}.py")

    old = default_flags(stored.get("preset", args.preset)) | stored  # a flag that is newer than the run has its default
    new = flags_as_json(with_preset(args))
    longer = args.total_timesteps > float(old["total_timesteps"])
    may_change = FREE_FLAGS.union(LENGTH_FLAGS) if longer else FREE_FLAGS
    if changed := [name for name in new if name not in may_change and old[name] != new[name]]:
        other = (f"{flag(name)} {old[name]} (not {new[name]})" for name in changed)
        raise BadInput(f"--run-dir {folder} holds a run with {', '.join(other)}; use its settings or another folder")
    if longer:
        check_longer(folder, replace(args, **{name: old[name] for name in LENGTH_FLAGS}), args)
    return stored


def check_longer(folder: Path, short: Args, args: Args) -> None:
    """A run is made longer only if it will end as one that was that long from the start."""
    refusal = f"the run in {folder} has --total-timesteps {short.total_timesteps}, and cannot be made longer"
    if not (folder / "checkpoint.pt").exists():
        if (folder / "model.pt").exists():
            raise BadInput(f"{refusal}: it finished without --keep-checkpoint; use another folder")
    elif schedule_change(short, args, short.total_timesteps):  # only now is it worth reading how far the run has got
        reason = schedule_change(short, args, load(folder / "checkpoint.pt")["step"])
        if reason:
            raise BadInput(f"{refusal}: {reason}")


def schedule_change(short: Args, args: Args, step: int) -> str:
    """How the steps up to this one would have differed in the longer run, or "".
    If you add a schedule that depends on total_timesteps, check it here."""
    # >>> schedules
    # <<< schedules
    steps = np.geomspace(1, max(step, 1)).round()
    if not all(math.isclose(epsilon_at(short, t), epsilon_at(args, t), abs_tol=1e-12, rel_tol=0) for t in steps):
        fraction = (short.exploration_fraction or 0) * (short.total_timesteps / args.total_timesteps)
        return f"epsilon would have fallen at another pace; --exploration-fraction {fraction:.15g} keeps it"
    return ""


def final_rows(folder: Path, config: dict[str, Any]) -> list[dict[str, Any]]:
    """The rows that the run of this config logs last: its final scores, or with no evaluation its last means."""
    log, name = folder / "metrics.jsonl", SCORE if config["eval_episodes"] else "charts/SPS"
    rows = read_rows(log, f'"{name}"') if log.exists() else []
    return [row for row in rows if row["global_step"] == config["total_timesteps"]]


def make_longer(folder: Path, stored: dict[str, Any], config: dict[str, Any]) -> None:
    """Move a finished run's results to earlier/, then change its length. After a kill, the same command redoes it."""
    if (folder / "model.pt").exists():
        earlier = folder / "earlier" / str(stored["total_timesteps"])
        with replacing(earlier / "scores.jsonl") as file:
            file.writelines(json.dumps(row).encode() + b"\n" for row in final_rows(folder, stored) if SCORE in row)
        for path in [*folder.glob("videos/final-*.webm"), folder / "model.pt"]:
            path.replace(earlier / path.name)
        flush_to_disk(earlier)
    write_config(folder, stored | {name: config[name] for name in LENGTH_FLAGS})


# ---- Run -------------------------------------------------------------------------------------------------------------
# The calls that train() makes. They decide when the sections above do their jobs.

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU)


class Run:
    """One launch of a run, from its folder as it was found to a checkpoint or to model.pt."""

    def __init__(self, args: Args) -> None:
        if args.eval_model:
            raise BadInput("--eval-model does not train: call play(args)")
        self.args, self.config = args, make_config(args)
        name = f"{re.sub('[/:]', '-', args.env_id)}__{args.exp_name}__{args.seed}__{self.config['run_id']}"
        self.folder = args.run_dir or Path("runs") / name
        self.config["run_dir"] = str(self.folder)
        self.metrics, self.checkpoint = self.folder / "metrics.jsonl", self.folder / "checkpoint.pt"
        self.logger = Log(self.metrics)
        self.step = self.signum = 0
        self.target_update_norm: Tensor | None = None
        self.parts: dict[str, Any] = {}  # a checkpoint holds the state_dict of each, under its name
        # These come with resumed().
        self.agent: Agent
        self.agent_state: AgentState
        self.greedy: OnDevice
        self.env: Env
        self.replay: Replay
        self.rng: np.random.Generator

    def has_finished(self) -> bool:
        """Whether the folder's run is complete, in which case this prints its score. Raises if it cannot resume."""
        if not (stored := stored_config(self.args)):
            return False
        self.config["run_id"] = stored.get("run_id", self.config["run_id"])
        if (self.folder / "diverged").exists():
            step = (self.folder / "diverged").read_text().strip()
            raise RunFailed(f"the run in {self.folder} diverged at step {step}")
        if not (self.folder / "model.pt").exists():
            if not self.checkpoint.exists() and final_rows(self.folder, stored):
                advice = "restore it, use another folder, or delete metrics.jsonl to start over"
                raise BadInput(f"the run in {self.folder} reached its end, but has no model.pt; {advice}")
            return False
        if finished := stored["total_timesteps"] == self.args.total_timesteps:
            self.conclude()
        return finished

    @contextmanager
    def resumed(
        self, agent: Agent, greedy: OnDevice, env: Env, replay: Replay, rng: np.random.Generator
    ) -> Iterator[None]:
        """Lock the folder, bring these objects to where its run stopped, open the log, and catch signals."""
        self.agent, self.greedy, self.env, self.replay, self.rng = agent, greedy, env, replay, rng
        self.agent_state = AgentState(agent)
        self.parts |= {"replay": replay, "env": env}
        self.config |= where_it_runs(agent)
        with safe_output(), ExitStack() as stack:
            self.folder.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(filelock.FileLock(self.folder / ".lock", timeout=1))
            except filelock.Timeout:
                raise BadInput(f"--run-dir {self.folder} is in use by another process; stop that one first") from None
            if self.has_finished():
                raise BadInput(f"--run-dir {self.folder} was in use by another process, which has finished the run")
            announce(self.args, agent)
            say(f"run folder: {self.folder}")
            self.agent_state.state_dict()  # warns now, and not hours in, of what cannot be saved
            self.resume()
            stack.enter_context(self.logger.opened(self.args, self.config, self.step))
            if threading.current_thread() is threading.main_thread():  # wandb.agent, for one, trains in a thread
                for signum in STOP_SIGNALS:  # only noted here, and acted on between steps
                    if signal.getsignal(signum) != signal.SIG_IGN:  # as under nohup
                        previous = signal.signal(signum, lambda signum, _: setattr(self, "signum", signum))
                        stack.callback(signal.signal, signum, previous)
            yield

    def resume(self) -> None:
        if self.checkpoint.exists():
            try:
                self.load_checkpoint()
            except (torch.OutOfMemoryError, torch.AcceleratorError):
                raise  # the checkpoint is not to blame
            except (RuntimeError, KeyError, ValueError, TypeError) as error:
                reason = error if isinstance(error, RunFailed) else f"{self.checkpoint} does not fit ({summary(error)})"
                raise RunFailed(f"{reason}; restore it, or delete the checkpoint to start over") from error
            say(f"resuming from step {self.step}")
        elif self.metrics.exists():
            say("starting again from step 0: the run had not reached a checkpoint")

        if not (stored := read_config(self.folder)):
            write_config(self.folder, self.config)
        elif stored["total_timesteps"] != self.config["total_timesteps"]:
            make_longer(self.folder, stored, self.config)
        before, now = ([x.get(name) for name in ("device", "threads")] for x in (stored, self.config))
        if "threads" in stored and before != now:
            warn("the run started on {} with {} threads; on {} with {} it will round differently".format(*before, *now))
        if SCRIPT.is_file():
            code, copied = SCRIPT.read_bytes(), self.folder / "script.py"
            if not copied.exists():
                with replacing(copied) as file:
                    file.write(code)
            elif copied.read_bytes() != code:
                warn(f"this code differs from {copied}, which started the run")

    def save_checkpoint(self) -> None:
        self.check_finite()
        state = {name: part.state_dict() for name, part in self.parts.items()}
        state |= self.agent_state.state_dict() | self.logger.state_dict()
        state |= {"step": self.step, "rng": self.rng.bit_generator.state, "target_update_norm": self.target_update_norm}
        save(self.checkpoint, state)

    def load_checkpoint(self) -> int:
        """Returns the length that metrics.jsonl had."""
        state = load(self.checkpoint)
        self.logger.load_state_dict(state)
        self.agent_state.load_state_dict(state)
        for name, part in self.parts.items():
            part.load_state_dict(state[name])
        self.step, self.target_update_norm = state["step"], state["target_update_norm"]
        self.rng.bit_generator.state = state["rng"]
        return self.logger.size

    def remaining_steps(self) -> Iterator[int]:
        self.evaluate_if_due()  # a step's checkpoint comes before its evaluation, so that one is still to be played
        while self.step < self.args.total_timesteps:
            self.step += 1
            yield self.step

    def record_update(self, stats: dict[str, Tensor]) -> None:
        self.logger.means.add(stats)

    def log(self) -> None:
        self.logger.count_step()
        if games := self.env.finished:
            self.write([{"charts/episodic_return": score, "charts/episodic_length": steps} for score, steps in games])
            self.logger.show_returns([score for score, _ in games])
            games.clear()
        if self.step % 1000 == 0:
            self.log_means()

    def log_means(self) -> None:
        if self.logger.steps:
            self.check_finite()
            row = {"charts/epsilon": epsilon_at(self.args, self.step)}
            if self.target_update_norm is not None:
                row["charts/target_update_norm"] = float(self.target_update_norm)
            self.logger.write_means(self.step, row)

    def write(self, rows: list[dict[str, Any]], videos: Sequence[Path] = ()) -> None:
        self.logger.write(self.step, rows, videos)

    def check_finite(self) -> None:
        """End a run whose loss or weights are no longer finite. No other stat decides that."""
        weights = torch.stack([w.detach().sum() for w in self.agent.weights]).sum()
        if not math.isfinite(float(weights) + self.logger.means.read().get("td_loss", 0)):
            flush_to_disk(self.metrics)
            with replacing(self.folder / "diverged") as file:
                file.write(f"{self.step}\n".encode())
            self.checkpoint.unlink(missing_ok=True)
            raise RunFailed(f"the run in {self.folder} diverged: its loss was NaN or infinite by step {self.step}")

    def is_due(self, frequency: int) -> bool:
        return bool(frequency) and self.step % frequency == 0

    def checkpoint_if_due(self) -> None:
        args, agent = self.args, self.agent
        if self.is_due(args.snapshot_frequency):
            networks = {"q_network": weights_of(agent.q_network), "target_network": weights_of(agent.target_network)}
            save(self.folder / "snapshots" / f"{self.step}.pt", networks | {"step": self.step})
        self.stop_if_signalled()
        if self.is_due(args.checkpoint_frequency) or (args.keep_checkpoint and self.step == args.total_timesteps):
            self.save_checkpoint()

    def stop_if_signalled(self) -> None:
        if self.signum:
            self.save_checkpoint()
            raise Stopped(self.signum, self.folder)

    def evaluate_if_due(self) -> None:
        args, last = self.args, self.step == self.args.total_timesteps
        due = self.step > args.learning_starts and self.is_due(args.eval_frequency)
        if not args.eval_episodes or not (due or last):
            return
        self.check_finite()
        rng_states = torch_rng_states(self.agent.device)  # evaluating must leave training's random streams as they were

        def each_step() -> None:
            if self.signum:
                set_torch_rng_states(self.agent.device, rng_states)
                self.stop_if_signalled()

        videos = video_paths(args, self.folder, "final") if last else []
        scores = evaluate(args, self.greedy, self.step, videos, each_step)
        set_torch_rng_states(self.agent.device, rng_states)
        if last:  # the means of the steps left over come after the checkpoint, so that a longer run drops them
            self.log_means()
        self.write([{SCORE: score} for score in scores], videos)
        say(f"step {self.step}: evaluation scored {np.mean(scores):.2f}")
        self.logger.restart_clock()  # charts/SPS leaves evaluation out

    def finish(self) -> None:
        self.log_means()
        flush_to_disk(self.metrics)
        save(self.folder / "model.pt", weights_of(self.agent.q_network))
        (self.folder / "checkpoint.pt.partial").unlink(missing_ok=True)
        if not self.args.keep_checkpoint:
            self.checkpoint.unlink(missing_ok=True)
        self.logger.bar.close()
        self.conclude()

    def conclude(self) -> None:
        scores = [row[SCORE] for row in final_rows(self.folder, self.config) if SCORE in row]
        say(f"finished: {self.folder}" + (f", final score {np.mean(scores):.2f}" if scores else ""))


# ---- Command line ----------------------------------------------------------------------------------------------------
# From what the user typed to checked Args, and from an error to one line.


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def typed(name: str, value: Any) -> Any:
    """A flag's value, with a whole number or a truth value in any spelling (1e7, TRUE) made one."""
    kind = Args.__dataclass_fields__[name].type
    if value is None or (value == "None" and type(None) in get_args(kind)):
        return None
    if kind in (bool, bool | None) and isinstance(value, str):
        if value.lower() not in ("true", "false"):
            raise BadInput(f"{flag(name)} must be true or false, not {value!r}")
        return value.lower() == "true"
    if kind in (int, int | None) and not isinstance(value, int) and value != math.inf:
        with suppress(ValueError, TypeError, ArithmeticError):
            if float(value).is_integer():
                return int(Decimal(str(value)))  # a float would round a long seed
        raise BadInput(f"{flag(name)} must be a whole number, not {value!r}")
    return value


def defaults_for(flags: dict[str, Any]) -> dict[str, Any]:
    """The preset's values, and under --eval-model those that repeat the model's evaluation."""
    if unknown := flags.keys() - {field.name for field in fields(Args)}:
        raise TypeError(f"Args has no {', '.join(sorted(unknown))}")
    stored = model_config(Path(flags["eval_model"])) if flags.get("eval_model") else {}
    preset = flags.get("preset", stored.get("preset"))
    if preset is None:
        preset = default_preset(flags.get("env_id", Args.env_id))
    if preset not in get_args(Preset):
        raise BadInput(f"--preset must be {' or '.join(get_args(Preset))}, not {preset!r}")
    names = ["env_id", "seed", "total_timesteps", *(name for name in PROTOCOL if name not in PRESETS)]
    if preset == stored.get("preset"):
        names += [*PROTOCOL, "max_episode_steps", "eval_epsilon"]
        names += ["eval_episodes"] if stored.get("eval_episodes") else []
    defaults = {name: values[preset] for name, values in PRESETS.items() if not hasattr(Args, name)}
    return defaults | {"preset": preset} | {name: stored[name] for name in names if name in stored}


def with_preset(args: Args) -> Args:
    """A copy of args in which the flags whose default is None, if left so, have the preset's values."""
    left = {name: values[args.preset] for name, values in PRESETS.items() if getattr(args, name) is None}
    if args.exploration_steps is not None or args.exploration_fraction is not None:  # either is the whole schedule
        left = {name: value for name, value in left.items() if not name.startswith("exploration_")}
    return replace(args, **{name: value for name, value in left.items() if hasattr(Args, name)})


def checked(args: Args) -> Args:
    """A copy of args with every value settled. Raises BadInput for what no machine could run."""
    args = with_preset(args)

    def need(names: str, holds: Callable[[Any], bool], wanted: str) -> None:
        for name in names.split():
            if (value := getattr(args, name, None)) is not None and not holds(value):  # no range holds NaN
                raise BadInput(f"{flag(name)} must be {wanted}, not {value!r}")

    need("gamma start_e end_e eval_epsilon sticky_actions exploration_fraction", lambda x: 0 <= x <= 1, "from 0 to 1")
    need("tau", lambda x: 0 < x <= 1, "above 0 and at most 1")
    need("learning_rate adam_eps", lambda x: 0 < x < math.inf, "above 0 and finite")
    need("total_timesteps batch_size max_episode_steps n_step", lambda x: x >= 1, "at least 1")
    need("train_frequency target_network_frequency", lambda x: x >= 1, "at least 1")
    need("seed learning_starts exploration_steps", lambda x: x >= 0, "at least 0")
    need("eval_frequency eval_episodes checkpoint_frequency snapshot_frequency", lambda x: x >= 0, "at least 0")
    need("noop_max", lambda x: 0 <= x <= 1000, "from 0 to 1000")
    need("num_envs", lambda x: x == 1, "1")
    need("loss", lambda x: x in ("mse", "huber"), "mse or huber")
    need("exp_name", lambda x: 0 < len(x.encode()) <= 150 and "/" not in x, "a short name without a slash")
    first_update = (args.learning_starts // args.train_frequency + 1) * args.train_frequency
    if (args.max_episode_steps or math.inf) > first_update:  # or no return might be complete by then
        need("n_step", lambda x: x <= first_update, f"at most {first_update}, the steps before the first update")
    need("buffer_size", lambda x: x >= args.n_step + 5, f"at least {args.n_step + 5}, to hold one whole return")
    # >>> checks
    need("c", lambda x: x >= args.learning_rate, f"at least --learning-rate ({args.learning_rate:g}), so that α/c ≤ 1")
    need("kappa", lambda x: 0 <= x < math.inf, "at least 0 and finite")
    need("bootstrap", lambda x: x in ("online", "target"), "online or target")
    # <<< checks
    if args.exploration_steps is not None and args.exploration_fraction is not None:
        raise BadInput("--exploration-steps and --exploration-fraction both set the ε schedule; give only one")
    if args.tensorboard and not importlib.util.find_spec("tensorboard"):
        raise BadInput("--tensorboard needs its package: pip install tensorboard")
    run_dir, eval_model = (Path(path) if path else None for path in (args.run_dir, args.eval_model))
    args = replace(args, env_id=find_game(args.env_id), run_dir=run_dir, eval_model=eval_model)
    stored_config(args)
    return args


def parse_args(argv: list[str]) -> Args:
    """argparse first takes the flags that choose the others' defaults, and those whose spellings tyro would refuse
    (--total-timesteps 1e7, --track=True). With those as its defaults, tyro parses the rest and writes the help."""
    early = argparse.ArgumentParser(usage="see --help", add_help=False, allow_abbrev=False)
    for field in fields(Args):
        if field.type in (bool, bool | None):
            early.add_argument(flag(field.name), nargs="?", const=True)
            early.add_argument(flag(f"no_{field.name}"), dest=field.name, action="store_const", const=False)
        elif field.type in (int, int | None) or field.name in ("preset", "env_id", "eval_model"):
            early.add_argument(flag(field.name))
    found, rest = early.parse_known_args([re.sub(r"^--(\w[\w-]*)", lambda x: flag(x[1]), word) for word in argv])
    flags = {name: value for name, value in vars(found).items() if value is not None}
    if (model := typed("eval_model", flags.pop("eval_model", None))) is not None:
        flags["eval_model"] = Path(model)
    return tyro.cli(Args, args=rest, default=Args(**flags), description=__doc__)


@safe_output()
def main(argv: list[str] | None = None) -> None:
    torch.set_flush_denormal(True)  # Adam's moments for dead units decay to denormals, which are slow on a CPU
    try:
        args = parse_args(sys.argv[1:] if argv is None else argv)
        (play if args.eval_model else train)(args)
    except (BadInput, RunFailed, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 1)
    except Stopped as stop:
        signum, folder = stop.args
        command = list(sys.orig_argv) if argv is None else [sys.executable, str(SCRIPT), *argv]
        command += [] if args.run_dir else ["--run-dir", str(folder)]
        print(f"stopped, with a checkpoint. To resume:\n{shlex.join(command)}", file=sys.stderr)
        sys.exit(128 + signum)
    except KeyboardInterrupt:  # before the first step, or while playing: there is nothing to save
        sys.exit(130)


if __name__ == "__main__" and "__file__" in globals():  # a notebook's cell only defines train and play
    main()
