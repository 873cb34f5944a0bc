"""The table "Beside Dopamine", from the runs' own logs, since it needs every episode and not a binned curve."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from study_tables import markdown

from dqnpro.report.published.dopamine import ITERATION
from dqnpro.runs.folder import RunFolder, find_runs

MARGIN = 0.15
# The range of five seeds in the first and in the second iteration, and the second's mean. These figures are from
# baselines/atari/data in google/dopamine, by The Dopamine Authors (Apache-2.0). DQN is "DQN (Adam + MSE in JAX)".
PUBLISHED = {
    ("DQN", "BankHeist"): ((22.23, 30.55), (138.82, 149.79, 144.35)),
    ("DQN", "Breakout"): ((1.71, 1.9), (6.36, 6.63, 6.52)),
    ("DQN", "MsPacman"): ((444.98, 508.72), (998.24, 1084.08, 1037.36)),
    ("DQN", "Qbert"): ((226.54, 246.0), (431.85, 466.92, 447.47)),
    ("Rainbow", "BankHeist"): ((12.98, 13.94), (12.88, 15.65, 14.55)),
    ("Rainbow", "Breakout"): ((1.69, 1.78), (4.15, 5.13, 4.52)),
    ("Rainbow", "MsPacman"): ((412.1, 472.06), (1122.49, 1440.35, 1244.24)),
    ("Rainbow", "Qbert"): ((194.2, 201.65), (417.68, 461.89, 450.56)),
}
# By script: our name for it, and the agent of Dopamine's that it should agree with.
SCRIPTS = {
    "dopamine_dqn": ("DQN", "DQN"),
    "dopamine_dqn_old_rom": ("DQN on the old ROM", "DQN"),
    "control": ("Stable-Baselines3's DQN", "DQN"),
    "rainbow_pro_atari": ("Rainbow", "Rainbow"),
    "dopamine_dqn_pro": ("DQNPro", ""),
}


def episodes_in(folder: Path) -> Iterator[tuple[str, str, pd.Series]]:
    """Each run's script and game, and its returns by the step at which their episodes ended."""
    for run in map(RunFolder, find_runs(folder)):
        rows = pd.DataFrame(run.log().rows("charts/episodic_return")).set_index("global_step")
        yield run.config["algorithm"], run.config["env_id"], rows["charts/episodic_return"]
    for path in sorted(folder.rglob("monitor.csv")):  # in a folder that is named after the game
        rows = pd.read_csv(path, skiprows=1)
        yield "control", path.parent.name, rows.r.set_axis(rows.l.cumsum())


def names_in(folder: Path) -> dict[str, str]:
    """The table's names for the copies of our agents, which the report names after their scripts."""
    return {script: SCRIPTS[script][0] for script, *_ in episodes_in(folder) if script.startswith("dopamine_")}


def figure(score: float) -> str:
    return f"{score:,.{int(score < 10)}f}"


def agrees(score: float, low: float, high: float, mean: float) -> bool:
    return low <= score <= high or abs(score - mean) <= MARGIN * mean


def beside_dopamine(folder: Path) -> str:
    """A cell has a figure for each seed. A run that was stopped early has a row of its own."""
    iterations, rows = defaultdict(list), []
    for script, game, returns in episodes_in(folder):
        means = returns.groupby((returns.index - 1) // ITERATION).mean()
        iterations[game, script, round(returns.index[-1], -4)].append(means)
    for game, script, steps in sorted(iterations, key=lambda key: (key[0], list(SCRIPTS).index(key[1]), -key[2])):
        name, peer = SCRIPTS[script]
        first, second = zip(*iterations[game, script, steps], strict=True)
        theirs, (low, high, mean) = PUBLISHED[peer or "DQN", game]
        agreeing = f"{sum(agrees(score, low, high, mean) for score in second)} of {len(second)}"
        ours = [" / ".join(map(figure, scores)) for scores in (first, second)]
        ranges = ["–".join(map(figure, ends)) for ends in (theirs, (low, high))]
        verdict = agreeing if peer and steps == 2 * ITERATION else ""
        rows.append([game, name, f"{steps:,}", ours[0], ranges[0], ours[1], ranges[1], verdict])
    header = [
        "game",
        "agent",
        "steps",
        "first iteration",
        "Dopamine's",
        "second iteration",
        "Dopamine's",
        "runs that agree",
    ]
    return markdown(header, rows)
