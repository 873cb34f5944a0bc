# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "ale-py>=0.12,<0.13", "filelock>=3.16", "gymnasium[atari]>=1.2,<2", "numpy>=2,<3", "opencv-python-headless>=4.10",
#     "stable-baselines3>=2.7,<3", "torch>=2.11,<3", "tqdm>=4.66", "tyro>=1.0,<2", "wandb>=0.22",
# ]
# ///
"""DDQNPro on Atari: Double DQN, y = r + γ Q(s', argmax_a' Q(s', a'; w); θ), with w kept near θ.
Each update takes the gradient at w, pulls w ← (1 - α/c) w + (α/c) θ, and then applies Adam's step.

Asadi et al., "Faster Deep Reinforcement Learning with Slower Online Network" (NeurIPS 2022).

    python ddqn_pro_atari.py --env-id Breakout
"""

import argparse
import copy
import difflib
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
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import asdict, dataclass, fields, replace
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import ale_py
import cv2
import filelock
import gymnasium as gym
import numpy as np
import torch
import torch.nn.functional as F
import tyro
from stable_baselines3.common.buffers import BaseBuffer
from torch import Tensor, nn
from tqdm import tqdm

# Our agents are copies of one file, and differ only between the marks ">>> algorithm" and "<<<".
ALGORITHM = Path(__file__).stem

# The two protocols. Scores under one are not comparable with scores under the other.
PRESETS: dict[str, dict[str, Any]] = {
    "total_timesteps":          {"pro": 30_000_000, "cleanrl": 10_000_000},
    "sticky_actions":           {"pro": 0.25,       "cleanrl": 0.0},
    "buffer_size":              {"pro": 200_000,    "cleanrl": 1_000_000},
    "batch_size":               {"pro": 64,         "cleanrl": 32},
    "learning_starts":          {"pro": 20_000,     "cleanrl": 80_000},
    "target_network_frequency": {"pro": 8_000,      "cleanrl": 1_000},
    "eval_frequency":           {"pro": 10_000,     "cleanrl": 0},
    "eval_episodes":            {"pro": 2,          "cleanrl": 10},
    "eval_epsilon":             {"pro": 0.001,      "cleanrl": 0.05},
}  # fmt: skip


@dataclass(init=False, kw_only=True)
class Args:
    # >>> algorithm: flags
    preset: Literal["pro", "cleanrl"] = "pro"
    """the protocol, a whole set of defaults; cleanrl adds no-op and FIRE starts, and an episode for each life"""
    c: float = 0.2
    """each update moves the online weights α/c of the way to the target's; inf never does"""
    # <<<
    env_id: str = "Breakout"
    """the game: Breakout, space_invaders, ALE/Pong-v5, ... (a suffix changes nothing)"""
    seed: int = 1
    """the seed of every random stream"""
    total_timesteps: int
    """agent steps to train for, of 4 emulator frames each"""
    learning_rate: float = 1e-4
    """Adam's learning rate (α)"""
    adam_eps: float = 1e-8
    """Adam's epsilon"""
    loss: Literal["mse", "huber"] = "mse"
    """the loss on the TD error: half its square, or Huber's with δ = 1"""
    gamma: float = 0.99
    """the discount factor (γ)"""
    target_network_frequency: int
    """steps between syncs of the target network (T)"""
    tau: float = 1.0
    """the fraction of the way to the online weights that a sync moves the target's"""
    buffer_size: int
    """frames in the replay, of about 7 kB each"""
    batch_size: int
    """transitions in an update"""
    learning_starts: int
    """steps before learning starts"""
    train_frequency: int = 4
    """steps between updates"""
    start_e: float = 1.0
    """the first ε"""
    end_e: float = 0.01
    """the last ε"""
    exploration_steps: int | None = None
    """ε falls over this many steps from when learning starts (pro: 250000) ..."""
    exploration_fraction: float | None = None
    """... or over this fraction of the run, from its first step (cleanrl: 0.1)"""
    sticky_actions: float
    """the chance that an emulator frame repeats the previous action"""
    max_episode_steps: int = 27_000
    """steps after which a game is cut off"""
    eval_frequency: int
    """steps between evaluations; 0 evaluates only at the end"""
    eval_episodes: int
    """games in an evaluation; 0 never evaluates"""
    eval_epsilon: float
    """ε in evaluation"""
    eval_model: Path | None = None
    """play the weights in this model.pt or checkpoint.pt and report the scores, without training"""
    exp_name: str = ALGORITHM
    """the name of this experiment"""
    run_dir: Path | None = None
    """the run's folder (default: a new one in runs/); a run already there is continued"""
    checkpoint_frequency: int = 250_000
    """steps between checkpoints; 0 writes one only on SIGINT or SIGTERM"""
    capture_video: bool = False
    """film the final evaluation"""
    track: bool = False
    """log to Weights & Biases"""
    wandb_project_name: str = "dqnpro-fr"
    """the W&B project"""
    wandb_entity: str | None = None
    """the W&B team"""
    wandb_group: str | None = None
    """the W&B group (default: the game and the experiment's name)"""
    cuda: bool = True
    """use a GPU if there is one"""
    cuda_graphs: bool = False
    """replay the update and the greedy action as CUDA graphs (not yet verified on a GPU)"""
    torch_deterministic: bool = True
    """use only cuDNN's deterministic kernels"""
    save_model: bool = True
    """accepted as in CleanRL; the model is always saved"""
    num_envs: int = 1
    """accepted as in CleanRL; must be 1"""

    def __init__(self, **flags: Any) -> None:
        vars(self).update(defaults_for(flags), **flags)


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
        """[batch, 84, 84, 4] bytes -> [batch, action] values. Channels stay last in memory, which is faster."""
        return self.network(obs.permute(0, 3, 1, 2).to(torch.float32, copy=True).div_(255))  # in place: one copy


class Batch(NamedTuple):
    obs: Tensor  # [batch, 84, 84, 4] bytes, oldest frame first
    actions: Tensor  # [batch, 1]
    rewards: Tensor  # [batch]
    next_obs: Tensor  # like obs
    terminated: Tensor  # [batch]: 1 if the episode ended, 0 if it went on or was only cut off
    # >>> algorithm: batch
    # <<<


class Agent:
    """The learning rule. Nothing here reads a value back to the host, so CUDA can replay it as a graph."""

    def __init__(self, args: Args, q_network: nn.Module) -> None:
        self.args, self.q_network = args, q_network
        self.target_network = copy.deepcopy(q_network).requires_grad_(False)
        self.weights: list[Tensor] = list(q_network.parameters())
        self.target_weights: list[Tensor] = list(self.target_network.parameters())
        self.device = self.weights[0].device
        self.graphs = args.cuda_graphs and self.device.type == "cuda"
        self.optimizer = torch.optim.Adam(  # capturable: a CUDA graph may record its step
            self.weights, args.learning_rate, eps=args.adam_eps, fused=True, capturable=self.graphs
        )

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss, and the [batch] values whose means are logged under losses/."""
        with torch.no_grad():
            # >>> algorithm: bootstrap
            next_actions = self.q_network(batch.next_obs).argmax(1, keepdim=True)
            next_q = self.target_network(batch.next_obs).gather(1, next_actions).squeeze(1)
            # <<<
            y = batch.rewards + self.args.gamma * (1 - batch.terminated) * next_q
        q = self.q_network(batch.obs).gather(1, batch.actions).squeeze(1)
        losses = F.huber_loss(q, y, reduction="none") if self.args.loss == "huber" else (y - q) ** 2 / 2
        stats = {"td_loss": (y - q) ** 2, "q_values": q}
        # >>> algorithm: loss
        # <<<
        return losses.mean(), stats

    def update(self, batch: Batch) -> dict[str, Tensor]:
        loss, stats = self.loss(batch)
        self.optimizer.zero_grad()
        loss.backward()
        # >>> algorithm: step
        with torch.no_grad():  # w ← (1 - α/c) w + (α/c) θ, outside Adam as AdamW's decay is
            torch._foreach_lerp_(self.weights, self.target_weights, self.args.learning_rate / self.args.c)
        # <<<
        self.optimizer.step()
        return {name: values.detach() for name, values in stats.items()}

    @torch.no_grad()
    def sync(self) -> Tensor:
        """θ ← τ w + (1 - τ) θ, a copy at τ = 1. Returns how far θ moved. A _foreach call covers a whole list."""
        distance = nn.utils.get_total_norm(torch._foreach_sub(self.weights, self.target_weights))
        torch._foreach_lerp_(self.target_weights, self.weights, self.args.tau)
        return self.args.tau * distance

    @torch.no_grad()
    def greedy(self, obs: Tensor) -> Tensor:
        return self.q_network(obs[None]).argmax()


def epsilon_at(args: Args, global_step: int) -> float:
    if args.exploration_steps is not None:
        elapsed, duration = global_step - args.learning_starts, float(args.exploration_steps)
    else:
        elapsed, duration = global_step, (args.exploration_fraction or 0) * args.total_timesteps
    if elapsed > duration:
        return args.end_e
    return args.start_e + (args.end_e - args.start_e) * elapsed / duration if elapsed > 0 else args.start_e


def epsilon_greedy(greedy: Callable[[Tensor], Tensor], env: "Atari", epsilon: float, rng: np.random.Generator) -> int:
    if rng.random() < epsilon:
        return int(rng.integers(env.num_actions))
    return int(greedy(torch.from_numpy(env.obs)))


def train(args: Args) -> Path:
    """Train, or go on with the run in args.run_dir. Returns the run's folder."""
    args = checked(args)
    run = Run(args)
    if run.has_finished():
        return run.folder

    env = Atari(args, random_stream(args, "game"))
    rng = random_stream(args, "exploration")
    # >>> algorithm: memory
    replay = Replay(args, random_stream(args, "replay"))
    # <<<
    agent = make_agent(args, env.num_actions)
    greedy, update = OnDevice(agent, agent.greedy), OnDevice(agent, agent.update)  # these move their input to the GPU
    replay.start_episode(env.obs)

    with run.resumed(agent, greedy, env, replay, rng):
        for global_step in run.remaining_steps():
            action = epsilon_greedy(greedy, env, epsilon_at(args, global_step), rng)
            reward, terminated, truncated = env.step(action)
            replay.add(action, np.sign(reward), env.obs, terminated)  # rewards are clipped for learning only
            if terminated or truncated:
                env.next_episode()
                replay.start_episode(env.obs)

            if global_step > args.learning_starts:
                if global_step % args.train_frequency == 0:
                    # >>> algorithm: learn
                    stats = update(replay.sample(args.batch_size))
                    # <<<
                    run.record_update(stats)
                if global_step % args.target_network_frequency == 0:
                    distance = agent.sync()
                    run.target_update_norm = distance

            run.log()
            run.checkpoint_if_due()  # first, so that a stop during the evaluation loses no training
            run.evaluate_if_due()
        run.finish()
    return run.folder


# ======================================================================================================================
# The algorithm ends here. Below: the emulator, the replay, the device, evaluation, the run folder and the command line.
# ======================================================================================================================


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


def random_stream(args: Args, purpose: str, step: int = 0) -> np.random.Generator:
    """Independent for every seed, purpose and step."""
    return np.random.default_rng(np.random.SeedSequence(args.seed, spawn_key=(zlib.crc32(purpose.encode()), step)))


def as_tensor(data: bytes) -> Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)  # torch.save would make plain bytes half as big again


class Atari:
    """One emulator under the preset's protocol. It drives ALE itself, to read only two of a step's four screens."""

    def __init__(self, args: Args, rng: np.random.Generator) -> None:
        self.args, self.rng = args, rng
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self.ale = ale_py.ALEInterface()
        self.ale.setInt("random_seed", int(rng.integers(2**31)))
        self.ale.setFloat("repeat_action_probability", args.sticky_actions)
        self.ale.loadROM(str(ale_py.roms.get_rom_path(gym.spec(f"ALE/{args.env_id}-v5").kwargs["game"])))
        self.action_set = self.ale.getMinimalActionSet()
        self.num_actions = len(self.action_set)
        self.finished: list[tuple[float, int]] = []  # the score and length of each game, until the caller takes it
        self.video: cv2.VideoWriter | None = None
        self.new_game()

    def step(self, action: int) -> tuple[float, bool, bool]:
        """Advance self.obs. Returns the reward, whether the episode terminated, and whether it was cut off."""
        lives, score = self.ale.lives(), self.score
        self.history.append(action)
        self.frames.append(shrink(self.hold(self.action_set[action])))
        self.obs = cv2.merge(list(self.frames))
        lost_life = self.args.preset == "cleanrl" and 0 < self.ale.lives() < lives
        return self.score - score, self.ale.game_over() or lost_life, len(self.history) >= self.args.max_episode_steps

    def next_episode(self) -> None:
        """Start the next life, or the next game if this one is over."""
        if not self.ale.game_over() and len(self.history) < self.args.max_episode_steps:
            self.start_episode(self.hold(ale_py.Action.NOOP))
        while self.ale.game_over() or len(self.history) >= self.args.max_episode_steps:  # starting can end a game too
            self.finished.append((self.score, len(self.history)))
            self.new_game()

    def new_game(self) -> None:
        # ALE restores exactly only just before a reset, so a checkpoint holds this moment and the actions since.
        self.origin = self.ale.cloneState(include_rng=True), self.rng.bit_generator.state
        self.history: list[int] = []
        self.score = 0.0
        self.ale.reset_game()
        if self.args.preset == "cleanrl":
            for _ in range(self.rng.integers(1, 31)):
                self.emulate(ale_py.Action.NOOP)
        self.start_episode(self.ale.getScreenGrayscale())

    def start_episode(self, screen: np.ndarray) -> None:
        if self.args.preset == "cleanrl" and ale_py.Action.FIRE in self.action_set:
            self.hold(ale_py.Action.FIRE)
            screen = self.hold(self.action_set[2])  # some games wait for a move as well
        self.frames = deque([shrink(screen)] * 4, maxlen=4)
        self.obs = cv2.merge(list(self.frames))

    def hold(self, action: ale_py.Action) -> np.ndarray:
        """Hold an action for 4 frames. Returns the maximum of the last two screens, since sprites flicker."""
        for _ in range(3):
            self.emulate(action)
        screen = self.ale.getScreenGrayscale()
        self.emulate(action)
        return np.maximum(screen, self.ale.getScreenGrayscale())

    def emulate(self, action: ale_py.Action) -> None:
        if not self.ale.game_over():
            self.score += self.ale.act(action)
        if self.video is not None:
            self.video.write(cv2.cvtColor(self.ale.getScreenRGB(), cv2.COLOR_RGB2BGR))

    def state_dict(self) -> dict[str, Any]:
        return {"ale": as_tensor(self.origin[0].serialize()), "rng": self.origin[1], "actions": self.history}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.ale.restoreState(ale_py.ALEState(state["ale"].numpy().tobytes()))
        self.rng.bit_generator.state = state["rng"]
        self.new_game()
        for action in state["actions"]:
            if any(self.step(action)[1:]):
                self.next_episode()


def shrink(screen: np.ndarray) -> np.ndarray:
    return cv2.resize(screen, (84, 84), interpolation=cv2.INTER_AREA)


class Replay(BaseBuffer):
    """A ring of slots that holds each frame once, with the step that led to it, and stacks frames on sampling."""

    # `age` counts the steps since the episode's first frame, up to 4. A slot of age 0 is a first frame and no step.
    SLOT = np.dtype(
        [("frame", "u1", (84, 84)), ("reward", "<f4"), ("action", "u1"), ("terminated", "?"), ("age", "u1")]
    )
    BLOCK = 1000  # slots are compressed a block at a time as they fill, so that a checkpoint has only to write them

    def __init__(self, args: Args, rng: np.random.Generator) -> None:
        super().__init__(args.buffer_size, gym.spaces.Box(0, 255, (84, 84), np.uint8), gym.spaces.Discrete(18), "cpu")
        self.rng = rng
        self.slots = np.zeros(args.buffer_size, self.SLOT)
        self.blocks: dict[int, Tensor] = {}  # by first slot

    def start_episode(self, obs: np.ndarray) -> None:
        self.store(obs[..., -1], 0, 0, False, 0)

    def add(self, action: int, reward: float, next_obs: np.ndarray, terminated: bool) -> None:
        self.store(next_obs[..., -1], reward, action, terminated, min(self.slots["age"][self.pos - 1] + 1, 4))

    def store(self, *slot: Any) -> None:
        self.slots[self.pos] = slot
        if (self.pos + 1) % self.BLOCK == 0 or self.pos + 1 == self.buffer_size:
            self.compress_block()
        self.pos = (self.pos + 1) % self.buffer_size
        self.full = self.full or self.pos == 0

    def is_whole(self, index: np.ndarray) -> np.ndarray:
        """Whether each slot holds a step, none of whose earlier frames has been overwritten."""
        age, older_slots = self.slots["age"][index], (index - self.pos) % self.size()
        return (age > 0) & (age <= older_slots)

    def sample(self, batch_size: int) -> Batch:  # type: ignore[override]
        index = self.rng.integers(self.size(), size=batch_size)
        while (redraw := ~self.is_whole(index)).any():
            index[redraw] = self.rng.integers(self.size(), size=redraw.sum())
        return self._get_samples(index)

    def _get_samples(self, index: np.ndarray) -> Batch:  # type: ignore[override]
        age = self.slots["age"][index]
        # Five frames make both stacks; an episode's first frame stands in for those before it.
        frames = [self.slots["frame"][index - np.minimum(back, age)].reshape(-1, 84) for back in (4, 3, 2, 1, 0)]
        return Batch(
            obs=torch.from_numpy(cv2.merge(frames[:4])).view(-1, 84, 84, 4),
            actions=torch.from_numpy(self.slots["action"][index]).long()[:, None],
            rewards=torch.from_numpy(self.slots["reward"][index]),
            next_obs=torch.from_numpy(cv2.merge(frames[1:])).view(-1, 84, 84, 4),
            terminated=torch.from_numpy(self.slots["terminated"][index]).float(),
        )

    def compress_block(self) -> None:
        first = self.pos - self.pos % self.BLOCK
        self.blocks[first] = as_tensor(zlib.compress(self.slots[first : first + self.BLOCK].tobytes(), level=1))

    def state_dict(self) -> dict[str, Any]:
        self.compress_block()
        return {"blocks": self.blocks, "pos": self.pos, "full": self.full, "rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.blocks, self.pos, self.full = state["blocks"], state["pos"], state["full"]
        self.rng.bit_generator.state = state["rng"]
        for first, block in self.blocks.items():
            self.slots[first : first + self.BLOCK] = np.frombuffer(zlib.decompress(block.numpy().data), self.SLOT)


# >>> algorithm: replay
# <<<


def make_agent(args: Args, num_actions: int) -> Agent:
    torch.manual_seed(random_stream(args, "weights").integers(2**63))
    torch.backends.cudnn.deterministic = args.torch_deterministic
    # Once it has freed a block this big, glibc keeps freed memory. Otherwise each update faults its pages in again.
    torch.empty(31 << 20, dtype=torch.uint8)
    device = "cuda" if args.cuda and torch.cuda.is_available() else "cpu"
    return Agent(args, QNetwork(num_actions).to(device, memory_format=torch.channels_last))  # type: ignore[call-overload]


class OnDevice:
    """Calls a function of a tensor or a Batch on the agent's device; if asked, by replaying a CUDA graph of it."""

    def __init__(self, agent: Agent, function: Callable[[Any], Any]) -> None:
        self.function, self.device, self.graphs, self.calls = function, agent.device, agent.graphs, 0

    def __call__(self, data: Tensor | Batch) -> Any:
        if self.device.type == "cpu":
            return self.function(data)
        tensors = data if isinstance(data, Batch) else [data]
        self.calls += 1
        if self.calls == 1:  # a graph always reads the same memory
            self.stream = torch.cuda.Stream()  # graphs that share a stream share cuBLAS's workspace
            self.inputs = [torch.empty_like(tensor, device=self.device) for tensor in tensors]
            self.data = Batch(*self.inputs) if isinstance(data, Batch) else self.inputs[0]
        for on_device, tensor in zip(self.inputs, tensors, strict=True):
            on_device.copy_(tensor.pin_memory(), non_blocking=True)
        if not self.graphs:
            return self.function(self.data)
        if self.calls <= 3:  # capture needs a warm-up on a side stream; real calls serve, so no update is added
            torch.cuda.synchronize()
            with torch.cuda.stream(self.stream):
                output = self.function(self.data)
            torch.cuda.synchronize()
            return output
        if self.calls == 4:
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph, stream=self.stream):  # records the work without doing it
                self.output = self.function(self.data)
        self.graph.replay()
        return self.output


def evaluate(
    args: Args, greedy: Callable[[Tensor], Tensor], step: int, videos: list[Path], each_step: Callable[[], None]
) -> list[float]:
    """The scores of whole games on an emulator of their own. They depend only on the weights, the seed and the step."""
    rng = random_stream(args, "evaluation", step)
    env = Atari(args, rng)
    for game in range(args.eval_episodes):
        with progress_bar(desc=f"evaluation game {game + 1}", leave=False) as bar, ExitStack() as stack:
            if videos:
                videos[game].parent.mkdir(parents=True, exist_ok=True)
                size = env.ale.getScreenDims()[::-1]
                env.video = cv2.VideoWriter(str(videos[game].absolute()), cv2.VideoWriter.fourcc(*"VP80"), 60, size)
                stack.callback(env.video.release)
                if not env.video.isOpened():
                    warn(f"cannot write {videos[game]}")
            while len(env.finished) <= game:
                each_step()
                if any(env.step(epsilon_greedy(greedy, env, args.eval_epsilon, rng))[1:]):
                    env.next_episode()
                bar.update()
    return [score for score, _ in env.finished[: args.eval_episodes]]


def video_paths(args: Args, folder: Path, name: str) -> list[Path]:
    return [folder / "videos" / f"{name}-{game + 1}.webm" for game in range(args.eval_episodes) if args.capture_video]


def progress_bar(**options: Any) -> tqdm:
    seconds = {} if sys.stderr.isatty() else {"mininterval": 60, "maxinterval": 60, "delay": 5}  # spare the log file
    return tqdm(unit="step", dynamic_ncols=True, **seconds, **options)


def play(args: Args) -> list[float]:
    """Play the weights in args.eval_model, and return the scores."""
    args = checked(args)
    if args.eval_model is None or args.eval_episodes == 0:
        raise BadInput("playing needs --eval-model, and --eval-episodes of at least 1")
    folder = args.eval_model.parent
    if (game := read_config(folder).get("env_id", args.env_id)) != args.env_id:
        raise BadInput(f"--env-id must be {game}, which {args.eval_model} was trained on, or left out")
    agent = make_agent(args, Atari(args, random_stream(args, "game")).num_actions)
    try:
        saved = load(args.eval_model)
        agent.q_network.load_state_dict(saved.get("q_network", saved))  # a checkpoint holds more than the weights
    except (RuntimeError, TypeError, AttributeError) as error:
        reason = error if isinstance(error, RunFailed) else f"{args.eval_model} does not fit {args.env_id}'s network"
        raise BadInput(
            f"--eval-model needs a model.pt or checkpoint.pt, and the --env-id of its run: {reason}"
        ) from error

    say(describe(args, agent))
    videos = video_paths(args, args.run_dir or folder, f"play-seed{args.seed}")
    scores = evaluate(args, OnDevice(agent, agent.greedy), args.total_timesteps, videos, lambda: None)
    for game, score in enumerate(scores, 1):
        say(f"game {game}: {score:.10g}" + (f"  {videos[game - 1]}" if videos else ""))
    say(f"mean score: {np.mean(scores):.2f}")
    with Tracker(args, make_config(args)) as tracker:
        tracker.log(args.total_timesteps, [{"eval/episodic_return": score} for score in scores], videos)
    return scores


def describe(args: Args, agent: Agent) -> str:
    lives = "no-op and FIRE starts, an episode a life" if args.preset == "cleanrl" else "an episode a game"
    protocol = f"4 frames a step, sticky actions {args.sticky_actions:g}, {lives}"
    return f"{ALGORITHM} on {args.env_id}, preset {args.preset} ({protocol}), seed {args.seed}, {agent.device}"


class Tracker(AbstractContextManager):
    """Logs to W&B under --track. The run folder is the record, so a failure only warns, and ends the tracking."""

    def __init__(self, args: Args, config: dict[str, Any]) -> None:
        self.run: Any = None
        if args.track:
            with self.guarded():
                import wandb

                self.wandb, group = wandb, f"{args.env_id}__{args.exp_name}"
                self.run = wandb.init(
                    entity=args.wandb_entity,
                    project=args.wandb_project_name,
                    group=args.wandb_group or group,
                    name=f"{group}__{args.seed}",
                    id=config["run_id"],
                    resume="allow",
                    config=config,
                    allow_val_change=True,
                )
                self.run.define_metric("*", step_metric="global_step")  # W&B's own step drops what a resume repeats

    def log(self, step: int, rows: list[dict[str, Any]], videos: Sequence[Path] = ()) -> None:
        if self.run:
            with self.guarded():
                for row in rows + [{"videos": self.wandb.Video(str(path), format="webm")} for path in videos]:
                    self.run.log({"global_step": step, **row})

    def __exit__(self, error: type[BaseException] | None, *_: Any) -> None:
        if self.run:
            with self.guarded():
                if error is Stopped:
                    self.run.mark_preempting()  # W&B would call it failed
                self.run.finish(1 if error else 0)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.run = None
            warn(f"going on without W&B: {summary(error)}")


def summary(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write a file so that, whatever happens, the path holds all of the old one or all of the new."""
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
        raise OSError(cause.errno, cause.strerror, str(path)) if isinstance(cause, OSError) else error from None
    flush_to_disk(path.parent)


def flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def load(path: Path) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load checks no checksum
            if archive.testzip():
                raise zipfile.BadZipFile("wrong checksum")
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise RunFailed(f"cannot read {path} ({summary(error)[:100]})") from error


FORMAT = 1
# The flags that may change when a run is continued. None of them changes what is learned.
FREE_FLAGS = {"exp_name", "run_dir", "checkpoint_frequency", "capture_video", "save_model", "cuda", "cuda_graphs"}
FREE_FLAGS |= {"torch_deterministic", "track", "wandb_project_name", "wandb_entity", "wandb_group"}


def flags_as_json(args: Args) -> dict[str, Any]:
    flags = {name: "inf" if value == math.inf else value for name, value in asdict(args).items()}
    return json.loads(json.dumps(flags, default=lambda x: x.item() if isinstance(x, np.generic) else str(x)))


def make_config(args: Args) -> dict[str, Any]:
    versions = {name: version(name) for name in ("torch", "numpy", "gymnasium", "ale-py", "stable-baselines3")}
    versions |= {"opencv": cv2.__version__, "python": sys.version.split()[0]}
    run_id = secrets.token_hex(6)
    return {"format": FORMAT, "algorithm": ALGORITHM, **flags_as_json(args), "run_id": run_id, "versions": versions}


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
    settings = {name: value for name, value in flags_as_json(args).items() if name not in FREE_FLAGS}
    if other := [f"{flag(name)} {stored.get(name)} (not {x})" for name, x in settings.items() if stored.get(name) != x]:
        raise BadInput(f"--run-dir {folder} holds a run with {', '.join(other)}; use its settings or another folder")
    return stored


class Run:
    """The run folder, and all that keeps it: the log, evaluations, checkpoints and signals."""

    def __init__(self, args: Args) -> None:
        if args.eval_model:
            raise BadInput("--eval-model does not train: call play(args)")
        self.args, self.config = args, make_config(args)
        name = f"{args.env_id}__{args.exp_name}__{args.seed}__{self.config['run_id']}"
        self.folder = args.run_dir or Path("runs") / name
        self.config["run_dir"] = str(self.folder)
        self.metrics, self.checkpoint = self.folder / "metrics.jsonl", self.folder / "checkpoint.pt"
        self.step = self.signum = self.updates = 0
        self.totals: dict[str, Tensor] = {}  # of the updates' stats since the last log line, kept on the device
        self.target_update_norm: Tensor | None = None
        self.recent_returns: deque[float] = deque(maxlen=20)

    def has_finished(self) -> bool:
        """Reports a run that has ended."""
        self.config["run_id"] = stored_config(self.args).get("run_id", self.config["run_id"])
        if (self.folder / "diverged").exists():
            step = (self.folder / "diverged").read_text().strip()
            raise RunFailed(f"the run in {self.folder} diverged at step {step}")
        if finished := (self.folder / "model.pt").exists():
            self.conclude()
        return finished

    @contextmanager
    def resumed(
        self, agent: Agent, greedy: OnDevice, env: Atari, replay: Replay, rng: np.random.Generator
    ) -> Iterator[None]:
        """Lock the folder, bring these objects to where its run stopped, and catch signals."""
        self.agent, self.greedy, self.env, self.replay, self.rng = agent, greedy, env, replay, rng
        self.parts: dict[str, Any] = {"q_network": agent.q_network, "target_network": agent.target_network}
        self.parts |= {"env": env, "replay": replay}
        with ExitStack() as stack:
            self.folder.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(filelock.FileLock(self.folder / ".lock", timeout=1))
            except filelock.Timeout:
                raise BadInput(f"--run-dir {self.folder} is in use by another process; stop that one first") from None
            if self.has_finished():
                raise BadInput(f"--run-dir {self.folder} was in use by another process, which has finished the run")
            say(f"{describe(self.args, agent)}\nrun folder: {self.folder}")
            if self.args.total_timesteps <= self.args.learning_starts:
                say(f"note: the run ends before learning starts (--learning-starts {self.args.learning_starts})")
            self.resume()
            self.tracker = stack.enter_context(Tracker(self.args, self.config))
            if threading.current_thread() is threading.main_thread():  # wandb.agent, for one, trains in a thread
                for signum in (signal.SIGINT, signal.SIGTERM):  # only noted here, and acted on between steps
                    previous = signal.signal(signum, lambda signum, _: setattr(self, "signum", signum))
                    stack.callback(signal.signal, signum, previous)
            self.bar = stack.enter_context(progress_bar(initial=self.step, total=self.args.total_timesteps))
            self.timed_step, self.timed_at = self.step, time.perf_counter()
            yield

    def resume(self) -> None:
        code = Path(__file__).read_bytes()
        for name, content in (("config.json", json.dumps(self.config, indent=2).encode()), ("script.py", code)):
            if not (self.folder / name).exists():
                with replacing(self.folder / name) as file:
                    file.write(content)
        if (self.folder / "script.py").read_bytes() != code:
            warn(f"this code differs from {self.folder / 'script.py'}, which started the run")

        logged_bytes = 0
        if self.checkpoint.exists():
            try:
                logged_bytes = self.load_checkpoint()
            except (RuntimeError, KeyError, ValueError, TypeError) as error:
                reason = error if isinstance(error, RunFailed) else f"{self.checkpoint} does not fit ({summary(error)})"
                raise RunFailed(f"{reason}; restore it, or delete the checkpoint to start over") from error
            say(f"going on from step {self.step}")
        elif self.metrics.exists():
            say("starting again from step 0: the run had not reached a checkpoint")
        with self.metrics.open("ab") as file:
            file.truncate(logged_bytes)  # the lines after the checkpoint will be written again

    def save_checkpoint(self) -> None:
        self.check_finite()
        flush_to_disk(self.metrics)
        state = {name: part.state_dict() for name, part in self.parts.items()}
        state |= {"adam": [self.agent.optimizer.state[w] for w in self.agent.weights]}
        state |= {"rng": self.rng.bit_generator.state, "metrics_bytes": self.metrics.stat().st_size}
        state |= {name: getattr(self, name) for name in ("step", "updates", "totals", "target_update_norm")}
        with replacing(self.checkpoint) as file:
            torch.save(state, file)

    def load_checkpoint(self) -> int:
        """Returns the length that metrics.jsonl had."""
        state, device = load(self.checkpoint), self.agent.device
        if not self.metrics.exists() or self.metrics.stat().st_size < state["metrics_bytes"]:
            raise RunFailed(f"{self.metrics} has lost lines since the checkpoint was written")
        for name, part in self.parts.items():
            part.load_state_dict(state[name])
        for w, adam in zip(self.agent.weights, state["adam"], strict=True):
            # Fused Adam is silently wrong unless its moments are laid out like the weights.
            self.agent.optimizer.state[w] = {
                key: x.to(device) if key == "step" else torch.empty_like(w).copy_(x) for key, x in adam.items()
            }
        self.rng.bit_generator.state = state["rng"]
        self.step, self.updates, self.target_update_norm = state["step"], state["updates"], state["target_update_norm"]
        self.totals = {name: total.to(device) for name, total in state["totals"].items()}
        return state["metrics_bytes"]

    def remaining_steps(self) -> Iterator[int]:
        self.evaluate_if_due()  # a step's checkpoint comes before its evaluation, so that one is still to be played
        while self.step < self.args.total_timesteps:
            self.step += 1
            yield self.step

    def record_update(self, stats: dict[str, Tensor]) -> None:
        self.updates += 1
        for name, values in stats.items():
            self.totals[name] = values.mean(dtype=torch.float64) + self.totals.get(name, 0)

    def log(self) -> None:
        self.bar.update()
        while self.env.finished:
            score, length = self.env.finished.pop(0)
            self.write([{"charts/episodic_return": score, "charts/episodic_length": length}])
            self.recent_returns.append(score)
            self.bar.set_postfix_str(f"return {np.mean(self.recent_returns):.1f}", refresh=False)
        if self.step % 1000 == 0 or self.step == self.args.total_timesteps:
            row = {f"losses/{name}": float(total) / self.updates for name, total in self.totals.items()}
            if self.target_update_norm is not None:
                row["charts/target_update_norm"] = float(self.target_update_norm)
            speed = (self.step - self.timed_step) / (time.perf_counter() - self.timed_at)
            self.write([{"charts/epsilon": epsilon_at(self.args, self.step), "charts/SPS": round(speed, 1), **row}])
            self.totals, self.updates, self.timed_step, self.timed_at = {}, 0, self.step, time.perf_counter()

    def write(self, rows: list[dict[str, Any]], videos: Sequence[Path] = ()) -> None:
        self.check_finite()
        with self.metrics.open("a") as file:
            file.writelines(json.dumps({"global_step": self.step, **row}) + "\n" for row in rows)
        self.tracker.log(self.step, rows, videos)

    def check_finite(self) -> None:
        watched = [*self.totals.values(), *(w.detach().sum() for w in self.agent.weights), self.target_update_norm]
        if not all(math.isfinite(value) for value in watched if value is not None):
            flush_to_disk(self.metrics)
            with replacing(self.folder / "diverged") as file:
                file.write(f"{self.step}\n".encode())
            self.checkpoint.unlink(missing_ok=True)
            raise RunFailed(f"the run in {self.folder} diverged: its loss was NaN or infinite by step {self.step}")

    def checkpoint_if_due(self) -> None:
        self.stop_if_signalled()
        if self.args.checkpoint_frequency and self.step % self.args.checkpoint_frequency == 0:
            self.save_checkpoint()

    def stop_if_signalled(self) -> None:
        if self.signum:
            self.save_checkpoint()
            raise Stopped(self.signum, self.folder)

    def evaluate_if_due(self) -> None:
        args, last = self.args, self.step == self.args.total_timesteps
        due = args.eval_frequency and self.step > args.learning_starts and self.step % args.eval_frequency == 0
        if args.eval_episodes and (due or last):
            began, videos = time.perf_counter(), video_paths(args, self.folder, "final") if last else []
            scores = evaluate(args, self.greedy, self.step, videos, self.stop_if_signalled)
            self.write([{"eval/episodic_return": score} for score in scores], videos)
            say(f"step {self.step}: evaluation scored {np.mean(scores):.2f}")
            self.timed_at += time.perf_counter() - began

    def finish(self) -> None:
        flush_to_disk(self.metrics)
        with replacing(self.folder / "model.pt") as file:
            torch.save({name: w.cpu().contiguous() for name, w in self.agent.q_network.state_dict().items()}, file)
        self.bar.close()
        self.conclude()

    def conclude(self) -> None:
        for path in filter(Path.exists, (self.checkpoint, self.folder / "checkpoint.pt.partial")):
            path.unlink()
        rows = [json.loads(line) for line in self.metrics.read_text().splitlines() if '"eval/episodic_return"' in line]
        scores = [row["eval/episodic_return"] for row in rows if row["global_step"] == self.args.total_timesteps]
        say(f"finished: {self.folder}" + (f", final score {np.mean(scores):.2f}" if scores else ""))


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def find_game(env_id: str) -> str:
    """The game's name as ALE spells it."""
    games = {spec.name.lower(): spec.name for spec in gym.registry.values() if spec.namespace == "ALE"}
    key = re.sub(r"^(ale_py:)?(ale/)?|(noframeskip|deterministic)?(-v\d+)?$|[-_ ]", "", env_id.strip().lower())
    if key not in games:
        nearest = ", ".join(games[name] for name in difflib.get_close_matches(key, games, cutoff=0))
        raise BadInput(f"--env-id {env_id!r} is not an Atari game; the nearest are {nearest}")
    return games[key]


def checked(args: Args) -> Args:
    """A copy of args with the game's name and the ε schedule settled. Raises BadInput for anything that cannot run."""

    def need(names: str, holds: Callable[[Any], bool], wanted: str) -> None:
        for name in names.split():
            if (value := getattr(args, name)) is not None and not holds(value):  # no range holds NaN
                raise BadInput(f"{flag(name)} must be {wanted}, not {value!r}")

    need("gamma start_e end_e eval_epsilon sticky_actions exploration_fraction", lambda x: 0 <= x <= 1, "from 0 to 1")
    need("tau", lambda x: 0 < x <= 1, "above 0 and at most 1")
    need("learning_rate adam_eps", lambda x: 0 < x < math.inf, "above 0 and finite")
    need("total_timesteps batch_size max_episode_steps", lambda x: x >= 1, "at least 1")
    need("train_frequency target_network_frequency", lambda x: x >= 1, "at least 1")
    need("seed learning_starts exploration_steps", lambda x: x >= 0, "at least 0")
    need("eval_frequency eval_episodes checkpoint_frequency", lambda x: x >= 0, "at least 0")
    need("num_envs", lambda x: x == 1, "1")
    need("loss", lambda x: x in ("mse", "huber"), "mse or huber")
    need("exp_name", lambda x: 0 < len(x.encode()) <= 150 and "/" not in x, "a short name without a slash")
    need("buffer_size", lambda x: x >= 6, "at least 6, to hold one step's frames and a new episode's first")
    if not args.eval_model:
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        spare = memory - 1_000_000_000  # the rest of the process takes under 1 GB
        for name, size in (("buffer_size", 7_700), ("batch_size", 1_000_000)):  # bytes each, all copies counted
            need(name, (spare // size).__ge__, f"at most {spare // size} to fit in {memory / 1e9:.1f} GB of memory")
    # >>> algorithm: checks
    need("c", lambda x: x >= args.learning_rate, f"at least --learning-rate ({args.learning_rate:g}), so that α/c ≤ 1")
    # <<<
    if args.exploration_steps is not None and args.exploration_fraction is not None:
        raise BadInput("--exploration-steps and --exploration-fraction both set the ε schedule; give only one")
    if args.exploration_steps is None and args.exploration_fraction is None:
        pro = args.preset == "pro"
        args = replace(args, exploration_steps=250_000) if pro else replace(args, exploration_fraction=0.1)
    run_dir, eval_model = (Path(path) if path else None for path in (args.run_dir, args.eval_model))
    args = replace(args, env_id=find_game(args.env_id), run_dir=run_dir, eval_model=eval_model)
    stored_config(args)
    return args


def defaults_for(flags: dict[str, Any]) -> dict[str, Any]:
    """The preset's settings, and under --eval-model those that repeat the model's final evaluation."""
    if unknown := flags.keys() - {field.name for field in fields(Args)}:
        raise TypeError(f"Args has no {', '.join(sorted(unknown))}")
    stored = read_config(Path(flags["eval_model"]).parent) if flags.get("eval_model") else {}
    preset = flags.get("preset", stored.get("preset", Args.preset))
    if preset not in ("pro", "cleanrl"):
        raise BadInput(f"--preset must be pro or cleanrl, not {preset!r}")
    names = ["env_id", "seed", "total_timesteps"]
    if preset == stored.get("preset"):
        names += ["preset", "sticky_actions", "max_episode_steps", "eval_epsilon"]
        names += ["eval_episodes"] if stored.get("eval_episodes") else []
    return {name: values[preset] for name, values in PRESETS.items()} | {x: stored[x] for x in names if x in stored}


def parse_args(argv: list[str]) -> Args:
    """Two flags choose the defaults of the others, so they are read first."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS)
    parser.add_argument("--preset")
    parser.add_argument("--eval-model", "--eval_model", type=Path)
    return tyro.cli(Args, args=argv, default=Args(**vars(parser.parse_known_args(argv)[0])), description=__doc__)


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
        command = list(sys.orig_argv) if argv is None else [sys.executable, __file__, *argv]
        command += [] if args.run_dir else ["--run-dir", str(folder)]
        print(f"stopped, with a checkpoint. To go on:\n{shlex.join(command)}", file=sys.stderr)
        sys.exit(128 + signum)
    except KeyboardInterrupt:  # before the first step, or while playing: there is nothing to save
        sys.exit(130)


if __name__ == "__main__":
    main()
