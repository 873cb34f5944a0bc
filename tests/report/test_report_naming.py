"""Which runs make a method or a task, and what each is called."""

import json
import shutil
from pathlib import Path

from pytest import approx

from support.reports import ROOT, edit_config, fake_run, fake_seeds, legend, methods, pairs, report, table, written


def with_code(folder, *sources):
    for name, source in zip(["script.py", "script-500.py"], sources, strict=False):
        (folder / name).write_text(source)
    return folder


def test_methods_are_named_by_what_differs():
    fake_run("dqn_pro_atari", track=True, exp_name="other")
    fake_run("dqn_pro_atari", seed=1)
    fake_run("dqn_pro_atari", c=1.0)
    fake_run("mine", depth=10)
    fake_run("mine", depth=9)
    assert list(methods().items()) == [
        ("DQNPro c=0.2", 2),
        ("DQNPro c=1", 1),
        ("mine depth=9", 1),
        ("mine depth=10", 1),
    ]


def test_names_have_three_digits_unless_more_were_typed_or_are_needed():
    for c in (0.005477225575, 0.9999, 2.00000011, 2.00000012):
        fake_run("dqn_pro_atari", c=c)
    assert [name.removeprefix("DQNPro c=") for name in methods()] == ["0.00548", "0.9999", "2.00000011", "2.00000012"]


def test_a_run_from_before_a_users_flag_has_its_default():
    fake_run(scores=[1])
    fake_run("dqn_pro_atari", scores=[1])
    fake_run("dqn_pro_atari", seed=1, scores=[3], grad_clip=0.0)
    assert methods() == {"DQN": 1, "DQNPro": 2}
    edit_config(fake_run("dqn_pro_atari", scores=[9], grad_clip=0.0), grad_clip=10.0)
    assert list(methods()) == ["DQN", "DQNPro grad_clip=0", "DQNPro grad_clip=10"]
    assert table("gain").values.tolist() == [["DQNPro grad_clip=0", "DQN", "Freeway", approx(100)]]


def test_an_old_run_is_kept_apart_if_a_new_flag_has_had_two_defaults():
    fake_run()
    for default in (1, 2):
        fake_run(seed=default, depth=default)
    assert list(methods()) == ["DQN", "DQN depth=1", "DQN depth=2"]


def test_edited_code_is_another_method_even_on_the_same_seed():
    with_code(fake_run("mine", scores=[1]), "loss = x**2")
    with_code(fake_run("mine", seed=1, scores=[1]), "# Squared.\nloss = (x ** 2)")
    assert methods() == {"mine": 2}
    with_code(fake_run("mine", scores=[5]), "loss = abs(x)")
    with_code(fake_run("mine", seed=2, scores=[9]), "loss = x**2", "loss = abs(x)")  # resumed under the second
    assert "--pool-code" in report().err
    summary = table("summary").sort_values("mean")
    assert summary[["runs", "mean"]].values.tolist() == [[2, approx(1)], [1, approx(5)], [1, approx(9)]]
    before, after, both = (set(name.removeprefix("mine code=").split("+")) for name in summary.method)
    assert before | after == both and len(both) == 2
    assert methods("runs", "--pool-code") == {"mine": 3}


def test_our_script_keeps_its_name_beside_an_edit_and_each_meets_its_own_baseline():
    ours = (ROOT / "dqn_gym.py").read_text()
    for source in (ours, ours + "edited = True\n"):
        for c in ("inf", 1.0):
            with_code(fake_run("dqn_gym", c=c), source)
    unedited, (pro, dqn) = pairs()
    assert unedited == ["DQNPro", "DQN"] and pro.startswith("DQNPro code=") and pro.split()[1] == dqn.split()[1]


def test_a_stored_run_of_unknown_code_pools_with_the_only_version_and_counts_once_among_several():
    first = with_code(fake_run("mine"), "a = 1")
    with_code(fake_run("mine", seed=1), "a = 2")
    report("runs", "--pool-code", "--out", "old")
    table("runs", "old").drop(columns="code").to_csv("old/runs.csv", index=False)  # as 0.2.0 wrote it
    assert "pools stored runs whose script.py differs" in report("old").err
    assert methods("old") == methods("old", first) == {"mine": 2}
    assert list(methods("old", "runs").values()) == [1, 1]


def on_maze(seed, score, size=5, code=1, given=False, **flags):
    folder = fake_run("dqn_gym", "Maze-v0", seed, [score], env_kwargs={"size": size} if given else {}, **flags)
    return edit_config(folder, environment={"kwargs": {"size": size, "walls": True}, "code": code})


def scores(*words):
    report("runs", *words)
    return table("scores")[["method", "game", "score"]].values.tolist()


def test_an_environment_with_other_arguments_is_another_task():
    fake_run("dqn_gym", "Maze-v0", 0, [1])  # from before the arguments were recorded
    on_maze(1, 3)
    assert scores() == [["DQN", "Maze-v0", 2]]
    on_maze(1, 100, size=9, given=True)
    on_maze(1, 7, size=7, given=True, c=1.0)
    expected = [["DQN", "Maze-v0 size=5", 2], ["DQN", "Maze-v0 size=9", 100], ["DQNPro", "Maze-v0 size=7", 7]]
    assert scores() == scores("--pool-code") == expected and "improvement.csv" not in written()
    shutil.rmtree("runs")
    report("figures")
    assert table("scores")[["method", "game", "score"]].values.tolist() == expected


def test_an_edited_environment_is_another_task():
    on_maze(0, 1, code=10)
    on_maze(1, 100, code=11)
    assert scores() == [["DQN", "Maze-v0 code=x0000000a", 1], ["DQN", "Maze-v0 code=x0000000b", 100]]
    assert "Maze-v0 is 2 tasks" in report().err and scores("--pool-code") == [["DQN", "Maze-v0", 50.5]]


def test_a_users_baseline_names_and_order():
    for score, script in enumerate(["dqn_atari", "dqn_pro_atari", "mine"], 1):
        fake_seeds([score], script)
    words = "runs --baseline Ours --rename mine Ours DQN Nature --order mine DQNPro"
    assert list(methods(*words.split())) == ["Ours", "DQNPro", "Nature"]
    gains = table("gain").drop(columns="game").values.tolist()
    assert gains == [["DQNPro", "Ours", approx(-50)], ["Nature", "Ours", approx(-200)]]
    report("runs", "--rename", "DQNPro", "Ours", "mine", "DQNPro")  # a name decides nothing
    assert table("gain").values.tolist() == [["Ours", "DQN", "Freeway", approx(100)]]


def test_a_baseline_that_has_variants():
    for period in (100, 500):
        for script in ("dqn_atari", "mine"):
            fake_run(script, target_network_frequency=period)
    assert pairs("runs", "--baseline", "DQN") == [["mine T=100", "DQN T=100"], ["mine T=500", "DQN T=500"]]
    others = ("DQN T=500", "mine T=100", "mine T=500")
    assert pairs("runs", "--baseline", "DQN T=100") == [[method, "DQN T=100"] for method in others]
    result = report("runs", "--rename", "mine", "Ours", "DQN T=100", "Short")
    assert table("summary").method.tolist() == ["Short", "DQN T=500", "Ours T=100", "Ours T=500"]
    assert legend(result.figures["score_against_period"]) == ["DQN", "Ours"]


def test_a_name_leaves_out_what_its_algorithms_methods_share():
    fake_run("dqn_gym", "Maze-v0", bootstrap="online", kappa=1.0, target_network_frequency=500)
    for lam in (1, 10):
        fake_run("gym_copy", "Maze-v0", bootstrap="target", kappa=0.0, lam=lam, target_network_frequency=50)
    assert list(methods()) == ["FR", "gym_copy lam=1", "gym_copy lam=10"]


def labelled(label, varied, *arguments, **flags):
    folder = fake_run(*arguments, folder=f"runs/{len(list(Path().glob('runs/*')))}/run", **flags)
    (folder.parent / "label.json").write_text(json.dumps({"label": label, "flags": varied}))
    return folder


def test_a_label_is_followed_by_its_lines_flags_and_is_stored():
    for lam in (1, 10):
        labelled("=CHAIN", ["target_network_frequency", "lam"], "mine", lam=lam, target_network_frequency=50)
    fake_run("mine", lam=0, target_network_frequency=50)
    names = ["'=CHAIN T=50 lam=1", "'=CHAIN T=50 lam=10", "mine"]
    assert list(methods("runs", "--out", "figures")) == names == list(methods("figures"))
    assert list(methods("runs/1")) == names[1:2]
    assert list(methods("runs", "--rename", "=CHAIN", "Ours", "lam", "λ", "T", "K"))[0] == "Ours K=50 λ=1"


def test_an_edited_label_is_the_same_run():
    folder = labelled("Old", [])
    report()
    (folder.parent / "label.json").write_text('{"label": "New", "flags": []}')
    assert report().err == "" and table("runs").label.tolist() == ["New"]


def test_methods_that_share_a_label_are_still_told_apart():
    for c in ("inf", 0.1):
        labelled("Pro", ["c"], "dqn_pro_atari", c=c)
    for gamma in (0.9, 0.99):
        labelled("A", [], "mine", gamma=gamma)
    for script in ("dqn_per_atari", "dqn_fr_atari"):
        labelled("B", [], script)
    assert set(methods()) == {"Pro c=inf", "Pro c=0.1", "A γ=0.9", "A γ=0.99", "B (PER)", "B (FR)"}


def test_only_keeps_methods_under_the_same_names_and_runs_csv_keeps_all():
    for period in (100, 500):
        for script in ("dqn_atari", "dqn_pro_atari", "mine"):
            fake_run(script, target_network_frequency=period)
    result = report("runs", "--only", "mine", "DQN T=100", "--order", "DQNPro")
    assert table("summary").method.tolist() == ["DQN T=100", "mine T=100", "mine T=500"]
    assert legend(result.figures["learning_curves"]) == table("summary").method.tolist() and len(table("runs")) == 6
