"""The examples of docs/tuning.md."""

import re
from collections import Counter
from pathlib import Path

import dqn_gym
from dqnpro.scripts.kept import ROOT
from support.launcher import edit, planned, stand_in

BLOCKS = dict(re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/tuning.md").read_text(), re.DOTALL))


def changed(text, changes):
    for old, new in changes.items():
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    return text


def test_the_study_file_gives_each_method_the_same_number_of_trials():
    edit(stand_in("my_agent.py"), "c: float", "gap: float = 0.5\n    learning_rate: float = 1.0\n    c: float")
    Path("tuned.sweep").write_text(BLOCKS["text"])
    assert Counter(name for name, _ in planned("tuned.sweep")) == {"dqn_gym": 3 * 16 * 2, "my_agent": 16 * 2}


def test_the_optuna_example_ranks_runs_by_their_final_scores():
    names = {}
    exec(changed(BLOCKS["python"], {"25_000": "1100, eval_episodes=1", "n_trials=6": "n_trials=2"}), names)
    scores = [dqn_gym.final_score(folder) for folder in Path("runs").iterdir()]
    assert len(scores) == 2 and sorted(trial.value for trial in names["study"].trials) == sorted(scores)
