"""The protocols, on the real emulator."""

import itertools

import cv2
import gymnasium as gym
import numpy as np
import pytest
import torch
from ale_py import Action

import dqn_atari as dqn
from support.agents import after_call, both_presets, changed_copy
from support.runs import assert_same_run, logged, small_run, stopped_run, weights
from support.twins import wrapped

GAMES = sorted(spec.name for spec in gym.registry.values() if spec.namespace == "ALE")


def atari(game="Breakout", seed=0, **flags):
    return dqn.Atari(dqn.checked(dqn.Args(env_id=game, buffer_size=10, **flags)), np.random.default_rng(seed))


def play(env, steps, policy=None):
    """Yields each step's action and outcome, before the next episode starts."""
    rng = np.random.default_rng(1)
    for _ in range(steps):
        action = int(rng.integers(env.num_actions)) if policy is None else policy
        outcome = env.step(action)
        yield action, *outcome
        if any(outcome[1:]):
            env.next_episode()


def finished(env):
    return [(game["episodic_return"], game["episodic_length"]) for game in env.finished]


def test_there_are_104_games():
    assert len(GAMES) == 104


@pytest.mark.parametrize("game", GAMES)
def test_every_game_starts_under_both_presets(game, monkeypatch):
    emulator = atari(game).emulator  # the slow part, so the presets share it
    monkeypatch.setattr(dqn, "Emulator", lambda *_: emulator)
    for preset in ("pro", "cleanrl"):
        env, ale = atari(game, preset=preset), emulator.ale
        assert (env.obs == env.obs[..., :1]).all()
        before = ale.getEpisodeFrameNumber()
        list(play(env, 5))
        assert ale.getEpisodeFrameNumber() - before == 20
        assert (env.obs.shape, env.obs.dtype) == ((84, 84, 4), np.uint8)


@pytest.mark.parametrize(
    "spelling",
    ["SpaceInvaders", "space_invaders", "ALE/SpaceInvaders-v5", "SpaceInvadersNoFrameskip-v4", "SPACEINVADERS-v4"],
)
def test_every_spelling_is_one_game_at_four_frames_a_step(spelling):
    env = atari(spelling)
    before = env.ale.getEpisodeFrameNumber()
    list(play(env, 10))
    assert (env.args.env_id, env.ale.getEpisodeFrameNumber() - before) == ("SpaceInvaders", 40)
    assert (env.ale.getFloat("repeat_action_probability"), env.ale.getInt("frame_skip")) == (0.25, 1)


@pytest.mark.parametrize(
    ("game", "flags"),
    [
        *((game, {"preset": preset}) for game in ("Breakout", "Qbert") for preset in ("pro", "cleanrl")),
        ("Breakout", {"preset": "rainbow", "noop_max": 5}),
        ("Breakout", {"preset": "cleanrl", "terminal_on_life_loss": False, "full_action_space": True, "mode": 8}),
    ],
    ids=str,
)
def test_frames_rewards_and_ends_equal_those_of_the_usual_wrappers(game, flags):
    ours = atari(game, **flags)
    theirs = wrapped(game, ours)
    theirs.reset()
    for action, reward, terminated, truncated in play(ours, 700):
        obs, *outcome, _ = theirs.step(action)
        assert [reward, terminated, truncated] == [np.sign(outcome[0]), *outcome[1:]]
        if terminated:  # the wrappers' last frame is stale, and never bootstrapped from
            theirs.reset()
        else:
            assert np.array_equal(ours.obs, obs.transpose(1, 2, 0))
    assert ours.finished


@both_presets
def test_a_finished_game_reports_its_whole_unclipped_score_and_its_steps(preset):
    env, games, rewards, ends = atari("SpaceInvaders", preset=preset), [], [], 0
    theirs = wrapped("SpaceInvaders", env)
    theirs.reset()
    for action, clipped, terminated, _ in play(env, 1500):
        rewards.append(theirs.step(action)[1])
        assert clipped == (rewards[-1] > 0)
        ends += terminated
        if env.ale.game_over():
            games.append((sum(rewards), len(rewards)))
            rewards = []
        if terminated:
            theirs.reset()
    assert games and max(games)[0] > 30
    assert finished(env) == games
    assert ends >= 3 * len(games) if preset == "cleanrl" else ends == len(games)


@both_presets
def test_a_cut_off_is_no_termination_and_carries_nothing_over(preset):
    env = atari("SpaceInvaders", preset=preset, max_episode_steps=100)
    _, rewards, terminated, truncated = np.array(list(play(env, 200))).T
    assert not terminated.any() and np.flatnonzero(truncated).tolist() == [99, 199]
    scores, lengths = zip(*finished(env), strict=True)
    assert lengths == (100, 100) and env.ale.getEpisodeFrameNumber() <= 38
    for score, hits in zip(scores, rewards.reshape(2, 100).sum(1), strict=True):
        assert 5 * hits <= score <= 30 * hits and hits  # what an invader is worth
    assert env.ale.getInt("max_num_frames_per_episode") == 0  # ALE's own cap could fall inside a step


@pytest.mark.parametrize("holds", [1, 2, 3], ids=["no-op", "first press", "second press"])
def test_a_game_that_ends_while_a_life_starts_is_reported_and_a_clean_one_begins(holds):
    env = atari(preset="cleanrl")
    steps = next(step for step, (_, _, lost, _) in enumerate(play(env, 500), 1) if lost)

    def lose_the_game(_):
        while not env.ale.game_over():
            env.emulator.step(1)
        scores.append(env.emulator.score)
        draws.append(env.rng.bit_generator.state)

    scores, draws = [], []
    after_call(dqn.wrappers_of(env.env)["1 HoldAction"], "step", holds, lose_the_game)
    env.next_episode()
    assert finished(env) == [(scores[0], steps)] and env.origin["rng"] == draws[0]
    assert (env.ale.lives(), env.emulator.score, env.history) == (5, 0, [])
    assert (env.obs == env.obs[..., :1]).all()
    screen = cv2.resize(env.ale.getScreenGrayscale(), (84, 84), interpolation=cv2.INTER_AREA)
    assert np.abs(env.obs[..., 0] - screen.astype(int)).mean() < 0.5


def test_cleanrl_starts_with_1_to_30_no_ops_and_two_presses():
    env, frames = atari(preset="cleanrl"), set()
    for _ in range(150):
        env.new_game()
        frames.add(env.ale.getEpisodeFrameNumber() - 8)
    assert (min(frames), max(frames)) == (1, 30)


def test_a_preset_is_only_a_set_of_values():
    presets = [dqn.checked(dqn.Args(preset=name)) for name in ("pro", "cleanrl", "rainbow")]
    starts = [(args.noop_max, args.fire_on_reset, args.terminal_on_life_loss) for args in presets]
    assert starts == [(0, False, False), (30, True, True), (0, False, True)]
    values = {name: x[1] for name, x in dqn.PRESETS.items() if name != "buffer_size"}
    by_name, by_value = atari(preset="cleanrl"), atari(preset="pro", **values)
    assert list(play(by_name, 100)) == list(play(by_value, 100)) and np.array_equal(by_name.obs, by_value.obs)


def test_modes_and_difficulties_change_the_game_and_others_are_refused_with_those_that_it_has():
    envs = [atari(difficulty=x) for x in (None, 0, 1)]  # the last has a narrower paddle
    assert len({env.advance(1)[1].tobytes() for env in envs}) == 2
    assert atari(full_action_space=True).num_actions == 18
    with pytest.raises(
        dqn.BadInput, match=r"--mode must be one of \[0, 4, 8, .*, 44\] in Breakout, and --difficulty of \[0, 1\]"
    ):
        atari(mode=1)


@pytest.mark.parametrize(("game", "digits"), [("Asterix", (0x5E, 0x5F, 0x60)), ("VideoPinball", (0x34, 0x32, 0x30))])
def test_a_score_goes_on_counting_past_a_million(game, digits):
    env = atari(game)
    list(play(env, 30))
    for address, two_digits in zip(digits, (0x99, 0x99, 0x50), strict=True):
        env.ale.setRAM(address, two_digits)
    env.step(0)
    assert 999_950 <= env.emulator.score < 10**6
    for _, reward, *_ in play(env, 1500):
        assert reward >= 0 and env.emulator.score >= 999_950
        if env.emulator.score >= 10**6:
            return
    pytest.fail("the score never rolled over")


@pytest.mark.parametrize("game", ["Backgammon", "VideoCheckers"])
def test_a_game_with_no_no_op_action_keeps_its_actions_and_still_starts_with_no_ops_and_fire(game):
    env, pressed = atari(game, preset="cleanrl"), []
    after_call(env.emulator, "step", None, lambda action: pressed.append(env.emulator._action_set[action]))
    env.new_game()
    for action in range(env.num_actions):
        env.step(action)
    own = env.ale.getMinimalActionSet()
    assert [action for action, _ in itertools.groupby(pressed)] == [Action.NOOP, Action.FIRE, own[2], *own]


class CountingBonus(gym.Wrapper):
    """It carries a count from game to game, draws from NumPy's global stream, and hides the top of the screen."""

    def __init__(self, env):
        super().__init__(env)
        self.counts = {}

    def step(self, action):
        frame, reward, *rest = self.env.step(action)
        self.counts[action] = self.counts.get(action, 0) + 1
        frame[:10] = np.random.randint(200) + self.action_space.sample()
        return frame, reward + self.counts[action] ** -0.5, *rest


def with_wrappers(*wrappers):
    mine = changed_copy(
        dqn, {"    return env\n": "    for wrap in WRAPPERS:\n        env = wrap(env)\n    return env\n"}
    )
    mine.WRAPPERS = wrappers
    return mine


@both_presets
def test_a_users_wrappers_resume_evaluate_and_film_and_leave_the_score_alone(preset, tiny):
    def sticky(env):
        return gym.wrappers.StickyAction(env, 0.5)

    mine = with_wrappers(CountingBonus, gym.wrappers.NormalizeReward, sticky)
    flags = dict(preset=preset, env_id="SpaceInvaders", max_episode_steps=50, eval_epsilon=0.5, eval_frequency=0)
    for steps in (30, 40):
        stopped_run(mine, steps, **flags)
    assert_same_run(small_run(mine, **flags, capture_video=True), small_run(mine, "unbroken", **flags))
    assert not torch.equal(weights("run"), weights(small_run(dqn, "plain", **flags)))
    ((_, score),) = logged("run", "eval/episodic_return")
    assert all(x % 5 == 0 for _, x in logged("run", "charts/episodic_return")) and score % 5 == 0
    assert mine.play(mine.Args(eval_model="run/model.pt", cuda=False)) == [score]
    assert cv2.VideoCapture("run/videos/final-1.webm").get(cv2.CAP_PROP_FRAME_COUNT) >= 4 * 50


def test_wrappers_that_cannot_repeat_a_game_get_a_warning_on_resuming(tiny, capsys):
    def unseeded(env):
        return gym.wrappers.TransformObservation(env, lambda x: np.random.default_rng().permuted(x), None)

    mine = with_wrappers(unseeded)
    for _ in range(2):
        stopped_run(mine, 5)
    assert capsys.readouterr().err.count("did not repeat the episode in progress") == 1


def test_a_wrapper_that_changes_the_frames_kind_is_refused():
    mine = with_wrappers(gym.wrappers.NormalizeObservation)
    with pytest.raises(mine.BadInput, match=r"frames of \(84, 84\) bytes, not \(84, 84\) of float32"):
        small_run(mine)


class EndAtEachPoint(gym.Wrapper):
    def step(self, action):
        frame, reward, terminated, *rest = self.env.step(action)
        return frame, reward, terminated or reward != 0, *rest


@pytest.mark.parametrize(
    "flags", [{"preset": "pro"}, {"preset": "pro", "noop_max": 30}, {"preset": "rainbow"}], ids=str
)
def test_a_wrappers_termination_ends_the_learners_episode_and_not_the_game(flags):
    mine = with_wrappers(EndAtEachPoint)
    env = mine.Atari(mine.checked(mine.Args(env_id="Pong", **flags)), np.random.default_rng(0))
    points = []
    while not env.finished:
        frames = env.ale.getEpisodeFrameNumber()
        reward, _, terminated, _ = env.advance(0)
        points += [reward] if terminated else []
        assert env.finished or env.ale.getEpisodeFrameNumber() - frames <= 8  # no no-op starts within a game
    assert points == 21 * [-1] and finished(env)[0][0] == -21


@pytest.mark.parametrize("preset", ["pro", "cleanrl", "rainbow", "atari100k"])
def test_a_wrapper_gets_ales_usual_info_from_step_and_reset(preset):
    class Reads(gym.Wrapper):
        def reset(self, **options):
            return self.note(self.env.reset(**options))

        def step(self, action):
            return self.note(self.env.step(action))

        def note(self, outcome):
            ale = self.unwrapped.ale
            frames = {"episode_frame_number": ale.getEpisodeFrameNumber(), "frame_number": ale.getFrameNumber()}
            assert outcome[-1] == {"lives": ale.lives(), **frames}
            lives.add(outcome[-1]["lives"])
            return outcome

    mine, lives = with_wrappers(Reads), set()
    list(play(mine.Atari(mine.checked(mine.Args(preset=preset)), np.random.default_rng(0)), 400))
    assert lives == {0, 1, 2, 3, 4, 5}


@both_presets
def test_a_wrappers_statistics_are_kept_and_frozen_under_any_protocol(preset, tiny):
    mine = with_wrappers(gym.wrappers.NormalizeReward)
    small_run(mine, preset=preset, env_id="Pong", max_episode_steps=99, eval_frequency=0, snapshot_frequency=120)
    for name, flags in [("model.pt", {}), ("snapshots/120.pt", {"noop_max": 3, "fire_on_reset": False})]:
        _, env = mine.load_model(mine.Args(eval_model=f"run/{name}", cuda=False, **flags))
        trained = float(env.env.return_rms.var)
        rewards = {env.advance(0)[0] for _ in range(90)}
        assert env.env.return_rms.count == pytest.approx(120, abs=0.01)
        assert sorted(rewards) == pytest.approx([-(trained**-0.5), 0], rel=1e-4)


@both_presets
def test_our_own_wrappers_have_no_statistics(preset):
    env = atari(preset=preset)
    list(play(env, 100))
    assert env.statistics() == {}
