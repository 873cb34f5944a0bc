"""A search: its trials, and the test runs of its choices."""

import json
import shutil
from pathlib import Path

import pytest
from pytest import approx

from support.launcher import edit, in_process, stand_in
from support.reports import (
    curves,
    fake_run,
    legend,
    methods,
    pairs,
    report,
    searched,
    table,
    write_search,
    written,
)

TUNED = {"DQN (tuned)": 2, "DQNPro (tuned)": 2}


@pytest.fixture
def search():
    dqn = searched("dqn", [({"learning_rate": 0.001}, 70), ({"learning_rate": 0.01}, 50)], 0)
    values = [{"c": c, "learning_rate": rate} for c, rate in ((0.1, 0.001), (0.5, 0.01), (2.0, 0.1))]
    pro = searched("pro", list(zip(values, [60, 90, None], strict=True)), 1)
    write_search(dqn, pro)
    return dqn, pro


@pytest.mark.parametrize("source", ["runs", "data"])
def test_trials_are_listed_and_drawn_and_never_enter_a_score(search, source):
    report("runs", "--out", "data")
    assert pairs(source) == [["DQNPro (tuned)", "DQN (tuned)"]]
    assert table("scores")[["score", "runs", "diverged"]].values.tolist() == [[0.5, 2, 0]] * 2
    assert table("summary")[["chosen", "trials"]].values.tolist()[1] == ["c=0.5 learning_rate=0.01", 3]
    assert r"DQNPro (tuned): c=0.5 learning\_rate=0.01, chosen from 3 trials." in Path("figures/scores.md").read_text()
    assert r"{DQN (tuned): learning\_rate=0.001, chosen from 2 trials.}" in Path("figures/scores.tex").read_text()
    assert Path("figures/search.csv").read_text().splitlines()[3:] == [
        "runs,DQNPro (tuned),1,finished,1,60.0,False,Maze-v0,0.001,0.1",
        "runs,DQNPro (tuned),2,finished,1,90.0,True,Maze-v0,0.01,0.5",
        "runs,DQNPro (tuned),3,diverged,1,,False,Maze-v0,0.1,2.0",
    ]
    figures = report(source).figures
    assert legend(figures["search_learning_rate"]) == [*TUNED, "chosen", "a run diverged"]
    (axes,) = figures["search_c"]().axes
    assert [list(line.get_xdata()) for line in axes.lines] == [[0.1, 0.5, 2], [0.5], [2]]  # all, chosen, diverged
    assert curves(figures["search_c"])[0][:2] == [60, 90] and axes.get_xscale() == "log"


def test_a_former_choice_is_out_of_the_scores_even_if_a_stored_pair_has_it(search):
    dqn, pro = search
    report("runs", "--out", "runs/report")
    fake_run("dqn_gym", "Maze-v0", 0, [9], folder="runs/tuned/new/0", learning_rate=0.01)
    write_search(dqn | {"chosen": 1, "test_folder": "tuned/new"}, pro)
    assert "2 runs are of a former best trial" in report().err
    assert table("scores").score.tolist() == [9, 0.5] and len(table("runs")) == 10


def test_a_search_that_has_not_chosen_has_only_trials(search):
    write_search(*(entry | {"chosen": None, "test_folder": None} for entry in search))
    result = report()
    assert result.status == 0 and "no test run" in result.err and "scores.csv" not in written()
    assert legend(result.figures["search_learning_rate"]) == ["DQN", "DQNPro", "a run diverged"]


def test_any_part_of_a_search_is_known(search):
    assert methods("runs/tuned") == TUNED and methods("runs/trials/pro1", "runs/tuned/pro/0") == {"DQNPro (tuned)": 1}


def test_two_pairs_of_one_search_list_each_trial_once(search):
    report("runs", "--out", "data/one")
    shutil.copytree("data/one", "data/two")
    assert methods("data") == TUNED and table("search").runs.tolist() == [1] * 5


def test_tuned_and_untuned_methods_keep_to_their_own_baselines(search):
    for c in ("inf", 1.0):
        fake_run("dqn_gym", "Maze-v0", folder=f"runs/plain/{c}", c=c)
    assert sorted(pairs()) == [["DQNPro", "DQN"], ["DQNPro (tuned)", "DQN (tuned)"]]


def test_a_users_script_meets_the_tuned_dqn_that_has_its_other_settings():
    entries = []
    for gamma, rate in ((0.9, 0.001), (0.99, 0.01)):
        entries.append(searched(f"dqn{gamma}", [({"learning_rate": rate}, 1)], 0, "dqn_atari", gamma=gamma))
        entries.append(searched(f"mine{gamma}", [({"learning_rate": 0.1, "gap": rate}, 1)], 0, "mine", gamma=gamma))
    write_search(*entries)
    expected = [[f"mine γ={gamma} (tuned)", f"DQN γ={gamma} (tuned)"] for gamma in (0.9, 0.99)]
    assert pairs() == pairs("runs", "--baseline", "DQN") == expected


def test_tuned_methods_that_differ_only_in_their_choices_show_them():
    write_search(*(searched(f"dqn{rate}", [({"learning_rate": rate}, 1)], 0) for rate in (0.001, 0.01)))
    assert list(methods()) == ["DQN learning_rate=0.001 (tuned)", "DQN learning_rate=0.01 (tuned)"]


def test_a_method_that_is_tuned_apart_on_each_game_is_one_method_with_two_choices():
    entries, rates = [], (0.001, 0.01)
    for chosen, game in enumerate(["Hall-v0", "Maze-v0"]):
        trials = [{"values": {"learning_rate": x}, "folder": f"trials/{x}", "score": x} for x in rates]
        entry = {"name": "dqn", "ranges": {"learning_rate": [1e-4, 1]}, "trials": trials, "chosen": chosen}
        entries.append(entry | {"test_folder": f"tuned/{chosen}", "tune_games": [game], "test_games": [game]})
        for rate in rates:
            fake_run("dqn_gym", game, 100, folder=f"runs/trials/{rate}/{game}", learning_rate=rate)
        fake_run("dqn_gym", game, folder=f"runs/tuned/{chosen}/{game}", learning_rate=rates[chosen])
    write_search(*entries)
    assert methods() == {"DQN (tuned)": 2}
    assert table("summary").chosen.item() == "learning_rate=0.001 on Hall-v0; learning_rate=0.01 on Maze-v0"
    trials = table("search")
    assert trials.games.tolist() == 2 * ["Hall-v0"] + 2 * ["Maze-v0"] and trials.chosen.tolist() == [1, 0, 0, 1]


def test_only_leaves_out_the_trials_of_other_methods(search):
    assert methods("runs", "--only", "DQN") == {"DQN (tuned)": 2} and set(table("search").method) == {"DQN (tuned)"}


def test_a_real_study_with_a_search_a_label_and_a_run_that_left_no_record():
    edit(stand_in(), "json.dumps(asdict(args)))", 'json.dumps(asdict(args) | {"format": 1, "algorithm": "mine"}))')
    Path("my.sweep").write_text("every_run games=CartPole-v1 seeds=0,3 trials=1\nruns stand_in.py label=Ours c=0.01:1")
    assert in_process("my.sweep", "--out", "runs").returncode == 0
    (lost,) = Path().glob("runs/tuned/*/*__3")
    shutil.rmtree(lost)
    (method,) = json.loads(Path("runs/search.json").read_text())["methods"]
    assert methods() == {"Ours (tuned)": 1} and table("summary").unfinished.item() == 1
    trials = table("search")
    assert trials.score.tolist() == approx([trial["score"] for trial in method["trials"]])
    assert trials.index[trials.chosen].item() == method["chosen"]
    assert table("summary").chosen.item() == f"c={method['trials'][method['chosen']]['values']['c']}"


def test_a_search_figure_has_no_path_in_its_title(search):
    assert report(Path("runs").resolve()).figures["search_c"]().axes[0].get_title() == "Maze-v0"
