"""Dopamine's published training curves."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from dqnpro.errors import BadInput
from dqnpro.games import RANDOM_AND_HUMAN
from dqnpro.report.methods.method import Method, all_flags, tasks_of
from dqnpro.terminal import Note

AGENTS = {"DQN (Adam)": "DQN (Adam + MSE in JAX)", "C51": "C51", "Rainbow": "Rainbow"}  # their "DQN" has RMSProp
ITERATION = 250_000  # steps
PROTOCOL = {"sticky_actions": 0.25, "max_episode_steps": 27_000, "noop_max": 0, "fire_on_reset": False}
PROTOCOL |= {"terminal_on_life_loss": False, "full_action_space": False}
# The games whose ROM in ale-py 0.12.1 is not that of atari-py 0.2.6, which Gym used when these curves were made.
OTHER_ROMS = """
    Amidar Assault Atlantis BankHeist BattleZone Berzerk Centipede Defender DemonAttack DoubleDunk Gopher Gravitar
    IceHockey Krull KungFuMaster MsPacman NameThisGame Pitfall Riverraid RoadRunner Skiing SpaceInvaders Tennis
    Tutankham Venture VideoPinball WizardOfWor YarsRevenge
""".split()
Iterations = dict[str, pd.DataFrame]  # for each agent and iteration, the mean, min and max of its seeds' returns
Dopamine = dict[str, Iterations]  # by game


def read_dopamine(folder: Path) -> Dopamine:
    dopamine = {}
    for game in RANDOM_AND_HUMAN:
        path = folder / f"{game.lower()}.json"
        if path.exists():
            try:
                seeds = pd.DataFrame(json.loads(path.read_bytes())).groupby(["Agent", "Iteration"]).Value
                returns = seeds.agg(["mean", "min", "max"])
                dopamine[game] = {name: returns.loc[agent] for name, agent in AGENTS.items()}
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                raise BadInput(f"--dopamine: {path} does not hold Dopamine's curves ({error!r})") from error
    if not dopamine:
        raise BadInput(f"--dopamine must be a folder with files such as breakout.json, and {folder} has none")
    return dopamine


def comparable(dopamine: Dopamine, methods: list[Method], note: Note) -> Dopamine:
    """The curves, if the protocol that these methods share is theirs."""
    method = methods[0]
    usual_game = not method.settings.keys() & {"mode", "difficulty"}
    if not dopamine or (usual_game and PROTOCOL.items() <= all_flags(method).items()):
        if games := ", ".join(game for game in tasks_of(methods) if game in dopamine and game in OTHER_ROMS):
            note(f"Dopamine's curves probably come from another ROM of {games}, which can change the scores greatly")
        return dopamine
    note(f"Dopamine's curves are not comparable with {method.protocol}, and are left out there")
    return {}


def mean_over_games(curves: dict[str, Any], dopamine: Dopamine) -> Any:
    """The mean of a curve for each game, on the scale from random play to Rainbow's best."""
    scaled = []
    for game, values in curves.items():
        random, _ = RANDOM_AND_HUMAN[game]
        scaled.append((values - random) / (dopamine[game]["Rainbow"]["mean"].max() - random))
    return sum(scaled) / len(scaled)


def scalable(dopamine: Dopamine, methods: list[Method], note: Note) -> Dopamine:
    """The games that can be scaled to Rainbow's best and averaged."""
    reasons = {}
    for game in tasks_of(methods):
        if game not in dopamine:
            reasons[game] = "Dopamine's files lack it"
        elif dopamine[game]["Rainbow"]["mean"].max() <= RANDOM_AND_HUMAN[game][0]:
            reasons[game] = "Rainbow's best does not beat random play"
        elif not all(game in method.tasks for method in methods):
            reasons[game] = "not every method has a curve"
    if reasons:
        note("beside_rainbow leaves out " + ", ".join(f"{game} ({reason})" for game, reason in reasons.items()))
    return {game: dopamine[game] for game in tasks_of(methods) if game not in reasons}
