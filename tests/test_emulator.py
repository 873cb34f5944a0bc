"""The protocols, on the real emulator."""

import gymnasium as gym
import numpy as np
import pytest
from ale_py import Action
from stable_baselines3.common import atari_wrappers as sb3

import dqn_atari as dqn
from support.agents import after_call, both_presets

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


def test_there_are_104_games():
    assert len(GAMES) == 104


@pytest.mark.parametrize("game", GAMES)
def test_every_game_starts_under_both_presets(game, monkeypatch):
    ale = dqn.load_game(dqn.Args(env_id=game), seed=0)  # the slow part, so the presets share it
    monkeypatch.setattr(dqn, "load_game", lambda *_, **__: ale)
    for preset in ("pro", "cleanrl"):
        env = atari(game, preset=preset)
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


def wrapped(game, ours):
    """The usual stack of wrappers, on an emulator in the state that ours started from."""
    args = ours.args
    options = {name: getattr(args, name) for name in ("full_action_space", "mode", "difficulty")}
    options |= dict(obs_type="grayscale", frameskip=1, repeat_action_probability=args.sticky_actions)
    env = gym.make(f"ALE/{game}-v5", **options)
    env.unwrapped.ale.restoreState(ours.origin[0])
    env.unwrapped.np_random.bit_generator.state = ours.origin[1]
    env = sb3.MaxAndSkipEnv(sb3.NoopResetEnv(env, args.noop_max) if args.noop_max else env)
    env = sb3.EpisodicLifeEnv(env) if args.terminal_on_life_loss else env
    env = sb3.FireResetEnv(env) if args.fire_on_reset else env
    return gym.wrappers.FrameStackObservation(gym.wrappers.ResizeObservation(env, (84, 84)), 4)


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
        assert [reward, terminated, truncated] == outcome
        if terminated:  # the wrappers' last frame is stale, and never bootstrapped from
            theirs.reset()
        else:
            assert np.array_equal(ours.obs, obs.transpose(1, 2, 0))
    assert ours.finished


@both_presets
def test_a_finished_game_reports_its_whole_unclipped_score_and_its_steps(preset):
    env, games, rewards, ends = atari("SpaceInvaders", preset=preset), [], [], 0
    for _, reward, terminated, _ in play(env, 1500):
        rewards.append(reward)
        ends += terminated
        if env.ale.game_over():
            games.append((sum(rewards), len(rewards)))
            rewards = []
    assert games and max(games)[0] > 30
    assert env.finished == games
    assert ends >= 3 * len(games) if preset == "cleanrl" else ends == len(games)


@both_presets
def test_a_cut_off_is_no_termination_and_carries_nothing_over(preset):
    env = atari("SpaceInvaders", preset=preset, max_episode_steps=100)
    _, rewards, terminated, truncated = np.array(list(play(env, 200))).T
    assert not terminated.any() and np.flatnonzero(truncated).tolist() == [99, 199]
    assert env.finished == [(rewards[:100].sum(), 100), (rewards[100:].sum(), 100)] and rewards[:100].any()
    assert env.ale.getInt("max_num_frames_per_episode") == 0  # ALE's own cap could fall inside a step


@pytest.mark.parametrize("holds", [1, 2, 3], ids=["no-op", "first press", "second press"])
def test_a_game_that_ends_while_a_life_starts_is_reported_and_a_clean_one_begins(holds):
    env = atari(preset="cleanrl")
    steps = next(step for step, (_, _, lost, _) in enumerate(play(env, 500), 1) if lost)

    def lose_the_game(_):
        while not env.ale.game_over():
            env.emulate(Action.FIRE)
        scores.append(env.score)

    scores = []
    after_call(env, "hold", holds, lose_the_game)
    env.next_episode()
    assert env.finished == [(scores[0], steps)]
    assert (env.ale.lives(), env.score, env.history) == (5, 0, [])
    assert (env.obs == env.obs[..., :1]).all()
    assert np.abs(env.obs[..., 0] - dqn.shrink(env.ale.getScreenGrayscale()).astype(int)).mean() < 0.5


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
    values = {name: x["cleanrl"] for name, x in dqn.PRESETS.items() if name != "buffer_size"}
    by_name, by_value = atari(preset="cleanrl"), atari(preset="pro", **values)
    assert list(play(by_name, 100)) == list(play(by_value, 100)) and np.array_equal(by_name.obs, by_value.obs)


def test_modes_and_difficulties_change_the_game_and_others_are_refused_with_those_that_it_has():
    envs = [atari(difficulty=x) for x in (None, 0, 1)]  # the last has a narrower paddle
    assert (
        len({env.hold(Action.FIRE).tobytes() for env in envs}) == 2 and atari(full_action_space=True).num_actions == 18
    )
    with pytest.raises(dqn.BadInput, match=r"--mode must be one of \[0, 4, 8, .*, 44\] in Breakout, not 1"):
        atari(mode=1)


@pytest.mark.parametrize(("game", "digits"), [("Asterix", (0x5E, 0x5F, 0x60)), ("VideoPinball", (0x34, 0x32, 0x30))])
def test_a_score_goes_on_counting_past_a_million(game, digits):
    env = atari(game)
    list(play(env, 30))
    for address, two_digits in zip(digits, (0x99, 0x99, 0x50), strict=True):
        env.ale.setRAM(address, two_digits)
    env.step(0)
    assert 999_950 <= env.score < 10**6
    for _, reward, *_ in play(env, 1500):
        assert 0 <= reward < 10_000
        if env.score >= 10**6:
            return
    pytest.fail("the score never rolled over")


def test_evaluation_asks_the_network_once_for_an_observation_that_keeps_coming():
    args, asked = dqn.checked(dqn.Args(max_episode_steps=200, eval_epsilon=0, eval_episodes=1)), []
    dqn.evaluate(args, lambda obs: asked.append(obs.numpy().tobytes()) or 0, 0, [], lambda: None)
    assert 0 < len(asked) == len(set(asked)) < 20


def test_evaluation_of_a_policy_that_never_fires_ends_at_the_cap():
    args, steps = dqn.checked(dqn.Args(max_episode_steps=300, eval_epsilon=0)), []
    assert dqn.evaluate(args, lambda obs: 0, 0, [], lambda: steps.append(1)) == [0, 0]
    assert len(steps) == 600
