"""The game built the usual, slow way."""

import gymnasium as gym
from ale_py import ALEState
from stable_baselines3.common import atari_wrappers as sb3


def wrapped(game, ours):
    """The usual stack of wrappers, on an emulator in the state that ours started from."""
    args = ours.args
    options = {name: getattr(args, name) for name in ("full_action_space", "mode", "difficulty")}
    options |= dict(obs_type="grayscale", frameskip=1, repeat_action_probability=args.sticky_actions)
    env = gym.make(f"ALE/{game}-v5", **options)
    env.unwrapped.ale.restoreState(ALEState(ours.origin["ale"].numpy().tobytes()))
    env.unwrapped.np_random.bit_generator.state = ours.origin["rng"]
    env = sb3.MaxAndSkipEnv(sb3.NoopResetEnv(env, args.noop_max) if args.noop_max else env)
    env = sb3.EpisodicLifeEnv(env) if args.terminal_on_life_loss else env
    env = sb3.FireResetEnv(env) if args.fire_on_reset else env
    return gym.wrappers.FrameStackObservation(gym.wrappers.ResizeObservation(env, (84, 84)), 4)
