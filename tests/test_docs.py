"""The manual's examples work, and its links lead somewhere."""

import math
import re
from pathlib import Path

import evidence
import pandas as pd
import pytest
import torch

import dqn_fr_atari as fr
import dqn_pro_atari as pro
from support.agents import ROOT, assert_same_run, changed_copy, logged, small_run, stopped_run, weights
from support.cuda_standin import pretend_cuda

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RECIPES = dict(re.findall(r"### (.*?)\n.*?```diff\n(.*?)```", (ROOT / "docs/add-your-own.md").read_text(), re.DOTALL))
QUICK = dict(total_timesteps=80, target_network_frequency=14, eval_episodes=0)


def cooked(name):
    """A copy of DQNPro with the recipe applied, all of it above the fold."""
    changes, top_half = {}, Path(pro.__file__).read_text().partition("# =====")[0]
    for hunk in re.split(r"@@ .* @@\n", RECIPES[name])[1:]:
        old, new = ("".join(x[1:] for x in hunk.splitlines(keepends=True) if x[0] != other) for other in "+-")
        assert old in top_half
        changes[old] = new
    return changed_copy(pro, changes)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return weights(small_run(pro, tmp_path_factory.mktemp("plain"), **QUICK))


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_changes_what_is_learned_and_resumes_exactly_even_under_graphs(name, plain, monkeypatch):
    mine = cooked(name)
    unbroken = small_run(mine, "unbroken", **QUICK)
    assert not torch.equal(weights(unbroken), plain)
    stopped_run(mine, 50, **QUICK)
    pretend_cuda(mine, monkeypatch.setattr)
    assert_same_run(small_run(mine, **QUICK, cuda_graphs=True), unbroken)


def test_the_recipes_do_what_they_say(tiny):
    ((_, c),) = logged(small_run(cooked("A c that adapts to the TD error"), "c", **QUICK), "losses/c")
    assert 0.2 / 2 < c < 0.2 / 1.9  # the running mean has begun to fall from 1
    adam = torch.load(stopped_run(cooked("Reset Adam at each sync"), 66, **QUICK) / "checkpoint.pt")["adam"]
    assert adam[0]["step"] == 2  # the updates since the sync at step 56
    as_fr = small_run(cooked("FR's penalty beside the pull"), "mine", c=math.inf, **QUICK)
    assert torch.equal(weights(as_fr), weights(small_run(fr, "fr", preset="pro", **QUICK)))


def test_the_snapshot_example_measures_distance_and_churn(tiny, capsys):
    flags = dict(snapshot_frequency=20, target_network_frequency=40, learning_rate=0.01, eval_episodes=0)
    small_run(pro, "runs/mine", **flags)
    capsys.readouterr()
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/runs.md").read_text(), re.DOTALL)[1], {})
    lines = re.findall(r"step (\d+): distance (\S+), greedy action changed in (\S+)%", capsys.readouterr().out)
    steps, distances, changed = zip(*([float(x) for x in line] for line in lines), strict=True)
    assert [step for step, x in zip(steps, distances, strict=True) if x > 0] == [60, 100]  # between syncs
    assert changed[1] == 0 < max(changed[2:])  # learning starts after step 40


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in target.read_text().lower().replace("'", "")


@pytest.mark.parametrize(
    ("study", "page"),
    [("small-period", "learning.md"), ("small-minatar", "learning.md"), ("four-rooms", "four-rooms.md")],
)
def test_the_tables_of_a_study_come_from_its_data(study, page, capsys):
    evidence.main(ROOT / "docs/data" / study)
    assert capsys.readouterr().out.strip() in (ROOT / "docs" / page).read_text()


def test_a_folder_that_holds_no_whole_study_is_refused(capsys):
    with pytest.raises(SystemExit, match="2"):
        evidence.main(ROOT / "docs/data/four-rooms-long")
    assert "with all four methods" in capsys.readouterr().err


def test_the_scores_of_the_quick_check_come_from_its_data():
    scores = pd.read_csv(ROOT / "docs/data/quick-check/runs.csv").pivot(index="method", columns="seed", values="score")
    for method in ("DQNPro", "FR"):
        assert (
            f"| {method} | {' | '.join(f'{x:.0f}' for x in scores.loc[method])} |"
            in (ROOT / "docs/learning.md").read_text()
        )


@pytest.mark.parametrize(
    ("scores", "row"),
    [
        (  # The margins are t(2) × 10 / √3 = 16.9, and t(4) × √(200 / 3) = 17.4.
            {("DQN", 5): [0, 10, 20], ("FR", 5): [-100, -90, -80], ("DQN", 6): [99]},
            "| FR, T = 5 | 3 | −90 ± 17 | −100 (−117 to −83) | 1.50 ± 0.00 |",
        ),
        (  # Two seeds give no interval.
            {("DQN", 5): [1, 2], ("FR", 5): [4, 6], ("FR with the pull", 5): [3, 3.4]},
            "| FR with the pull | 2 | 3.2 | +1.7 | −1.8 | 1.50 |",
        ),
    ],
)
def test_a_studys_table_by_hand(scores, row, capsys):
    runs, curves = ["run,method,game,state,score,config/target_network_frequency"], ["run,metric,value"]
    for (agent, period), seeds in scores.items():
        for score in seeds:
            name = f"r{len(runs)}"
            runs.append(f"{name},{agent} T={period},Maze-v0,finished,{score},{period}")
            curves += [f"{name},charts/target_update_norm,{x}" for x in (1, 2)] + [f"{name},charts/episodic_return,9"]
    Path("runs.csv").write_text("\n".join([*runs, "r99,FR T=5,Maze-v0,unfinished,,5"]))
    Path("curves.csv").write_text("\n".join(curves))
    evidence.main(Path())
    assert row in capsys.readouterr().out


def test_the_four_rooms_table_by_hand(capsys):
    returns = {"dql,0.9,0.5,,,": (0, 0.2), "tn,0.9,0.5,,,10": (-1, 1), "pro,0.9,0.5,,0.2,10": (-1, -1)}
    returns |= {"fr,0.9,0.5,1,,10": (0, 0, 9), "fr,0.9,0.5,1,,20": (0.5, 0.7)}  # only one setting has a third seed
    rows = [f"{setting},{seed},{x},0" for setting, seeds in returns.items() for seed, x in enumerate(seeds)]
    Path("results.csv").write_text("\n".join(["method,gamma,epsilon,kappa,c,period,seed,return,q_error", *rows]))
    evidence.main(Path())
    _, dql, *_, best_fr, lead = capsys.readouterr().out.splitlines()[-1].strip("| ").split(" | ")
    assert (dql, best_fr) == ("0.10 (0.00 to 0.20)", "0.60 (0.50 to 0.70)<br>κ = 1, T = 20")
    assert lead == "+0.50 (+0.50 to +0.50)"  # over DQL, and paired by seed
