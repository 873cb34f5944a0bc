"""docs/tuning.md, followed as written but with fewer and shorter runs."""

import csv
import re
import subprocess
import sys
from pathlib import Path

import dqn_gym
from dqnpro.scripts import ROOT
from support.launcher import ENVIRONMENT, program

BLOCKS = dict(re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/tuning.md").read_text(), re.DOTALL))


def changed(text, changes):
    for old, new in changes.items():
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    return text


def users_agent():
    changes = {}
    for hunk in re.split(r"@@ .* @@\n", BLOCKS["diff"])[1:]:
        old, new = ("".join(x[1:] for x in hunk.splitlines(keepends=True) if x[0] != other) for other in "+-")
        changes[old] = new
    return changed((ROOT / "dqn_gym.py").read_text(), changes)


def test_the_commands_lead_to_a_table_of_test_runs_beside_the_published_score():
    Path("my_agent.py").write_text(users_agent())
    for name in ("benchmark.sh", "plot_results.py"):
        Path(name).symlink_to(ROOT / name)
    shorter = {"0,1,2,3,4": "0", "--trials 6": "--trials 1", "25000": "1100 --eval-episodes 1"}
    path = program("bin/python", f'exec "{sys.executable}" "$@"')
    subprocess.run(["bash", "-e", "-c", changed(BLOCKS["sh"], shorter)], env=ENVIRONMENT | path, check=True)

    table = Path("figures/scores.md").read_text()
    assert [name for name in ("agent (tuned)", "DQN (tuned)", "CleanRL DQN", "-92", "gap=") if name not in table] == []
    trials = list(csv.DictReader(Path("figures/search.csv").read_text().splitlines()))
    assert len(trials) == 2 and Path("figures/search_gap.png").exists()
    assert table.count("(n=1)") == 2  # the test seed, and not the tuning seed


def test_the_optuna_example_ranks_runs_by_their_final_scores():
    names = {}
    exec(changed(BLOCKS["python"], {"25_000": "1100, eval_episodes=1", "n_trials=6": "n_trials=2"}), names)
    scores = [dqn_gym.final_score(folder) for folder in Path("runs").iterdir()]
    assert len(scores) == 2 and sorted(trial.value for trial in names["study"].trials) == sorted(scores)
