"""`train` in other people's programs: their own loop, Optuna and submitit. test_mirrors.py has W&B."""

import dataclasses
import signal
import threading
from pathlib import Path

import optuna
import pytest
import submitit
import torch

import dqn_gym
import dqn_pro_atari as pro
from support.agents import ROOT, after_call, changed_copy
from support.runs import SMALL, assert_same_run, small_run, stopped_run

QUICK = dict(total_timesteps=60, eval_episodes=0)


def assigned(args, preset):
    args.preset = preset
    return args


@pytest.mark.parametrize("change", [dataclasses.replace, assigned])
@pytest.mark.parametrize(("script", "old", "new"), [(pro, "pro", "atari100k"), (dqn_gym, "classic", "minatar")])
def test_one_presets_values_never_get_the_name_of_another(script, old, new, change):
    with pytest.raises(script.BadInput, match=f"values of preset {old}; make new ones with preset='{new}'"):
        script.checked(change(script.Args(total_timesteps=9), preset=new))
    args = script.checked(change(script.Args(preset=new), preset=new))
    assert args == script.checked(script.Args(preset=new)) and type(args.batch_size) is int


def test_trials_in_threads_get_the_weights_that_they_get_alone(capsys):
    """They are of two scripts, which start together and draw from a global generator in each update."""
    draws = {"loss.backward()": "(loss * torch.rand(())).backward()"}
    scripts, together = [changed_copy(dqn_gym, draws, name) for name in "ab"], threading.Barrier(2)
    flags = QUICK | dict(train_frequency=1)

    def objective(trial):
        together.wait()
        small_run(scripts[trial.number], str(trial.number), seed=trial.number, **flags)
        return 0

    optuna.create_study().optimize(objective, n_trials=2, n_jobs=2)
    for seed, script in enumerate(scripts):
        assert_same_run(str(seed), small_run(script, f"alone{seed}", seed=seed, **flags))
    assert capsys.readouterr().err.count("processes can run at once") == 1


def test_optuna_sees_ctrl_c_after_the_checkpoint(monkeypatch):
    after_call(dqn_gym.Replay, "add", 7, lambda *_: signal.raise_signal(signal.SIGINT), monkeypatch.setattr)
    study = optuna.create_study()
    with pytest.raises(dqn_gym.Stopped) as stop:
        study.optimize(lambda trial: small_run(dqn_gym), n_trials=2)
    assert isinstance(stop.value, KeyboardInterrupt) and torch.load("run/checkpoint.pt")["step"] == 7
    assert [trial.state.name for trial in study.trials] == ["FAIL"]


def test_the_callers_handler_is_called_once_the_checkpoint_is_written():
    steps = []
    previous = signal.signal(signal.SIGTERM, lambda *_: steps.append(torch.load("run/checkpoint.pt")["step"]))
    try:
        stopped_run(dqn_gym, 7)
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert steps == [7]


TASK = """
import os, signal, dqn_gym

def preempted_once(flags):
    def end_step(run, end_step=dqn_gym.Run.end_step):
        if run.step == 54:  # as Slurm preempts a job
            os.kill(os.getpid(), signal.SIGTERM)
            os.kill(os.getpid(), signal.SIGUSR2)
        end_step(run)

    dqn_gym.Run.end_step = end_step
    return dqn_gym.train(dqn_gym.Args(**flags, run_dir="run"))
"""


def test_submitit_requeues_a_preempted_run_which_resumes(monkeypatch):
    Path("task.py").write_text(TASK)
    monkeypatch.syspath_prepend(".")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    executor = submitit.LocalExecutor("jobs")
    executor.update_parameters(timeout_min=60)
    job = executor.submit(__import__("task").preempted_once, SMALL | QUICK)
    assert_same_run(job.result(), small_run(dqn_gym, "unbroken", **QUICK))
    assert "Requeued" in job.stdout() and "from step 55" in job.stdout()
