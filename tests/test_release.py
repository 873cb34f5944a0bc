"""Today's agents against the release's: the same weights, folders and interface."""

import dataclasses
import inspect
import json
import shutil
from pathlib import Path

import pytest
import torch

from release import assert_interface_remains, released
from support.agents import AGENTS, SMALL, both_presets, contents, logged, rows, small_run, stopped_run, weights

NAMES = ["dqn_atari", "dqn_pro_atari", "ddqn_pro_atari", "dqn_fr_atari", "dqn_per_atari"]
every_released_agent = pytest.mark.parametrize("name", NAMES)


def assert_equals_release(folder, theirs):
    """The weights bit for bit. The logged means are now taken in float32, which every device has."""
    assert torch.equal(weights(folder), weights(theirs))
    for row, their_row in zip(rows(folder), rows(theirs), strict=True):
        assert row | {"charts/SPS": 0} == pytest.approx(their_row | {"charts/SPS": 0}, rel=1e-5)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """The release's unbroken runs."""
    folders = {}

    def run(name):
        if name not in folders:
            folders[name] = small_run(released(name), tmp_path_factory.mktemp(name), env_id="SpaceInvaders")
        return folders[name]

    return run


@every_released_agent
def test_a_stopped_run_resumes_to_the_releases_weights(finished, name):
    stopped_run(released(name), 62, env_id="SpaceInvaders")
    stopped_run(AGENTS[name], 20, env_id="SpaceInvaders")
    assert_equals_release(small_run(AGENTS[name], env_id="SpaceInvaders"), finished(name))


@pytest.mark.parametrize("step", [10, 120], ids=["before any update", "at its last step"])
def test_so_does_one_stopped_at_either_end(finished, step):
    stopped_run(released("dqn_atari"), step, env_id="SpaceInvaders")
    assert_equals_release(small_run(AGENTS["dqn_atari"], env_id="SpaceInvaders"), finished("dqn_atari"))


@every_released_agent
def test_the_same_flags_give_the_same_weights(finished, name):
    assert_equals_release(small_run(AGENTS[name], env_id="SpaceInvaders"), finished(name))


@both_presets
def test_so_do_other_flags_across_lives_and_games(preset):
    flags = dict(preset=preset, total_timesteps=400, max_episode_steps=300, train_frequency=25, eval_episodes=0)
    flags |= dict(loss="huber", tau=0.5, gamma=0.9, exploration_steps=None, exploration_fraction=0.5, seed=7)
    ours, theirs = AGENTS["dqn_per_atari"], released("dqn_per_atari")
    assert_equals_release(small_run(ours, **flags), small_run(theirs, "theirs", **flags))


def test_a_preset_that_is_set_afterwards_still_brings_its_starts_and_lives():
    for script in (AGENTS["dqn_atari"], released("dqn_atari")):
        args = script.Args(**SMALL | dict(total_timesteps=60, eval_episodes=0), run_dir=script.__name__)
        script.train(dataclasses.replace(args, preset="cleanrl"))
    assert_equals_release("dqn_atari", "released_dqn_atari")


@pytest.mark.parametrize("name", ["dqn_pro_atari", "dqn_fr_atari"])  # one of each preset
def test_a_finished_run_is_reported_and_played_alike(finished, name, capsys):
    shutil.copytree(finished(name), "run")
    before, said = contents("run"), []
    capsys.readouterr()
    for script in (AGENTS[name], released(name)):
        small_run(script, env_id="SpaceInvaders")
        said.append(capsys.readouterr().out)
    assert said[0] == said[1] and "final score" in said[0] and contents("run") == before
    flags = dict(eval_model=Path("run/model.pt"), cuda=False, max_episode_steps=150, eval_epsilon=0.5)
    ours, theirs = (script.play(script.Args(**flags)) for script in (AGENTS[name], released(name)))
    assert ours == theirs and any(ours)


def test_a_checkpoint_and_a_config_keep_all_that_format_1_had():
    ours, theirs = stopped_run(AGENTS["dqn_atari"], 62), stopped_run(released("dqn_atari"), 62, "theirs")
    configs = [json.loads((folder / "config.json").read_text()) for folder in (ours, theirs)]
    assert {name for name in configs[1] if configs[0][name] != configs[1][name]} == {"run_id", "run_dir"}
    states = [torch.load(folder / "checkpoint.pt", weights_only=True) for folder in (ours, theirs)]
    for name in ("q_network", "target_network", "adam", "totals", "updates", "step", "metrics_bytes"):
        torch.testing.assert_close(states[0][name], states[1][name])
    assert states[0].keys() >= states[1].keys()


@pytest.mark.parametrize("name", [*NAMES, "tools/speed"])
def test_functions_classes_and_arguments_remain(name):
    assert_interface_remains(released(name), __import__(Path(name).name))


@every_released_agent
def test_flags_keep_their_defaults(name):
    for words in (
        [],
        ["--preset", "pro"],
        ["--preset", "cleanrl"],
        "--no_cuda --exploration-steps None --seed=3".split(),
    ):
        ours, theirs = (dataclasses.asdict(script.parse_args(words)) for script in (AGENTS[name], released(name)))
        assert ours.items() >= theirs.items()


@pytest.mark.parametrize("name", ["dqn_pro_atari", "dqn_per_atari"])  # the two bodies that there are
def test_the_releases_train_runs_on_todays_parts(finished, name, monkeypatch):
    today = dict(vars(AGENTS[name]))
    exec(inspect.getsource(released(name).train), today)
    monkeypatch.setattr(AGENTS[name], "train", today["train"])
    stopped_run(AGENTS[name], 62, env_id="SpaceInvaders")
    assert_equals_release(small_run(AGENTS[name], env_id="SpaceInvaders"), finished(name))
    assert logged("run", "charts/target_update_norm")
