"""dqn_gym.py on the environments and wrappers that people bring."""

import json
import random
from pathlib import Path

import cv2
import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers

import dqn_gym
from support.envs import Guess, Noise, registered
from support.processes import assert_refused, in_process
from support.runs import argv, assert_same_run, logged, small_run, stopped_run

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*WARN"
)  # Gymnasium's checker, on environments that are meant to be odd
GUESS = dict(env_id="support.envs:Guess-v0", eval_frequency=0, eval_episodes=5, eval_epsilon=0)
LEARN = dict(total_timesteps=400, train_frequency=1, batch_size=32, learning_rate=0.003, gamma=0, buffer_size=200)


def wrap(monkeypatch, *layers):
    """As an edit of make_gym_env would."""

    def make_gym_env(args, **options):
        env = gym.make(args.env_id, max_episode_steps=args.max_episode_steps, **options)
        for layer in layers:
            env = layer(env)
        return env

    monkeypatch.setattr(dqn_gym, "make_gym_env", make_gym_env)


def scores(folder="run", name="eval/episodic_return"):
    return [score for _, score in logged(folder, name)]


def play(model, **flags):
    return dqn_gym.play(dqn_gym.Args(eval_model=model, cuda=False, **flags))


def assert_resumes_exactly(stops=(33, 30), **flags):
    for steps in stops:
        stopped_run(dqn_gym, steps, **flags)
    assert_same_run(small_run(dqn_gym, **flags), small_run(dqn_gym, "unbroken", **flags))


def refusal(capsys, **flags):
    return in_process(dqn_gym, " ".join(argv(run_dir="run", **flags)), capsys)


class Centre(gym.ObservationWrapper):
    """A normaliser of a user's own, with a plain number for its state."""

    def __init__(self, env):
        super().__init__(env)
        self.low = np.inf

    def observation(self, obs):
        self.low = min(self.low, float(obs[0]))
        return obs - self.low


@pytest.mark.parametrize("normaliser", [wrappers.NormalizeObservation, Centre])
def test_a_wrappers_statistics_are_resumed_and_kept_with_every_set_of_weights(normaliser, monkeypatch, capsys):
    wrap(monkeypatch, normaliser, wrappers.NormalizeReward)
    flags = GUESS | LEARN | dict(snapshot_frequency=400, keep_checkpoint=True)
    assert_resumes_exactly((3, 30, 200), **flags)
    assert scores() == 5 * [10] and set(scores(name="charts/episodic_return")) <= set(range(11))
    small_run(dqn_gym, "unbroken", **flags | {"total_timesteps": 410})
    for name in ("run/model.pt", "run/checkpoint.pt", "run/snapshots/400.pt", "unbroken/earlier/400/model.pt"):
        assert play(name) == 5 * [10]
    assert "warning" not in capsys.readouterr().err


def test_evaluation_holds_trainings_statistics_fixed(monkeypatch, capsys):
    wrap(monkeypatch, wrappers.NormalizeObservation)
    _, env = dqn_gym.load_model(dqn_gym.Args(eval_model=small_run(dqn_gym, **GUESS) / "model.pt", cuda=False))
    for _ in range(30):
        env.advance(0)
    statistics = env.env.obs_rms
    assert statistics.count == pytest.approx(120 + 13, abs=0.01)  # training's steps and resets
    assert statistics.mean == pytest.approx(1000.5, abs=0.2)
    Path("run/wrappers.pt").rename("elsewhere.pt")
    play("run/model.pt")
    assert "NormalizeObservation starts empty" in capsys.readouterr().err
    Path("elsewhere.pt").rename("run/wrappers.pt")
    wrap(monkeypatch)
    with pytest.raises(dqn_gym.BadInput, match="lacks a wrapper.*NormalizeObservation"):
        play("run/model.pt")


def test_a_wrappers_settings_are_not_statistics(monkeypatch):
    wrap(monkeypatch, lambda env: wrappers.StickyAction(env, 0.5), wrappers.NormalizeObservation)
    small_run(dqn_gym, **GUESS)
    wrap(monkeypatch, lambda env: wrappers.StickyAction(env, 0.25), wrappers.NormalizeObservation)
    _, env = dqn_gym.load_model(dqn_gym.Args(eval_model="run/model.pt", cuda=False))
    assert env.env.get_wrapper_attr("repeat_action_probability") == 0.25


def test_it_learns_from_the_wrappers_reward_and_scores_the_environments(monkeypatch):
    def centred(env):
        return wrappers.TransformObservation(env, lambda obs: obs - 1000, None)

    wrap(monkeypatch, centred, lambda env: wrappers.TransformReward(env, lambda reward: reward / 10))
    agent, _ = dqn_gym.load_model(dqn_gym.Args(eval_model=small_run(dqn_gym, **GUESS, **LEARN) / "model.pt"))
    assert scores() == 5 * [10] and not Path("run/wrappers.pt").exists()
    assert agent.q_network(torch.tensor([[0.0], [1]])).detach().numpy() == pytest.approx(np.eye(2) / 10, abs=0.02)


def box(*shape, dtype=np.uint8):
    return spaces.Box(0, 255 if dtype == np.uint8 else 1, shape, dtype)


NESTED = spaces.Dict(a=spaces.Discrete(3), b=spaces.Tuple([spaces.MultiBinary(2), spaces.Box(0, 1)]))


@pytest.mark.parametrize(
    ("space", "flags", "network"),
    [
        (box(5, dtype=np.float64), {}, "Linear 120, Linear 84, Linear 3; observations: vector, read as (5,)"),
        (box(4, 8, dtype=np.float32), {"hidden_sizes": [7]}, "Linear 7, Linear 3; observations: vector, read as (32,)"),
        (NESTED, {}, "vector, read as (6,)"),
        (box(16, 16), {}, "Conv2d 16, Linear 128, Linear 3; observations: channels-last, read as (16, 16, 1)"),
        (box(8, 9, 3), {}, "channels-last, read as (8, 9, 3)"),
        (box(1, 8, 9, dtype=np.float32), {}, "channels-first, read as (8, 9, 1)"),
        (box(12, 8, 8), {}, "channels-first, read as (8, 8, 12)"),
        (box(2, 16, 16, 3), {}, "channels-last, read as (16, 16, 6)"),
        (box(2, 3, 16, 16), {}, "channels-first, read as (16, 16, 6)"),
        (box(6, 7, 12), {"obs_layout": "channels-last"}, "channels-last, read as (6, 7, 12)"),
        (box(16, 16), {"obs_layout": "vector"}, "vector, read as (256,)"),
        (box(2, 66, 66, 3), {}, "Conv2d 32, Conv2d 64, Conv2d 64, Linear 512, Linear 3; observations: channels-last"),
    ],
    ids=lambda x: x[-28:] if isinstance(x, str) else "",
)
def test_each_kind_of_observation_gets_its_network_and_resumes(space, flags, network, monkeypatch, capsys):
    flags = flags | dict(env_id=registered(Noise, monkeypatch, space=space), total_timesteps=70, max_episode_steps=20)
    assert_resumes_exactly((55,), **flags)
    assert play("run/model.pt") == [20] and network in capsys.readouterr().out


@pytest.mark.parametrize("first", [False, True], ids=["channels last", "channels first"])
def test_stacked_frames_become_channels_and_bytes_are_scaled(first):
    frames = np.random.default_rng(0).integers(256, size=(2, 8, 9, 3), dtype=np.uint8)
    obs = frames.transpose(0, 3, 1, 2) if first else frames
    reader = dqn_gym.ObservationReader(dqn_gym.Args(), box(*obs.shape))
    assert np.array_equal(reader.read(obs), np.dstack(list(frames)))
    assert dqn_gym.QNetwork(reader.space, 2).scale == 1 / 255


class Shows(Noise):
    def __init__(self, space, obs, reward=1, since=0):
        super().__init__(space)
        self.obs, self.reward, self.since, self.steps = obs, reward, since, 0

    def step(self, action):
        self.steps += 1
        return (self.obs, self.reward, False, False, {}) if self.steps > self.since else super().step(action)


def test_flattening_cuts_no_fraction():
    reader = dqn_gym.ObservationReader(dqn_gym.Args(), spaces.Dict(a=box(2), b=spaces.Discrete(2)))
    assert reader.read({"a": np.array([0.5, 1.5]), "b": 1}).tolist() == [0.5, 1.5, 0, 1]


class Unflattenable(spaces.Space):
    def sample(self):
        return "get to the goal"

    def contains(self, x):
        return True


class OldReset(Guess):
    def reset(self):
        return np.float32([0])


class OldStep(Guess):
    def step(self, action):
        return np.float32([0]), 0, False, {}


@pytest.mark.parametrize(
    ("kind", "options", "words"),
    [
        (Noise, {"space": box(6, 7, 12)}, ["(6, 7, 12)", "--obs-layout channels-first, channels-last"]),
        (Shows, {"space": box(8, 8, 1), "obs": np.full((8, 8, 1), 0.5)}, ["not bytes", "Box(0, 255, (8, 8, 1)"]),
        (Noise, {"space": spaces.Dict(image=box(3), mission=Unflattenable())}, ["['mission']", "FilterObservation"]),
        (Noise, {"space": spaces.Discrete(2**40)}, ["Discrete", "a million", "make_gym_env"]),
        (Noise, {}, ["missing 1 required positional argument: 'space'", "--env-kwargs"]),
        (OldReset, {}, ["reset(seed, options) returns (obs, info)"]),
        (OldStep, {}, ["old gym API", "terminated, truncated"]),
    ],
    ids=["ambiguous", "fractions", "mission", "huge", "argument", "old reset", "old step"],
)
def test_what_cannot_be_used_gets_one_line_with_the_remedy(kind, options, words, monkeypatch, capsys):
    assert_refused(refusal(capsys, env_id=registered(kind, monkeypatch, **options)), *words)


def test_a_replay_of_images_that_would_not_fit_is_refused_with_the_size_that_would(monkeypatch, capsys):
    monkeypatch.setattr(dqn_gym, "memory_limit", lambda: 10**9)
    monkeypatch.setattr("torch.version.cuda", None)  # that build's libraries take more
    flags = dict(env_id=registered(Noise, monkeypatch, space=box(4, 84, 84, 3)), total_timesteps=10**6)
    result = refusal(capsys, buffer_size=10**5, **flags)
    assert_refused(result, "--buffer-size must be at most 980 ")
    needs = [dqn_gym.memory_needed(dqn_gym.Args(buffer_size=size, batch_size=4, **flags)) for size in (980, 981)]
    assert needs[0] <= 10**9 < needs[1]


@pytest.mark.parametrize(("obs", "reward", "word"), [([np.nan], 1, "an observation"), ([0], np.inf, "a reward")])
@pytest.mark.parametrize(("steps", "last_whole"), [(300, 230), (8, 8)], ids=["in training", "in evaluation"])
def test_a_nan_is_blamed_on_the_environment(obs, reward, word, steps, last_whole, monkeypatch, capsys):
    env_id = registered(Shows, monkeypatch, space=spaces.Box(0, 1), obs=np.float32(obs), reward=reward, since=230)
    result = refusal(capsys, env_id=env_id, total_timesteps=steps, eval_frequency=0, eval_episodes=6)
    assert result.status == 1 and f"error: Mine-v0 gave {word} that is not finite, at step 6" in result.err
    assert f"failed after step {last_whole}" in result.err and not Path("run/diverged").exists()


def test_a_reward_in_an_array_is_its_number(monkeypatch):
    env_id = registered(Shows, monkeypatch, space=spaces.Box(0, 1), obs=np.float32([0]), reward=np.array([2.0]))
    assert set(scores(small_run(dqn_gym, env_id=env_id))) == {90}


class Licensed(Guess):
    instances = 0

    def __init__(self):
        super().__init__()
        Licensed.instances += 1
        assert Licensed.instances == 1

    def close(self):
        Licensed.instances -= 1


def test_by_default_one_instance_is_open_at_a_time(monkeypatch):
    flags = dict(env_id=registered(Licensed, monkeypatch), eval_frequency=0)
    assert dqn_gym.memory_needed(dqn_gym.Args(**flags))
    assert_resumes_exactly(**flags)
    assert play("run/model.pt") == scores() and Licensed.instances == 0


class Grows(Guess):
    def reset(self, seed=None, options=None):
        self.observation_space, self.action_space = spaces.Box(0, 1, (3,)), spaces.Discrete(5)
        return super().reset(seed=seed)

    def picture(self):
        return np.float32([self.side] * 3)


def test_the_spaces_are_read_after_a_reset(monkeypatch):
    model = torch.load(small_run(dqn_gym, env_id=registered(Grows, monkeypatch)) / "model.pt")
    assert (model["hidden.0.weight"].shape[1], len(model["output.weight"])) == (3, 5)


class Careless(Guess):
    def __init__(self):
        super().__init__()
        self.offset = np.random.rand()

    def picture(self):
        offsets.add(self.offset)
        return np.float32([self.offset + np.random.randn() + random.random()])


offsets = set()


def test_an_environment_that_draws_from_the_global_streams_is_seeded_and_resumes(monkeypatch, capsys):
    assert_resumes_exactly(env_id=registered(Careless, monkeypatch))
    assert "warning" not in capsys.readouterr().err and len(offsets) == 1  # evaluation's task is training's


def test_our_own_time_limit_is_never_silent(capsys):
    flags = GUESS | dict(env_kwargs={"steps": 12_000}, total_timesteps=1, eval_episodes=1, eval_epsilon=1)
    small_run(dqn_gym, **flags, max_episode_steps=None)
    assert "truncated and scored at 10,000 steps; --max-episode-steps" in capsys.readouterr().err
    assert scores(name="eval/hit_step_limit") == [1]
    assert play("run/model.pt", max_episode_steps=20_000)[0] > 5800 and "warning" not in capsys.readouterr().err


@pytest.mark.parametrize(("steps", "limit", "marks"), [(10_001, None, [1]), (10_000, None, []), (10_001, 10_000, [])])
def test_the_log_marks_only_the_episodes_that_our_own_limit_truncated(steps, limit, marks):
    flags = dict(total_timesteps=10_000, learning_starts=10_000, eval_episodes=0, max_episode_steps=limit)
    small_run(dqn_gym, **GUESS | flags, env_kwargs={"steps": steps})
    assert (scores(name="charts/episodic_length"), scores(name="charts/hit_step_limit")) == ([10_000], marks)


def test_a_time_limit_among_the_arguments_is_refused_with_its_flag(capsys):
    assert_refused(refusal(capsys, env_kwargs='{"max_episode_steps":1000}'), "--max-episode-steps")


@pytest.mark.parametrize("words", [["--hidden_sizes=[120, 84]"], ["--hidden-sizes", "120", "84"]])
def test_hidden_sizes_are_read_as_a_shell_or_a_wandb_sweep_gives_them(words):
    assert dqn_gym.checked(dqn_gym.parse_args(words)).hidden_sizes == [120, 84]


def test_a_network_that_would_not_fit_gets_one_line(capsys):
    assert_refused(in_process(dqn_gym, "--no-cuda --hidden-sizes 1000000 1000000", capsys), "--hidden-sizes", "GB")
    assert not list(Path().iterdir())


def test_env_kwargs_are_a_setting_like_any_other(capsys):
    words = argv(run_dir="run", **GUESS)
    dqn_gym.main([*words, "--env-kwargs", '{"steps": 3}', "--hidden-sizes", "8", "8"])
    config = json.loads(Path("run/config.json").read_text())
    assert (config["env_kwargs"], config["hidden_sizes"]) == ({"steps": 3}, [8, 8])
    assert set(scores(name="charts/episodic_length")) == {3}
    assert dqn_gym.play(dqn_gym.parse_args(["--eval-model", "run/model.pt"])) == scores()
    capsys.readouterr()
    assert_refused(refusal(capsys, **GUESS), "--env-kwargs {'steps': 3} (not {})")
    for text in ("{steps:3}", "[3]"):
        result = refusal(capsys, **GUESS, env_kwargs=text)
        assert result.status == 2 and "--env-kwargs" in result.err


@pytest.mark.parametrize(("given", "slips"), [({"render_mode": "ansi"}, False), ({"is_slippery": True}, True)])
def test_in_playing_env_kwargs_add_to_those_of_the_run(given, slips):
    small_run(dqn_gym, env_id="FrozenLake-v1", env_kwargs={"is_slippery": False}, total_timesteps=1, eval_episodes=0)
    words = ["--eval-model", "run/model.pt", "--no-cuda", "--env-kwargs", json.dumps(given)]
    _, env = dqn_gym.load_model(dqn_gym.parse_args(words))
    assert env.env.spec.kwargs.items() >= (given | {"is_slippery": slips}).items()


class Succeeds(Guess):
    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {"is_success": np.bool_(outcome[1])}


def test_success_is_logged_where_the_environment_gives_it(monkeypatch):
    small_run(dqn_gym, **GUESS | {"env_id": registered(Succeeds, monkeypatch, steps=1), "eval_episodes": 20})
    for kind in ("charts", "eval"):
        assert scores(name=f"{kind}/is_success") == scores(name=f"{kind}/episodic_return")
        assert set(scores(name=f"{kind}/is_success")) == {0, 1}
    assert not scores(small_run(dqn_gym, "without", **GUESS), "eval/is_success")


class Paints(Guess):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, grey, render_mode=None):
        super().__init__()
        self.grey, self.render_mode = grey, render_mode

    def render(self):
        return None if self.grey is None else np.full((40 + self.steps, 60, 3), self.grey)


@pytest.mark.parametrize("grey", [np.uint8(102), 102.0, 0.4], ids=["bytes", "floats to 255", "floats to 1"])
def test_a_video_has_the_right_brightness_though_its_frames_change_size(grey, monkeypatch):
    small_run(dqn_gym, env_id=registered(Paints, monkeypatch, grey=grey), total_timesteps=1, capture_video=True)
    video = cv2.VideoCapture("run/videos/final-1.webm")
    frames = [video.read()[1] for _ in range(10)]
    assert np.mean(frames, (1, 2, 3)) == pytest.approx(102, abs=3) and not video.read()[0]


def test_filming_is_refused_at_the_start_where_nothing_is_drawn(monkeypatch, capsys):
    assert_refused(refusal(capsys, env_id=registered(Paints, monkeypatch, grey=None), capture_video=True), "render()")
    assert not Path("run").exists()


def test_the_default_environment_can_be_filmed():
    small_run(dqn_gym, total_timesteps=1, capture_video=True)
    assert cv2.VideoCapture("run/videos/final-1.webm").read()[1].shape == (400, 600, 3)
