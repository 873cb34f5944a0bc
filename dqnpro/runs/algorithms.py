"""What a run's flags say about it: its algorithm, its settings and its protocol."""

import math
from typing import Any, NamedTuple

Settings = dict[str, Any]  # by the flag's name in config.json


class Algorithm(NamedTuple):
    """The update rule of a run, which its script and flags decide. A method is an algorithm with its settings."""

    base: str = "dqn"  # or polyak, per, c51, rainbow, or the file name of a user's script
    double: bool = False
    online: bool = False  # it bootstraps from the online network
    penalty: bool = False  # FR's penalty on the outputs
    pull: bool = False  # DQNPro's proximal step

    @property
    def name(self) -> str:
        stem = self.base.removesuffix(".py")
        return ALGORITHMS.get(self, self.base if stem in ALGORITHMS.values() else stem)

    @property
    def baseline(self) -> "Algorithm | None":
        if self.pull:
            return self._replace(pull=False)
        if self.penalty:
            return self._replace(penalty=False, online=False)
        return Algorithm() if self.double else None


ALGORITHMS = {
    Algorithm():                                     "DQN",
    Algorithm(pull=True):                            "DQNPro",
    Algorithm(double=True):                          "DDQN",
    Algorithm(double=True, pull=True):               "DDQNPro",
    Algorithm(online=True):                          "DQL",
    Algorithm(online=True, pull=True):               "DQL with the pull",
    Algorithm(online=True, penalty=True):            "FR",
    Algorithm(online=True, penalty=True, pull=True): "FR with the pull",
    Algorithm(penalty=True):                         "DQN + output penalty",
    Algorithm(penalty=True, pull=True):              "DQNPro + output penalty",
    Algorithm(double=True, penalty=True):            "DDQN + output penalty",
    Algorithm(double=True, penalty=True, pull=True): "DDQNPro + output penalty",
    Algorithm("polyak"):                             "Polyak",
    Algorithm("per"):                                "PER",
    Algorithm("c51"):                                "C51",
    Algorithm("c51", pull=True):                     "C51 Pro",
    Algorithm("rainbow"):                            "Rainbow",
    Algorithm("rainbow", pull=True):                 "Rainbow Pro",
}  # fmt: skip
# Our scripts, with the flags that choose each one's algorithm.
SCRIPTS = {
    "dqn_atari": [],
    "dqn_pro_atari": ["c"],
    "ddqn_pro_atari": ["c"],
    "dqn_fr_atari": ["kappa", "bootstrap"],
    "dqn_per_atari": [],
    "rainbow_pro_atari": ["c", "n_step", "prioritised"],
    "dqn_gym": ["c", "kappa", "bootstrap", "double"],
}

PERIOD = "target_network_frequency"
SYMBOLS = {PERIOD: "T", "kappa": "κ", "gamma": "γ", "end_e": "ε", "tau": "τ", "total_timesteps": "steps"}
PROTOCOL = """preset total_timesteps sticky_actions max_episode_steps eval_epsilon noop_max fire_on_reset
    terminal_on_life_loss full_action_space mode difficulty""".split()
# Flags that older runs lack, with the values that those runs had.
USUAL: Settings = {"n_step": 1, "gradient_steps": 1, "full_action_space": False, "mode": None, "difficulty": None}
USUAL |= {"hidden_sizes": None, "obs_layout": "auto"}
USUAL_BY_PRESET: dict[str, Settings] = {
    "pro": {"noop_max": 0, "fire_on_reset": False, "terminal_on_life_loss": False},
    "cleanrl": {"noop_max": 30, "fire_on_reset": True, "terminal_on_life_loss": True},
    "rainbow": {"noop_max": 0, "fire_on_reset": False, "terminal_on_life_loss": True},
    "atari100k": {"noop_max": 30, "fire_on_reset": False, "terminal_on_life_loss": True},
}
# The mode that ALE starts a game in, where that is not 0.
FIRST_MODES = {"BattleZone": 1, "Berzerk": 1, "Centipede": 22, "Defender": 1, "DemonAttack": 1, "NameThisGame": 8}


def usual(flags: Settings) -> Settings:
    return USUAL | USUAL_BY_PRESET.get(flags.get("preset", ""), {})


def algorithm_of(script: str, flags: Settings) -> Algorithm:
    if script not in SCRIPTS:
        return Algorithm(f"{script}.py")
    if script == "dqn_per_atari":
        return Algorithm("per")
    own = {flag: flags[flag] for flag in SCRIPTS[script] if flag in flags}
    pull = own.get("c", math.inf) != math.inf
    if script == "rainbow_pro_atari":
        return Algorithm("c51" if own.get("n_step") == 1 and not own.get("prioritised") else "rainbow", pull=pull)
    online = own.get("bootstrap") == "online"
    double = own.get("double", script == "ddqn_pro_atari") and not online  # without a target, the flag does nothing
    algorithm = Algorithm(double=double, online=online, penalty=bool(own.get("kappa")), pull=pull)
    return Algorithm("polyak") if algorithm == Algorithm() and flags.get("tau", 1) < 1 else algorithm


def strengths(algorithm: Algorithm) -> set[str]:
    """The flags that select this algorithm and also have a value that matters, such as c for DQNPro."""
    rainbow = algorithm.base == "rainbow"
    has = {"c": algorithm.pull, "kappa": algorithm.penalty, "n_step": rainbow, "prioritised": rainbow}
    return {flag for flag in has if has[flag]}


def settings_of(script: str, game: str, flags: Settings) -> Settings:
    """The flags that define a method, without those of the task and those that its algorithm or preset implies."""
    algorithm = algorithm_of(script, flags)
    implied = {flag for flag, value in (usual(flags) | {"tau": 1}).items() if flags.get(flag) == value}
    if "sticky_actions" in flags:  # on Atari, these are the game as it starts
        implied |= {flag for flag, x in (("mode", FIRST_MODES.get(game, 0)), ("difficulty", 0)) if flags.get(flag) == x}
    implied.update(SCRIPTS.get(script, []), ["env_kwargs"])
    implied -= strengths(algorithm)
    if algorithm == Algorithm(online=True):  # DQL has no target network
        implied.add(PERIOD)
    kept = {flag: x for flag, x in flags.items() if flag not in implied}
    # Twelve digits survive a spreadsheet, so a stored run still equals its folder.
    return {flag: float(f"{x:.12g}") if isinstance(x, float) else x for flag, x in kept.items()}


def protocol_of(settings: Settings) -> Settings:
    protocol = {flag: settings[flag] for flag in PROTOCOL if flag in settings}
    if isinstance(protocol.get("mode"), str):  # a user's own flag: ALE's modes are numbers
        del protocol["mode"]
    return protocol


def describe(settings: Settings) -> str:
    texts = {flag: f"{x:.12g}" if isinstance(x, float) else x for flag, x in settings.items()}
    return " ".join(f"{SYMBOLS.get(flag, flag)}={text}" for flag, text in texts.items())
