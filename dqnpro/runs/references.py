"""Each task's fixed low and high score, between which its scores are normalised. None depends on a report's runs."""

import json
from typing import Any, NamedTuple

from dqnpro.games import RANDOM_AND_HUMAN
from dqnpro.runs.algorithms import Settings, protocol_of

# The scales, as tables and axes name them before the word "score". Scores on two scales are never averaged.
HUMAN = "human-normalised"
THRESHOLD = "threshold-normalised"
PUBLISHED_DQN = "DQN-normalised"
USERS = "reference-normalised"  # by the file that --reference names
MEANINGS = {
    HUMAN: "0 is random play, and 1 is a human's score",
    THRESHOLD: "0 is random play, and 1 is Gymnasium's reward threshold",
    PUBLISHED_DQN: "0 is random play, and 1 is the DQN of Young and Tian (2019) at a million steps",
    USERS: "0 and 1 are the low and the high score in the --reference file",
}
ATARI_TIME_LIMIT = 27_000  # steps, which are 30 minutes of play
DEFAULT_TIME_LIMIT = 10_000  # steps; dqn_gym.py's, for an environment that registers none


class Reference(NamedTuple):
    low: float  # normally the score of random play
    high: float
    scale: str


class Shipped(NamedTuple):
    """A reference, and the form of the environment for which it holds."""

    reference: Reference
    time_limit: int = DEFAULT_TIME_LIMIT
    kwargs: dict[str, Any] = {}  # as the environment is registered


def minatar(random: float, dqn: float, game: str) -> Shipped:
    return Shipped(Reference(random, dqn, PUBLISHED_DQN), kwargs={"game": game, "use_minimal_action_set": False})


# Random play is what tools/random_play.py measured, with Gymnasium 1.4.0 and MinAtar 1.0.15. For MinAtar, the high
# score is the training return, over 30 seeds, of a DQN that makes four times as many updates as our preset.
SHIPPED = {
    "Acrobot-v1": Shipped(Reference(-498.0, -100, THRESHOLD), time_limit=500),
    "CartPole-v0": Shipped(Reference(22.5, 195, THRESHOLD), time_limit=200),
    "CartPole-v1": Shipped(Reference(22.5, 475, THRESHOLD), time_limit=500),
    "MountainCar-v0": Shipped(Reference(-200, -110, THRESHOLD), time_limit=200),
    "MinAtar/Asterix-v0": minatar(0.48, 7, "asterix"),
    "MinAtar/Breakout-v0": minatar(0.51, 9, "breakout"),
    "MinAtar/Freeway-v0": minatar(0.14, 48, "freeway"),
    "MinAtar/Seaquest-v0": minatar(0.10, 1, "seaquest"),
    "MinAtar/SpaceInvaders-v0": minatar(2.91, 33, "space_invaders"),
}


def built_in_reference(game: str, settings: Settings, env_kwargs: str | None) -> Reference | None:
    """Ours hold only for the usual form of a task: other arguments, modes or time limits make it another task."""
    if game in RANDOM_AND_HUMAN:
        protocol = protocol_of(settings)
        usual_game = "sticky_actions" in protocol and not protocol.keys() & {"mode", "difficulty"}
        usual_limit = protocol.get("max_episode_steps") == ATARI_TIME_LIMIT
        return Reference(*RANDOM_AND_HUMAN[game], HUMAN) if usual_game and usual_limit else None
    if game not in SHIPPED:
        return None
    reference, time_limit, kwargs = SHIPPED[game]
    usual_limit = settings.get("max_episode_steps") in (None, time_limit)
    usual_kwargs = json.loads(env_kwargs or "{}").items() <= kwargs.items()
    return reference if usual_limit and usual_kwargs else None
