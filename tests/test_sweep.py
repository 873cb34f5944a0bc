"""What benchmark.sh plans: the grid, the checks and the runs' states. Nothing is launched here."""

import errno
import fcntl
import json
import os
import shutil
from collections import Counter
from pathlib import Path

import pytest
import sweep

import dqn_gym
import dqn_pro_atari as pro
from launcher import HOSTILE, assert_refused, plan, planned, stand_in, value
from plot_results import ATARI57, identify
from support.agents import AGENTS, after_call, argv, small_run, stopped_run

pytestmark = pytest.mark.usefixtures("tiny")

NAMED_SWEEPS = [
    ("pro-suite", "pro", 912, 57, {"DQN": 1, "DQNPro": 1, "DDQN": 1, "DDQNPro": 1}),
    ("pro-c", "pro", 96, 4, {"DQNPro": 5, "DQN": 1}),
    ("pro-target", "pro", 128, 4, {"DQNPro": 1, "DQN": 4, "Polyak": 3}),
    ("pro-function-space", "pro", 48, 4, {"DQN": 1, "DQNPro": 1, "DQN + output penalty": 1}),
    ("pro-per", "pro", 32, 4, {"PER": 1, "DQNPro": 1}),
    ("pro-rainbow", "rainbow", 570, 57, {"Rainbow": 1, "Rainbow Pro": 1}),
    ("fr-suite", "cleanrl", 1596, 57, {"DQN": 2, "FR": 2}),
    ("fr-sensitivity", "cleanrl", 3060, 6, {"DQL": 6, "DQN": 24, "FR": 72}),
]


def folders(*words):
    return [os.path.relpath(value(flags, "--run-dir"), "runs/sweep") for _, flags in planned(*words)]


def stored_run(seed=0, **flags):
    """A small finished run of DQNPro, where a sweep would have put it."""
    return small_run(pro, f"runs/sweep/dqn_pro/Breakout__{seed}", seed=seed, **flags)


@pytest.mark.parametrize(("name", "preset", "size", "games", "methods"), NAMED_SWEEPS)
def test_a_named_sweep_is_the_papers(name, preset, size, games, methods):
    runs = planned(name)
    assert len(runs) == size
    assert len({value(flags, "--env-id") for _, flags in runs} & ATARI57.keys()) == games
    assert {value(flags, "--preset") for _, flags in runs} == {preset}
    first = [(agent, flags) for agent, flags in runs if flags[-6:-2] == runs[0][1][-6:-2]]  # of one game and seed
    configs = [
        AGENTS[agent].flags_as_json(AGENTS[agent].parse_args(flags)) | {"algorithm": agent} for agent, flags in first
    ]
    assert Counter(identify(config)[0] for config in configs) == methods


@pytest.mark.parametrize(
    ("name", "size", "steps", "methods"),
    [
        ("small-minatar", 60, 500_000, {"DQN": 1, "DQNPro": 1, "FR": 1, "FR with the pull": 1}),
        ("small-period", 180, 200_000, {"DQN": 3, "DQNPro": 3, "FR": 3}),
    ],
)
def test_a_small_study_has_its_methods_and_a_length_that_can_be_overridden(name, size, steps, methods):
    assert len(planned(name)) == size
    for words, length in (([], steps), (["--", "--total-timesteps", "20000"], 20_000)):
        runs = planned(name, "--games", "CartPole-v1", "--seeds", "0", *words)
        configs = [dqn_gym.flags_as_json(dqn_gym.parse_args(flags)) | {"algorithm": agent} for agent, flags in runs]
        assert Counter(identify(config)[0] for config in configs) == methods
        assert {config["total_timesteps"] for config in configs} == {length}


def test_axes_cross_only_the_agents_that_have_them_and_a_value_runs_once():
    runs = planned(
        *["--algos", "dqn, dqn_pro,dqn_fr,dqn", "--games", "pong, ALE/Pong-v5,Qbert", "--seeds", "0,1, 1"],
        *["--c", "0.1,.10,inf", "--kappa=0.5,1,2", "--period", "1000,8000", "--grid", "loss=mse,huber"],
        *["--", "--exp-name", HOSTILE],
    )
    assert Counter(name for name, _ in runs) == {"dqn_atari": 16, "dqn_pro_atari": 32, "dqn_fr_atari": 48}
    assert {(value(flags, "--preset"), value(flags, "--exp-name")) for _, flags in runs} == {("pro", HOSTILE)}


def test_options_narrow_and_override_a_named_sweep():
    runs = planned("pro-target", "--algos", "dqn", "--games", "Pong", "--seeds", "5", "--period", "7")
    found = [(value(flags, "--target-network-frequency"), value(flags, "--tau")) for _, flags in runs]
    assert found == [("7", None), ("4", "0.05"), ("4", "0.005"), ("4", "0.0005")]  # Polyak keeps its period


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--games", "Pong", "--games", "space invaders"], ["dqn_pro/Pong__0", "dqn_pro/SpaceInvaders__0"]),
        (["--c", "Inf,inf,1.,1", "--c", "+1e0"], ["dqn_pro__c=inf/Breakout__0", "dqn_pro__c=1/Breakout__0"]),
        (["--seeds", "0 1", "--seeds", "01"], ["dqn_pro/Breakout__0", "dqn_pro/Breakout__1"]),
        (["--grid", "cuda=False,false"], ["dqn_pro__cuda=False/Breakout__0"]),
        (
            ["--period", "5", "--grid", "target_network_frequency=1e1"],
            ["dqn_pro__period=5/Breakout__0", "dqn_pro__period=10/Breakout__0"],
        ),
        (
            ["--games", "Atari5,qbert"],
            [f"dqn_pro/{game}__0" for game in ("BattleZone", "DoubleDunk", "NameThisGame", "Phoenix", "Qbert")],
        ),
    ],
)
def test_lists_add_up_and_have_one_run_a_value(words, expected):
    assert folders("--algos", "dqn_pro", *words) == expected


def test_runs_start_seed_by_seed_and_then_game_by_game():
    expected = [f"{algo}/{game}__{seed}" for seed in (3, 0) for game in ("Pong", "Alien") for algo in ("dqn_fr", "dqn")]
    assert folders("--algos", "dqn_fr,dqn", "--games", "Pong,Alien", "--seeds", "3,0") == expected


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("fr-suit", "fr-suite"),
        ("--algos ppo", "--algos"),
        ("--seeds 1,x", "--seeds"),
        ("--seeds 0.5", "--seeds"),
        ("--workers 0", "--workers"),
        ("--gpus a", "--gpus"),
        ("--gpus 0 --slurm", "--gres"),
        ("--games", "--games"),
        ("--total-timesteps 5", "after --"),
        ("--grid nothing=1,2", "--nothing"),
        ("--grid env_id=Pong", "cannot cross"),
        ("-- --seed 3", "--seed"),
        ("--grid cuda=true -- --no-cuda", "--cuda is the sweep's"),
        ("--games Pong,Breakuot", "--games: 'Breakuot' is not an Atari game; the nearest are Breakout"),
        ("--c 0.2,0", "--c"),
        ("--out /dev/null", "/dev/null"),
        ("fr-suite --workers 1500", "--workers must be at most"),
    ],
)
def test_bad_options_are_refused_before_anything_starts(words, named):
    assert_refused(plan(*words.split()), named)
    assert list(Path().iterdir()) == []


def test_a_flag_that_the_agent_lacks_is_refused_by_its_parser():
    result = plan("--algos", "dqn", "--", "--kappa", "1")
    assert (result.returncode, result.stdout) == (2, "") and "--kappa" in result.stderr


@pytest.mark.parametrize("code", ["def (", "import not_installed\ndef checked(): ...\ndef parse_args(): ..."])
def test_a_script_that_cannot_be_loaded_is_named(code):
    Path("mine.py").write_text(code)
    assert_refused(plan("--algos", "mine.py"), "cannot load", "mine.py")


def test_two_scripts_cannot_share_a_folder():
    assert_refused(plan("--algos", f"dqn,{stand_in('dqn.py')}"), "two scripts are called dqn")


def test_a_script_that_is_no_agent_is_never_imported_and_gets_the_axes_that_it_declares():
    Path("plain.py").write_text("class Args:\n    my_rate: float = 1\nopen('imported', 'w')\n")
    ((_, flags),) = planned("--algos", "plain.py", "--games", "pong", "--grid", "my-rate=2", "--c", "1")
    assert flags[:-2] == ["--preset", "pro", "--my-rate", "2", "--env-id", "Pong", "--seed", "0"]


def test_each_script_judges_its_own_games():
    Path("mine.py").write_text("def find_game(name):\n    return name.upper()\nif __name__ == '__main__':\n    1 / 0\n")
    assert folders("--algos", "dqn,mine.py", "--games", "pong") == ["dqn/Pong__0", "mine/PONG__0"]
    assert folders("--algos", "mine.py", "--games", "maze") == ["mine/MAZE__0"]
    assert_refused(plan("--algos", f"dqn,{stand_in()}", "--games", "Pong"), "--games: 'Pong' has no version")


def test_an_agent_gets_the_preset_pro_and_breakout_only_if_it_has_them():
    runs = planned("--algos", "dqn_gym,rainbow_pro")
    found = [(name, value(flags, "--preset"), value(flags, "--env-id")) for name, flags in runs]
    assert found == [("dqn_gym", None, "CartPole-v1"), ("rainbow_pro_atari", "pro", "Breakout")]


def test_dqn_gym_is_swept_over_environments_that_choose_their_presets():
    words = ["--algos", "dqn_gym", "--games", "CartPole-v1,MinAtar/Breakout-v0", "--c", "0.25"]
    assert folders(*words) == ["dqn_gym__c=0.25/CartPole-v1__0", "dqn_gym__c=0.25/MinAtar%2FBreakout-v0__0"]
    for _, flags in planned(*words, "--", *argv()):
        dqn_gym.train(dqn_gym.parse_args(flags))
    assert plan("--status", *words, "--", *argv()).stdout.startswith("2 runs, 2 finished")
    assert_refused(plan("--algos", "dqn_gym", "--games", "Nothing-v0"), "--games", "Nothing")


def test_a_script_that_lacks_the_preset_pro_has_its_own():
    ((_, flags),) = planned("--algos", stand_in(), "--preset", "minatar")
    assert value(flags, "--preset") == "minatar"
    assert_refused(plan("--algos", stand_in(), "--preset", "pro"), "classic or minatar")


@pytest.mark.parametrize("words", [["--track"], ["--", "--track"]])
def test_a_tracked_runs_name_shows_its_method(words):
    runs = planned("pro-suite", "--algos", "ddqn_pro", "--games", "Pong", "--seeds", "0", *words)
    assert [value(flags, "--exp-name") for _, flags in runs] == ["ddqn_pro__c=inf", "ddqn_pro"]


def test_a_long_methods_name_is_cut_to_what_the_agent_accepts():
    ((_, flags),) = planned("--algos", "dqn", "--track", "--grid", f"wandb-entity={'é' * 100}")
    assert value(flags, "--exp-name") == f"dqn__wandb-entity={'é' * 66}"


@pytest.mark.parametrize("flags", [["--no-cuda"], ["--cuda=False"], ["--device", "cpu"]])
def test_a_device_that_the_user_names_is_left_alone(flags):
    Path("plain.py").write_text("import torch")
    words = ["--algos", "plain.py", "--", *flags]
    assert planned("--gpus", "0", *words) == planned(*words)


def test_memory_is_judged_only_on_the_machine_that_trains():
    words = ["--algos", stand_in(), "--seeds", "0,1,2", "--workers", "3", "--", "--total-timesteps"]
    assert plan(*words, "300").returncode == 0
    assert_refused(plan(*words, "400"), "--workers must be at most 2", "1 GB")
    assert_refused(plan(*words, "1500"), "needs 1.5 GB", "1.0 GB")
    for mode in ("--slurm", "--status", "--dry-run"):
        assert plan(mode, *words, "1500").returncode == 0
        assert plan(mode, "--algos", "dqn", "--", "--buffer-size=1000000000").returncode == 0


def test_a_copy_of_a_run_is_ignored():
    run = stored_run()
    for name in ("Breakout__0.bak", "old Breakout__0", "Breakout__0__1"):
        shutil.copytree(run, run.with_name(name), copy_function=os.link)
    run.with_name("notes__1").touch()
    assert plan("--algos", "dqn_pro", "--status", "--", *argv()).stdout.startswith("1 runs, 1 finished")


def test_every_stored_run_of_a_method_is_judged():
    run, words = stored_run(), ["--algos", "dqn_pro", "--seeds", "0,1,2", "--", *argv()]
    config = json.loads((run / "config.json").read_text())
    assert_refused(plan("--algos", "dqn_pro", "--games", "Pong", "--", *argv(gamma=0.5)), "Breakout__0", "--gamma 0.99")

    last = shutil.copytree(run, run.with_name("Breakout__2"), copy_function=os.link) / "config.json"
    for text, named in [
        (json.dumps(config), "--seed 0"),
        (json.dumps(config | {"seed": 2, "tau": 0.5}), "--tau 0.5"),
        (json.dumps(config)[:50], "config.json"),
    ]:
        last.unlink()
        last.write_text(text)
        assert_refused(plan(*words), "Breakout__2", named)


def test_a_sweep_is_made_longer_only_if_each_of_its_runs_can_be():
    words = ["--algos", "dqn_pro", "--seeds", "0,1", "--", *argv(total_timesteps=200)]
    stored_run(0, keep_checkpoint=True)
    assert plan("--status", *words).stdout.startswith("2 runs, 0 finished, 0 diverged, 0 running, 0 queued, 1 stopped")
    stored_run(1)
    for mode in ([], ["--slurm"], ["--status"]):
        assert_refused(plan(*mode, *words), "Breakout__1", "without --keep-checkpoint")


def test_each_stopped_run_is_judged_before_it_is_made_longer(monkeypatch):
    flags = dict(exploration_steps=None, exploration_fraction=0.5)
    for seed in (0, 1):
        stopped_run(pro, 10, f"runs/sweep/dqn_pro/Breakout__{seed}", seed=seed, **flags)
    words = ["--algos", "dqn_pro", "--seeds", "0,1", "--", *argv(total_timesteps=240, **flags)]
    assert_refused(plan(*words), "--exploration-fraction 0.25 keeps it")

    judged = []  # the verdict depends on the step of each one's checkpoint
    after_call(
        sweep.find_script("dqn_pro").module, "check_longer", None, lambda *x: judged.append(x), monkeypatch.setattr
    )
    assert len(plan(*words, "--exploration-fraction=0.25").stdout.splitlines()) == len(judged) == 2


def test_seeds_that_are_alike_are_judged_once(monkeypatch):
    """This is what keeps --status quick on a large sweep."""
    script, judged = sweep.find_script(stand_in()).module, []
    for seed in range(20):
        folder = Path(f"runs/sweep/stand_in/CartPole-v1__{seed}")
        folder.mkdir(parents=True)
        (folder / "config.json").write_text(json.dumps(vars(script.Args(seed=seed, run_dir=str(folder)))))
    monkeypatch.setattr(script, "checked", lambda args: judged.append(args.run_dir) or args)
    assert "20 stopped" in plan("--algos", "stand_in.py", "--seeds", ",".join(map(str, range(20))), "--status").stdout
    assert len(list(filter(None, judged))) == 1


def test_a_lock_that_cannot_be_taken_is_not_a_running_run(monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    Path("runs/sweep/dqn/Breakout__0").mkdir(parents=True)
    Path("runs/sweep/dqn/Breakout__0/log").touch()
    monkeypatch.setattr(fcntl, "flock", flock)
    assert_refused(plan("--algos", "dqn", "--status"), "supports flock", "not implemented")
