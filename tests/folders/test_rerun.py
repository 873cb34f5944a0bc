"""dqnpro rerun."""

import importlib
import shlex
import shutil
from pathlib import Path

import pytest

import dqn_gym
from dqnpro.runs.folder import RunFolder
from dqnpro.scripts.flags import words_for
from dqnpro.scripts.kept import ROOT
from support.agents import changed_copy
from support.launcher import (
    SMALL,
    assert_refused,
    contents,
    edit,
    in_process,
    pretend_slurm,
    train_small,
    value,
    weights,
)
from support.reports import DATA, edit_config, fake_run, report

RELEASED = DATA / "pair-0.3.0/runs.csv"


def rerun(*words):
    return in_process(*words, command="rerun")


def commands(*words):
    result = rerun(*words, "--out", "new", "--dry-run")
    assert result.returncode == 0 and not Path("new").exists(), result.stderr
    return [shlex.split(line) for line in result.stdout.splitlines()]


def edited_copy():
    return changed_copy(dqn_gym, {"return losses.mean()": "return losses.max()"})


def test_rows_of_our_agent_and_of_a_copy_are_repeated_exactly_and_a_change_is_seen():
    ours = train_small("runs/ours", "--c 0.1 --hidden-sizes 8 8 --seed 3")
    agent = edited_copy()
    mine = agent.train(agent.parse_args([*SMALL, "--double", "--run-dir", "runs/mine"]))
    report()
    expected = {"new/dqn_gym/CartPole-v1__3": weights(ours), "new/mine/CartPole-v1__1": weights(mine)}
    shutil.rmtree("runs")
    Path("figures/curves.csv").unlink()

    words = ["figures/runs.csv", "--out", "new", "--script", "mine.py", "--workers", 2]
    result = rerun(*words)
    assert result.returncode == 0 and [line.split()[-1] for line in result.stdout.splitlines()[1:]] == ["yes", "yes"]
    assert {folder: weights(folder) for folder in expected} == expected

    log = Path("new/mine/CartPole-v1__1/metrics.jsonl")
    log.write_text(log.read_text().replace('"eval/episodic_return": ', '"eval/episodic_return": 1'))
    result = rerun(*words)
    assert "already" in result.stderr and "1 did not repeat exactly" in result.stdout
    edit("mine.py", "batch.rewards +", "-batch.rewards +")
    result = rerun(*words)
    assert (result.returncode, result.stdout) == (2, "") and "error: mine.py has been edited" in result.stderr


def test_the_command_has_the_stored_settings_threads_and_device():
    folder = edit_config(train_small("run", "--max-episode-steps 30"), threads=3, track=True, exp_name="theirs")
    report("run")
    (words,) = commands("run")
    assert commands("figures/runs.csv") == commands("figures") == [words]
    assert words[:2] == ["env", "OMP_NUM_THREADS=3"] and value(words, "--device") == "cpu" and "--track" not in words
    agent, config = dqn_gym, RunFolder(folder).config
    given = agent.flags_as_json(agent.checked(agent.parse_args(words[4:])))
    assert {name for name in given if given[name] != config[name]} <= agent.FREE_FLAGS


def test_the_rows_of_a_release_are_narrowed_by_method_game_and_seed():
    def folders(*words):
        return [str(Path(value(x, "--run-dir")).relative_to(Path.cwd() / "new")) for x in commands(RELEASED, *words)]

    assert len(folders()) == 4
    assert folders("--method", "DQN", "--seeds", "1") == ["dqn_gym/CartPole-v1__1"]
    assert folders("--games", "frozenlake-v1", "--seeds", "0") == ["dqn_gym__c=0.0661/FrozenLake-v1__0"]
    assert folders("--method", "dqn_gym__c=0.415") == ["dqn_gym__c=0.415/FrozenLake-v1__100"]
    (words,) = commands(RELEASED, "--method", "DQNPro hidden_sizes=[16, 16] (tuned)", "--seeds", "0")
    assert value(words, "--env-kwargs") == '{"is_slippery": false}' and "--hidden-sizes 16 16" in " ".join(words)
    assert_refused(rerun(RELEASED, "--out", "new", "--method", "DQM"), "--method", "'DQM'", "DQN;")
    assert_refused(rerun(RELEASED, "--out", "new", "--method", "DQN", "--seeds", "7"), "--seeds", "0; 1")


@pytest.mark.parametrize("name", ["dqn_fr_atari", "rainbow_pro_atari"])
def test_atari_settings_survive_the_command_line(name):
    agent = importlib.import_module(name)
    args = agent.Args(preset="cleanrl", fire_on_reset=False, mode=0, exploration_steps=5, learning_rate=1 / 3000)
    stored = agent.flags_as_json(agent.checked(args))
    assert agent.flags_as_json(agent.checked(agent.parse_args(list(words_for(agent, stored, "Breakout"))))) == stored


def test_no_code_of_a_folder_runs_unless_it_is_named():
    folder = train_small("run")
    with (folder / "script.py").open("a") as script:
        script.write("\nPath('ran').touch()\n")
    assert_refused(rerun("run", "--out", "new"), "edited dqn_gym.py", "--script")
    assert not Path("ran").exists()
    (words,) = commands("run", "--script", "run/script.py")
    assert str(folder.resolve() / "script.py") in words and Path("ran").exists()
    assert "is not the code" in rerun("run", "--out", "new", "--script", ROOT / "dqn_gym.py", "--dry-run").stderr


def test_two_runs_with_one_name_get_two_folders_inside_out():
    table = RELEASED.read_text().replace("runs/search/trials/dqn_gym__c=0.415", "a/..")
    Path("runs.csv").write_text(table.replace("runs/search/trials/dqn_gym__c=0.0661", "b/.."))
    folders = [value(words, "--run-dir") for words in commands("runs.csv", "--method", "_", "--method", "_-2")]
    assert folders == [f"{Path.cwd()}/new/{name}/FrozenLake-v1__100" for name in ("_", "_-2")]


def test_runs_that_slurm_has_queued_are_not_submitted_twice():
    environment = pretend_slurm()
    words = [RELEASED, "--out", "new", "--method", "DQN", "--slurm"]
    assert "2 runs" in in_process(*words, command="rerun", **environment).stdout
    Path("submitted").unlink()
    result = in_process(*words, command="rerun", **environment)
    assert result.stdout.count("queued") == 2 and not Path("submitted").exists()


def test_bad_input_changes_nothing():
    train_small("runs/dqn_gym/CartPole-v1__1")
    train_small("other/dqn_gym/CartPole-v1__1", "--gamma 0.5")
    fake_run("dqn_gym", "CartPole-v1", folder="newer", depth=2)
    fake_run("dqn_gym", "CartPole-v1", folder="odd", gamma="high")
    before = contents(".")
    for words, message in [
        ("runs --out runs", "the stored runs themselves"),
        ("runs --out other", "holds a run with --gamma 0.5"),
        ("runs --out new -- --gamma 0.5", "no flags may follow"),
        ("runs --out new --script absent.py", "absent.py is not a file"),
        ("newer --out new", "the setting depth"),
        ("absent --out new", "no folder or file absent"),
    ]:
        assert_refused(rerun(*words.split()), message)
    assert "cannot read the flags " in rerun("odd", "--out", "new").stderr
    assert contents(".") == before
