"""What is refused before any run starts."""

import json
import os
import shutil
from pathlib import Path

from support.launcher import (
    SMALL,
    assert_refused,
    edit,
    files,
    hold,
    in_process,
    interrupted,
    pretend_slurm,
    stand_in,
    started,
    train_small,
)


def stored_run(seed=0, flags=""):
    return train_small(f"runs/sweep/dqn_gym/CartPole-v1__{seed}", f"--seed {seed} {flags}")


def test_memory_is_judged_only_on_the_machine_that_trains():
    words = ["--algos", stand_in(), "--seeds", "0,3,4", "--workers", "3", "--", "--total-timesteps"]
    assert_refused(in_process(*words, "400"), "--workers must be at most 2", "1 GB")
    assert_refused(in_process(*words, "1500"), "needs 1.5 GB", "1.0 GB")
    assert in_process("--out", "fits", *words, "300").returncode == 0
    for mode in ("--status", "--dry-run", "--slurm"):
        assert in_process(mode, *words, "1500", **pretend_slurm()).returncode == 0
    assert in_process("--status", "--algos", "dqn", "--", "--buffer-size=1000000000").returncode == 0


def test_a_flag_that_only_one_game_refuses_stops_the_launch():
    path = Path(stand_in())
    rule = "def checked(args):\n    if args.env_id == 'B-v0':\n        raise ValueError('B-v0 has no such mode')\n"
    path.write_text(path.read_text().replace("def checked(args):\n", rule))
    for mode in ([], ["--slurm"], ["--dry-run"]):
        result = in_process(*mode, "--algos", "stand_in.py", "--preset", "classic", "--games", "A-v0,B-v0")
        assert_refused(result, "no such mode")


def test_a_run_in_another_games_folder_is_refused():
    words = ["--algos", stand_in(), "--preset", "classic", "--games"]
    in_process(*words, "A-v0")
    shutil.copytree("runs/sweep/stand_in/A-v0__0", "runs/sweep/stand_in/B-v0__0")
    assert_refused(in_process(*words, "A-v0,B-v0"), "B-v0__0", "another env_id")


def test_an_agent_that_does_not_say_what_memory_it_needs_is_launched():
    path = Path(stand_in())
    path.write_text(path.read_text().replace("def memory_", "def no_memory_"))
    assert in_process("--algos", "stand_in.py").returncode == 0


def test_a_copy_of_a_run_is_ignored():
    run = stored_run()
    for name in ("CartPole-v1__0.bak", "old CartPole-v1__0", "CartPole-v1__0__1"):
        shutil.copytree(run, run.with_name(name), copy_function=os.link)
    run.with_name("notes__1").touch()
    assert in_process("--algos", "dqn_gym", "--", *SMALL).stdout.startswith("1 runs, 1 finished")


def test_every_stored_run_of_a_method_is_judged():
    run = stored_run()
    config = json.loads((run / "config.json").read_text())
    result = in_process("--algos", "dqn_gym", "--games", "Acrobot-v1", "--", *SMALL, "--gamma", "0.5")
    assert_refused(result, "CartPole-v1__0", "--gamma 0.99")

    last = shutil.copytree(run, run.with_name("CartPole-v1__2")) / "config.json"
    for text, named in [
        (json.dumps(config), "--seed 0"),
        (json.dumps(config | {"seed": 2, "tau": 0.5}), "--tau 0.5"),
        (json.dumps(config)[:50], "config.json"),
    ]:
        last.write_text(text)
        assert_refused(in_process("--algos", "dqn_gym", "--seeds", "0,1,2", "--", *SMALL), "CartPole-v1__2", named)


def test_a_sweep_is_made_longer_only_if_each_of_its_runs_can_be():
    words = ["--algos", "dqn_gym", "--seeds", "0,1", "--", *SMALL, "--total-timesteps", "200"]
    stored_run(0, "--keep-checkpoint")
    assert "0 finished, 0 diverged, 0 running, 0 queued, 1 stopped" in in_process("--status", *words).stdout
    stored_run(1)
    for mode in ([], ["--slurm"], ["--dry-run"]):
        assert_refused(in_process(*mode, *words), "CartPole-v1__1", "--keep-checkpoint")


def test_a_new_length_is_checked_against_each_stopped_run():
    """Whether a stopped run's length can change depends on its own step, which its config does not show."""
    further = "if Path(args.run_dir, 'further').exists():\n        raise ValueError(f'{args.run_dir} has gone further')"
    edit(stand_in(), "def checked(args):", f"def checked(args):\n    {further}")
    words = ["--algos", "stand_in.py", "--seeds", "0,3,4", "--"]
    in_process(*words)
    for model in files("model.pt"):
        model.unlink()
    Path("runs/sweep/stand_in/CartPole-v1__3/further").touch()
    result = in_process(*words, "--total-timesteps", "200")
    assert_refused(result, "CartPole-v1__3 has gone further")


def test_a_combination_that_the_agent_refuses_is_found_before_anything_starts():
    for mode in ([], ["--dry-run"]):
        result = in_process(*mode, "--algos", "dqn_gym", "--grid", "bootstrap=online,target", "--", "--double", *SMALL)
        assert_refused(result, "--double", "--bootstrap online")
    assert not Path("runs").exists()


def test_other_settings_are_refused_while_runs_are_queued():
    words = ["--algos", f"{stand_in('first.py')},{stand_in()}"]
    hold()
    with interrupted(*words, once=started(1)):
        assert_refused(in_process("--algos", "stand_in.py", "--", "--c", "2"), "queued", "--c 1.0 (not 2.0)")
        assert_refused(in_process(*words, "--", "--total-timesteps", "200"), "--total-timesteps 100 (not 200)")
        assert "1 queued" in in_process("--algos", "stand_in.py", "--", "--c", "1", "--exp-name", "new").stdout
