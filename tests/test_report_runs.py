"""Which runs the report uses, and which method each one is."""

import json
import shutil
from pathlib import Path

import pytest
from pytest import approx

import plot_results as plot
from reports import append, curves, drawn, fake_run, fake_seeds, figures, legend, read, report, table
from support.agents import every_learner

FR = {"bootstrap": "online", "kappa": 1.0}


def methods():
    return list(read()[0].method.unique())


def edit_config(folder, without=(), **defaults):
    config = json.loads((folder / "config.json").read_text())
    config = {key: x for key, x in config.items() if key not in without}
    (folder / "config.json").write_text(json.dumps(config | {"defaults": config | defaults}))


def test_linked_folders_are_counted_once():
    one, *_ = (fake_run(seed=seed) for seed in range(3))
    Path("links").mkdir()
    Path("links/one").symlink_to(one.resolve())
    report("links")
    assert table("summary").runs.item() == 1
    for name, target in (("all", "../runs"), ("loop", "."), ("broken", "nowhere")):
        Path("links", name).symlink_to(target)
    assert report("links", "runs").err == "note: links/broken: left out, since this link leads nowhere\n"
    assert table("summary").runs.item() == 3


def test_a_diverged_run_loses_and_n_counts_the_scores_used():
    fake_seeds([2000, None, None, None], "dqn_pro_atari", "Pooyan")
    fake_seeds([990, 1000, 1000, 1010], game="Pooyan")
    report("runs")
    assert table("improvement").set_index("method").probability.to_dict() == {"DQN": 0.75, "DQNPro": 0.25}
    assert table("scores").runs.tolist() == [4, 1]
    assert "| 2000.0 (n=1, 3 diverged) |" in Path("figures/scores.md").read_text()
    assert r"$1000 \pm 8$ (4) & $2000^\dagger$ (1)" in Path("figures/scores.tex").read_text()


def test_a_diverged_run_loses_even_to_one_below_random_play_and_ties_with_another():
    fake_seeds([None], "dqn_pro_atari", "Skiing")
    fake_seeds([-1, None], game="Skiing")
    assert plot.improvement_table(read()[0]).probability.tolist() == [0.75, 0.25]


@pytest.mark.parametrize("lost", [1, 2, 3, 6], ids="a game,an evaluation,a step,everything".split(","))
def test_a_log_that_was_copied_in_part_gives_no_final_score(lost):
    fake_run(scores=[1, 2])
    log = fake_run(seed=1, scores=[9, 9]) / "metrics.jsonl"
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:-lost]))
    runs, notes = read()
    assert plot.summary_table(runs).loc[0, ["runs", "mean"]].tolist() == approx([1, 2])
    assert "its log breaks off" in notes and "1 of 2 truncated" in legend(figures(runs)["learning_curves"])[0]


def test_a_log_torn_within_its_only_evaluation_gives_no_final_score():
    log = fake_run() / "metrics.jsonl"
    log.write_text(log.read_text()[:-9])
    assert read()[0].state.item() == "truncated"


def test_unfinished_runs_are_drawn_as_far_as_they_have_got_and_have_no_final_score():
    long = {"total_timesteps": 2000, "eval_frequency": 1000, "learning_starts": 0}
    append(fake_run(scores=[1], **long), *2 * [{"global_step": 2000, "eval/episodic_return": 0}])
    fake_run(seed=1, scores=[3], end="checkpoint.pt", **long)
    (fake_run("dqn_pro_atari", end="script.py", **long) / "metrics.jsonl").unlink()
    draw = figures(read(unfinished=True)[0])["learning_curves"]
    assert curves(draw) == [approx([2 * 29.6, 0])]
    assert legend(draw) == ["DQN, evaluation (1 of 2 unfinished)", "DQNPro, evaluation (1 of 1 unfinished)"]
    assert "unfinished at step 1000" in report("runs").err
    assert table("summary").runs.tolist() == [1, 0] and table("scores").score.tolist() == [0]


def test_a_sweep_that_has_only_just_started_is_drawn_in_detail():
    fake_run(scores=range(20), end="checkpoint.pt", total_timesteps=30_000_000)
    assert report("runs").status == 0 and drawn() == {"learning_curves", "sync_distance"}
    (axes,) = figures(read(unfinished=True)[0])["learning_curves"]().axes
    assert list(axes.lines[0].get_xdata()) == list(range(50, 1001, 50)) and axes.get_xlim()[1] < 1100


def test_of_two_copies_of_a_run_the_finished_one_is_used():
    stopped = shutil.copytree(fake_run(), "earlier/copy")
    Path(stopped, "model.pt").unlink()
    assert "earlier/copy: left out" in report("earlier", "runs").err
    assert table("summary").runs.item() == 1


def test_values_that_are_null_absent_or_no_numbers_are_skipped():
    rows = [{"mine": None, "losses/q_values": None}, {"mine": 4}, {"mine": [1]}, {"other": "mine"}, {"mine": 2}]
    append(fake_run(), *({"global_step": 1000} | row for row in rows))
    runs, _ = read(metrics=["mine"])
    assert curves(figures(runs, metrics=["mine"])["metric_mine"]) == [[3]] and runs.q.isna().all()


def test_seeds_from_before_and_after_a_users_new_flag_are_one_method():
    edit_config(fake_run(scores=[1]))
    fake_run("dqn_pro_atari", scores=[1])
    edit_config(fake_run("dqn_pro_atari", seed=1, scores=[3], grad_clip=0.0))
    assert methods() == ["DQN", "DQNPro"]
    edit_config(fake_run("dqn_pro_atari", scores=[9], grad_clip=10.0), grad_clip=0.0)
    assert methods() == ["DQN", "DQNPro grad_clip=0", "DQNPro grad_clip=10"]
    assert plot.gain_table(read()[0]).values.tolist() == [["DQNPro grad_clip=0", "DQN", "Freeway", approx(100)]]


def test_an_old_run_is_kept_apart_if_a_new_flag_has_had_two_defaults():
    fake_run()
    for default in (1, 2):
        edit_config(fake_run(seed=default, depth=default))
    assert methods() == ["DQN", "DQN depth=1", "DQN depth=2"]


def test_the_device_and_what_is_kept_never_split_a_method():
    fake_run()
    fake_run(seed=1, device="cuda:1", threads=8, keep_checkpoint=True, snapshot_frequency=5, tensorboard=True)
    assert methods() == ["DQN"]


@pytest.mark.parametrize(
    ("flag", "value"),
    dict(
        noop_max=30, fire_on_reset=True, terminal_on_life_loss=True, full_action_space=True, mode=4, difficulty=1
    ).items(),
)
def test_protocols_are_never_pooled_or_compared(flag, value):
    edit_config(fake_run(), without=[flag])
    fake_run(seed=1, **{flag: value})
    fake_run("dqn_pro_atari", **{flag: value})
    runs, notes = read()
    assert runs.method.nunique() == 3 and f"{flag}={value}" in notes
    assert "DQN" not in {*plot.improvement_table(runs).method, *plot.difference_table(runs).over}
    assert runs.normalised.count() == (1 if flag in ("mode", "difficulty") else 3)  # humans played the usual game


@pytest.mark.parametrize(
    ("algorithm", "flags", "name", "baseline"),
    [
        ("dqn_gym", {}, "DQN", None),
        ("dqn_gym", {"c": 0.25}, "DQNPro", {}),
        ("dqn_gym", {"double": True}, "DDQN", {}),
        ("dqn_gym", {"double": True, "c": 0.25}, "DDQNPro", {"double": True}),
        ("dqn_gym", FR, "FR", {}),
        ("dqn_gym", {"bootstrap": "online"}, "DQL", None),
        ("dqn_gym", FR | {"c": 0.25}, "FR with the pull", FR),
        ("dqn_gym", {"kappa": 5.0}, "DQN + output penalty", {}),
        ("rainbow_pro_atari", {}, "Rainbow Pro", {"c": "inf"}),
        ("rainbow_pro_atari", {"c": "inf"}, "Rainbow", None),
        ("rainbow_pro_atari", {"c": "inf", "n_step": 1}, "Rainbow n_step=1", None),
        ("rainbow_pro_atari", {"c": "inf", "n_step": 1, "prioritised": False}, "C51", None),
        ("dqn_atari", {"kappa": 1.0, "c": 3}, "DQN", None),  # a user's own flags of these names
        ("FR", {}, "FR.py", None),
    ],
)
def test_agents_are_named_by_their_settings_and_have_a_baseline(algorithm, flags, name, baseline):
    fake_run(algorithm, **flags)
    assert methods() == [name]
    if baseline is not None:
        fake_run(algorithm, **baseline)
        fake_run(algorithm, **baseline, gamma=0.5)
        ((method, over),) = plot.comparisons(read()[0])
        assert method == f"{name} γ=0.99" and over.endswith(" γ=0.99")


@every_learner
def test_the_report_knows_each_agents_flags(script):
    assert script.ALGORITHM in plot.SCRIPTS
    assert script.FREE_FLAGS <= plot.NOT_SETTINGS and set(script.PROTOCOL) <= set(plot.PROTOCOL)
    for flag in script.PRESETS.keys() & plot.USUAL_BY_PRESET["pro"].keys():
        assert script.PRESETS[flag] == {preset: values[flag] for preset, values in plot.USUAL_BY_PRESET.items()}


def test_every_combination_of_flags_is_an_agent():
    rules = {
        plot.rule_of({"algorithm": "dqn_gym", "c": c, "kappa": kappa, "double": double, "bootstrap": bootstrap})
        for c in (1, "inf")
        for kappa in (0, 1)
        for double in (False, True)
        for bootstrap in ("online", "target")
    }
    assert len({plot.AGENTS[rule].name for rule in rules}) == 16
    assert {agent.baseline for agent in plot.AGENTS.values()} <= {None, *plot.AGENTS}


def test_the_gain_of_rainbow_pro_over_rainbow():
    fake_run("rainbow_pro_atari", scores=[1.4])
    fake_run("rainbow_pro_atari", c="inf")
    fake_run("rainbow_pro_atari", c="inf", n_step=1, prioritised=False)
    assert methods() == ["C51", "Rainbow", "Rainbow Pro"]
    (axes,) = figures(read()[0])["gain"]().axes
    assert (axes.get_title(), axes.patches[0].get_height()) == ("Rainbow Pro over Rainbow", approx(40))


def test_other_environments_are_not_atari():
    games = ["Breakout", "MinAtar/Breakout-v0", "my_package:Maze-v0"]
    for game in games:
        fake_seeds([1, 2, 3], "dqn_gym", game)
        fake_seeds([2, 4, 6], "dqn_gym", game, c=0.25)
    runs, _ = read()
    assert runs.normalised.isna().all() and plot.gain_table(runs).empty
    draws = figures(runs)
    assert draws.keys() == {
        "learning_curves",
        "sync_distance",
        "improvement",
        "improvement_over_baseline",
        "difference",
    }
    panels = draws["difference"]().axes
    assert [axes.get_title() for axes in panels] == games
    assert [axes.lines[0].get_xdata().item() for axes in panels] == approx([2 * (30.5 - 1.7), 2, 2])


def test_a_users_baseline_names_and_order():
    for score, algorithm in enumerate(["dqn_atari", "dqn_pro_atari", "mine"], 1):
        fake_run(algorithm, scores=[score])
    report("runs", "--baseline", "Ours", "--rename", "mine", "Ours", "DQN", "Nature", "--order", "mine", "DQNPro")
    assert table("summary").method.tolist() == ["Ours", "DQNPro", "Nature"]
    assert table("gain").drop(columns="game").values.tolist() == [
        ["DQNPro", "Ours", approx(-50)],
        ["Nature", "Ours", approx(-200)],
    ]
    assert {"gain", "improvement_over_baseline"} <= drawn()

    report("runs", "--rename", "DQNPro", "Ours", "mine", "DQNPro")  # a name decides nothing
    assert table("gain").values.tolist() == [["Ours", "DQN", "Freeway", approx(100)]]


def test_a_baseline_that_has_variants():
    for period in (100, 500):
        for algorithm in ("dqn_atari", "mine"):
            fake_run(algorithm, target_network_frequency=period)
    runs, _ = read()
    by_agent, by_method = (plot.comparisons(plot.arranged(runs, {}, (), name)) for name in ("DQN", "DQN T=100"))
    assert by_agent == [("mine T=100", "DQN T=100"), ("mine T=500", "DQN T=500")]
    assert by_method == [(method, "DQN T=100") for method in ("DQN T=500", "mine T=100", "mine T=500")]
    renamed = plot.arranged(runs, {"mine": "Ours", "DQN T=100": "Short"}, (), None)
    assert renamed.method.tolist() == ["Short", "DQN T=500", "Ours T=100", "Ours T=500"]
    assert legend(figures(renamed)["score_against_period"]) == ["DQN", "Ours"]
