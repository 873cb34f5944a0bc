"""Which runs a command asks for, with their flags and folders. Nothing is launched here."""

import itertools
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dqnpro.games import SUITES
from support.launcher import (
    HOSTILE,
    assert_refused,
    edit,
    in_process,
    planned,
    planned_args,
    planned_folders,
    stand_in,
    value,
)

inf = float("inf")


@pytest.mark.parametrize(
    ("name", "preset", "games", "seeds", "agents"),
    [
        ("pro-suite", "pro", 57, 4, {"dqn": 1, "dqn_pro": 1, "ddqn_pro": 2}),
        ("pro-c", "pro", 4, 4, {"dqn_pro": 6}),
        ("pro-target", "pro", 4, 4, {"dqn_pro": 1, "dqn": 7}),
        ("pro-function-space", "pro", 4, 4, {"dqn": 1, "dqn_pro": 1, "dqn_fr": 1}),
        ("pro-per", "pro", 4, 4, {"dqn_per": 1, "dqn_pro": 1}),
        ("pro-rainbow", "rainbow", 57, 5, {"rainbow_pro": 2}),
        ("fr-suite", "cleanrl", 57, 7, {"dqn": 2, "dqn_fr": 2}),
        ("fr-sensitivity", "cleanrl", 6, 5, {"dqn": 24, "dqn_fr": 78}),
        ("atari100k", "atari100k", 26, 5, {"dqn": 1, "dqn_pro": 1, "dqn_fr": 1}),
    ],
)
def test_a_named_sweep_has_the_papers_size(name, preset, games, seeds, agents):
    runs = planned(name)
    assert Counter(agent for agent, _ in runs) == {f"{x}_atari": count * games * seeds for x, count in agents.items()}
    assert len({value(flags, "--env-id") for _, flags in runs} & set(SUITES["atari57"])) == games
    assert {value(flags, "--preset") for _, flags in runs} == {preset}


DQN, FR = (inf, 0, "target"), (inf, 1, "online")


@pytest.mark.parametrize(
    ("name", "size", "steps", "rules"),
    [
        ("small-minatar", 60, 500_000, [DQN, (0.25, 0, "target"), FR, (0.25, 1, "online")]),
        ("small-period", 180, 200_000, [DQN] * 3 + [(0.0125, 0, "target")] * 3 + [FR] * 3),
    ],
)
def test_a_small_study_has_its_methods_and_a_length_that_can_be_overridden(name, size, steps, rules):
    assert len(planned(name)) == size
    for words, length in (([], steps), (["--", "--total-timesteps", "20000"], 20_000)):
        runs = planned_args(name, "--games", "CartPole-v1", "--seeds", "0", *words)
        assert [(args.c, args.kappa, args.bootstrap) for _, args in runs] == rules
        assert {args.total_timesteps for _, args in runs} == {length}


@pytest.mark.parametrize("name", ["atari100k", "pro-suite"])
def test_the_pull_has_strength_one_in_a_period(name):
    ((_, args),) = planned_args(name, "--algos", "dqn_pro", "--games", "Pong", "--seeds", "0")
    updates = args.target_network_frequency / args.train_frequency * args.gradient_steps
    assert args.learning_rate / args.c * updates == pytest.approx(1)


def test_pong_is_three_agents_on_one_short_schedule():
    runs = planned_args("pong")
    assert [(name, args.env_id, args.seed, args.preset) for name, args in runs] == [
        (name, "Pong", 1, "cleanrl") for name in ("dqn", "dqn_pro", "dqn_fr")
    ]
    schedule = dict(n_step=3, total_timesteps=600_000, learning_starts=10_000, exploration_steps=100_000)
    schedule |= dict(buffer_size=100_000, snapshot_frequency=50_000)
    assert [{name: getattr(args, name) for name in schedule} for _, args in runs] == [schedule] * 3


def test_axes_cross_only_the_agents_that_have_them_and_a_value_runs_once():
    runs = planned(
        *["--algos", "dqn, dqn_pro,dqn_fr,dqn", "--games", "pong, ALE/Pong-v5,Qbert", "--seeds", "0,1, 1"],
        *["--c", "0.1,.10,inf", "--kappa=0.5,1,2", "--period", "1000,8000", "--grid", "loss=mse,huber"],
        *["--", "--exp-name", HOSTILE],
    )
    assert Counter(name for name, _ in runs) == {"dqn_atari": 16, "dqn_pro_atari": 32, "dqn_fr_atari": 48}
    assert {(value(flags, "--preset"), value(flags, "--exp-name")) for _, flags in runs} == {("pro", HOSTILE)}


def lists(values):
    return st.lists(values, min_size=1, max_size=3)


NUMBERS = st.builds(str.format, st.sampled_from(["{}", "{:.3f}", "{:e}", " +{}"]), st.sampled_from([0.5, 1, 20, inf]))


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    numbers=lists(NUMBERS),
    names=lists(st.text("x/%F_= ;'é", min_size=1, max_size=4).filter(str.strip)),
    seeds=lists(st.integers(0, 3)),
    repeated=st.booleans(),
)
def test_the_grid_is_the_product_of_its_lists_with_a_folder_for_each_run(numbers, names, seeds, repeated):
    games = [f"{name}-v0" for name in names]
    words = ["--algos", stand_in()]
    for option, values in (("--c=", numbers), ("--grid=exp_name=", names), ("--games=", games), ("--seeds=", seeds)):
        words += [f"{option}{x}" for x in values] if repeated else [option + ",".join(map(str, values))]
    runs = [flags for _, flags in planned(*words)]

    found = [(int(x[-3]), x[-5], float(value(x, "--c")), value(x, "--exp-name")) for x in runs]
    axes = [seeds, map(str.strip, games), map(float, numbers), map(str.strip, names)]
    assert found == list(itertools.product(*map(dict.fromkeys, axes)))
    folders = {Path(value(flags, "--run-dir")) for flags in runs}
    assert len(folders) == len(runs) and {folder.parents[1] for folder in folders} == {Path.cwd() / "runs/sweep"}


def test_a_grid_of_ten_million_runs_is_refused_at_the_limit():
    thousand = ",".join(map(str, range(1, 1001)))
    words = ["--algos", stand_in(), "--c", thousand, "--grid", f"total-timesteps={thousand}"]
    assert_refused(in_process(*words, "--seeds", "0,1,2,3,4,5,6,7,8,9"), "at most 100,000 runs")


def test_options_narrow_and_override_a_named_sweep():
    runs = planned("pro-target", "--algos", "dqn", "--games", "Pong", "--seeds", "5", "--period", "7")
    found = [(value(flags, "--target-network-frequency"), value(flags, "--tau")) for _, flags in runs]
    assert found == [("7", None), ("4", "0.05"), ("4", "0.005"), ("4", "0.0005")]  # Polyak keeps its period


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--games", "Pong", "--games", "space invaders"], ["dqn_pro/Pong__0", "dqn_pro/SpaceInvaders__0"]),
        (["--c", "Inf,inf,1.,1", "--c", "+1e0"], ["dqn_pro__c=inf/Breakout__0", "dqn_pro__c=1/Breakout__0"]),
        (["--seeds", "0 1", "--seeds", "01,"], ["dqn_pro/Breakout__0", "dqn_pro/Breakout__1"]),
        (["--seeds", "3-5,4"], [f"dqn_pro/Breakout__{seed}" for seed in (3, 4, 5)]),
        (["--period", "2, 500"], ["dqn_pro__period=2/Breakout__0", "dqn_pro__period=500/Breakout__0"]),
        (["--grid", "cuda=False,false"], ["dqn_pro__cuda=False/Breakout__0"]),
        (
            ["--period", "5", "--grid", "target_network_frequency=1e1"],
            ["dqn_pro__period=5/Breakout__0", "dqn_pro__period=10/Breakout__0"],
        ),
        (["--games", "Atari5,qbert"], [f"dqn_pro/{game}__0" for game in SUITES["atari5"]]),
        (["--games", "atari26"], [f"dqn_pro/{game}__0" for game in SUITES["atari26"]]),
    ],
)
def test_lists_add_up_and_have_one_run_a_value(words, expected):
    assert planned_folders("--algos", "dqn_pro", *words) == expected


@pytest.mark.parametrize("text", ['{"size":4,"config":{"a":1}}', '{"a": [1, 2], "b": "},\\"", "c": {"d": 1, "e": 2}}'])
def test_a_nested_json_object_is_one_value(text):
    runs = planned("--algos", stand_in(), "--grid", f"exp-name={text},{{}}")
    assert [value(flags, "--exp-name") for _, flags in runs] == [text, "{}"]


def test_dqn_gyms_layers_and_arguments_can_be_crossed():
    words = ["--grid", "hidden-sizes=64 64,8", "--grid", 'env-kwargs={"sutton_barto_reward": true}']
    found = [(list(args.hidden_sizes), args.env_kwargs) for _, args in planned_args("--algos", "dqn_gym", *words)]
    assert found == [(sizes, {"sutton_barto_reward": True}) for sizes in ([64, 64], [8])]


def test_runs_start_seed_by_seed_and_then_game_by_game():
    expected = [f"{algo}/{game}__{seed}" for seed in (3, 0) for game in ("Pong", "Alien") for algo in ("dqn_fr", "dqn")]
    assert planned_folders("--algos", "dqn_fr,dqn", "--games", "Pong,Alien", "--seeds", "3,0") == expected


def test_two_scripts_cannot_share_a_folder():
    assert_refused(in_process("--algos", f"dqn,{stand_in('dqn.py')}"), "two scripts are called dqn")


def test_each_script_judges_its_own_games():
    edit(stand_in("mine.py"), "def find_game(env_id):", "def find_game(env_id):\n    return env_id.upper()")
    assert planned_folders("--algos", "dqn,mine.py", "--games", "pong") == ["dqn/Pong__0", "mine/PONG__0"]
    assert planned_folders("--algos", "mine.py", "--games", "maze") == ["mine/MAZE__0"]
    assert_refused(in_process("--algos", f"dqn,{stand_in()}", "--games", "Pong"), "--games: 'Pong' has no version")


def test_an_agent_gets_the_preset_pro_and_breakout_only_if_it_has_them():
    runs = planned("--algos", "dqn_gym,rainbow_pro")
    found = [(name, value(flags, "--preset"), value(flags, "--env-id")) for name, flags in runs]
    assert found == [("dqn_gym", None, "CartPole-v1"), ("rainbow_pro_atari", "pro", "Breakout")]
    assert value(planned("--algos", stand_in(), "--preset", "minatar")[0][1], "--preset") == "minatar"
    assert_refused(in_process("--algos", stand_in(), "--preset", "pro"), "classic or minatar")


def test_dqn_gym_is_swept_over_environments_that_choose_their_presets():
    runs = planned_args("--algos", "dqn_gym", "--games", "CartPole-v1,MinAtar/Breakout-v0")
    assert {args.run_dir.name: args.preset for _, args in runs} == {
        "CartPole-v1__0": "classic",
        "MinAtar%2FBreakout-v0__0": "minatar",
    }
    assert_refused(in_process("--algos", "dqn_gym", "--games", "Nothing-v0"), "--games", "Nothing")


@pytest.mark.parametrize("words", [["--track"], ["--", "--track"]])
def test_a_tracked_runs_name_shows_its_method(words):
    runs = planned("pro-suite", "--algos", "ddqn_pro", "--games", "Pong", "--seeds", "0", *words)
    assert [value(flags, "--exp-name") for _, flags in runs] == ["ddqn_pro__c=inf", "ddqn_pro"]


def test_a_long_methods_name_is_cut_to_what_the_agent_accepts():
    ((_, flags),) = planned("--algos", "dqn", "--track", "--grid", f"wandb-entity={'é' * 100}")
    assert value(flags, "--exp-name") == f"dqn__wandb-entity={'é' * 66}"


@pytest.mark.parametrize("flags", [["--no-cuda"], ["--cuda=False"], ["--device", "cpu"]])
def test_a_device_that_the_user_names_is_left_alone(flags):
    words = ["--algos", "dqn_gym", "--", *flags]
    assert planned("--gpus", "0", *words) == planned(*words)
