"""W&B (the real client, offline) and TensorBoard mirror the log."""

import atexit
import functools
import json
import os
import signal
import subprocess
import threading
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator

import dqn_gym
import dqn_pro_atari as pro
from support.agents import after_call
from support.processes import command, go_on, send, stop
from support.runs import argv, assert_same_run, logged, rows, small_run, stopped_run
from support.wandb_logs import wandb_runs

pytestmark = pytest.mark.usefixtures("tiny", "reused_emulators")
GAME = dict(env_id="SpaceInvaders", max_episode_steps=70, eval_frequency=0, eval_episodes=2, eval_epsilon=0.9)


@pytest.fixture(scope="module")
def plain(tiny, tmp_path_factory):
    return small_run(pro, tmp_path_factory.mktemp("plain"), **GAME)


def test_tracking_and_video_record_everything_as_one_run_and_change_nothing(plain):
    flags = GAME | dict(track=True, capture_video=True)
    assert stop(60, **flags).status == 143
    result = go_on(**flags)
    assert result.status == 0
    assert_same_run("run", plain)

    config, parts = json.loads(Path("run/config.json").read_text()), wandb_runs()
    assert [(part.id, part.group) for part in parts] == 2 * [(config["run_id"], "SpaceInvaders__dqn_pro_atari")]
    assert parts[1].config.items() >= config.items()
    assert ("*", "global_step") in parts[1].step_metrics
    history = parts[0].history + parts[1].history
    assert [row for row in history if "videos" not in row] == rows("run")
    last_values = {name: value for row in rows("run") for name, value in row.items()}
    scores = [score for _, score in logged("run", "eval/episodic_return")]
    assert len(set(scores)) == 2 and pro.final_score("run") == sum(scores) / 2
    last_values["eval/episodic_return"] = sum(scores) / 2  # the final score, and not the last game's
    assert (parts[0].summary | parts[1].summary).items() >= last_values.items()
    assert len(list(Path("wandb").glob("offline-run-*/files/media/videos/*.webm"))) == 2

    assert [part.preempted for part in parts] == [True, False]

    for game in (1, 2):
        video = cv2.VideoCapture(f"run/videos/final-{game}.webm")
        frames = list(iter(lambda video=video: video.read()[1].tolist() if video.get(1) < 3 else None, None))
        assert video.get(cv2.CAP_PROP_FRAME_COUNT) == 4 * 70
        assert torch.tensor(frames[0]).float().std(2).max() > 30  # in colour
    assert Path("run/videos/final-1.webm").read_bytes()[:40].count(b"webm") == 1


def break_wandb(name):
    import wandb

    def fail(*_, **__):
        raise wandb.Error("no luck\nat all")

    setattr(wandb if name == "init" else wandb.Run, name, fail)


def break_init(_):
    break_wandb("init")


def break_log(_):
    break_wandb("log")


@pytest.mark.parametrize("fault", [break_init, break_log])
def test_a_wandb_failure_is_one_warning(plain, fault):
    result = command(pro, argv(run_dir="run", track=True, **GAME), fault)
    assert (result.status, result.err.count("warning: going on without W&B")) == (0, 1)
    assert "Traceback" not in result.err
    assert_same_run("run", plain)


def in_a_wandb_run(script):
    import wandb

    mine = wandb.init(id="mine")
    small_run(script, track=True, total_timesteps=50, eval_episodes=0)
    mine.log({"afterwards": 1})
    mine.finish()


def test_a_callers_wandb_run_gets_the_metrics_and_stays_open():
    assert command(dqn_gym, ["--help"], in_a_wandb_run).status == 0
    (run,) = wandb_runs()
    assert (run.id, run.history) == ("mine", [*rows("run"), {"afterwards": 1, "global_step": 50}])


def test_the_longest_names_get_groups_of_their_own_within_wandbs_limit():
    for last in "ab":
        assert go_on(dqn_gym, run_dir=last, exp_name=149 * "x" + last, track=True, total_timesteps=1).status == 0
    groups = {run.group for run in wandb_runs()}
    assert len(groups) == 2 and all(len(group) <= 128 and group.startswith("CartPole-v1__xx") for group in groups)


def test_a_checkpoints_scores_are_tracked_at_its_own_step():
    stopped_run(dqn_gym, 50)
    assert command(dqn_gym, ["--eval-model", "run/checkpoint.pt", "--track", "--no-cuda"]).status == 0
    assert [row["global_step"] for row in wandb_runs()[0].history] == [50]


VARIABLES = dict(WANDB_PROJECT="my-thesis", WANDB_RUN_GROUP="chapter", WANDB_NAME="first", WANDB_RUN_ID="mine")


def with_variables(variables, _):
    os.environ.update(variables)


def test_wandbs_variables_beat_our_defaults_and_a_flag_beats_both():
    for flags in ({}, dict(wandb_project_name="dqnpro-fr", wandb_group="flag")):
        words = argv(track=True, total_timesteps=1, eval_episodes=0, **flags)
        assert command(dqn_gym, words, functools.partial(with_variables, VARIABLES)).status == 0
    found = [(run.project, run.group, run.name, run.id) for run in wandb_runs()]
    assert found == [("my-thesis", "chapter", "first", "mine"), ("dqnpro-fr", "flag", "first", "mine")]


def stopped_in_a_sweep(script):
    os.environ["WANDB_SWEEP_ID"] = "abc"
    send(signal.SIGTERM, 7, script)


def test_a_sweep_is_not_asked_to_requeue_a_run():
    assert command(dqn_gym, argv(track=True), stopped_in_a_sweep).status == 143
    assert [run.preempted for run in wandb_runs()] == [False]


def test_a_sweeps_spelling_of_each_flag_is_read():
    from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

    flags = dict(env_kwargs={"is_slippery": False, "desc": None}, hidden_sizes=[8, 8], double=True, device=None)
    words = create_sweep_command_args({"args": {name: {"value": x} for name, x in flags.items()}})["args"]
    assert dqn_gym.parse_args(words) == dqn_gym.Args(**flags)


def stall_the_upload(signum, script):
    """From step 7, W&B's process does nothing for 3 s. The agent's limit is a fortieth of what it is."""

    def stall(*_):
        (uploader,) = map(int, Path(f"/proc/self/task/{os.getpid()}/children").read_text().split())
        os.kill(uploader, signal.SIGSTOP)
        subprocess.Popen(["sh", "-c", f"sleep 3; touch woken; kill -CONT {uploader}"])
        signal.raise_signal(signum)

    def main(words, main=script.main, join=threading.Thread.join):
        threading.Thread.join = lambda thread, seconds=None: join(thread, seconds and max(seconds / 40, 0.5))
        try:
            main(words)
        finally:
            atexit._run_exitfuncs()  # as an interpreter that is no fork does
            print("waited" if Path("woken").exists() else "left")

    script.main = main
    after_call(script.Replay, "add", 7, stall)


@pytest.mark.parametrize(("signum", "status", "word"), [(signal.SIGTERM, 143, "left"), (signal.SIGCONT, 0, "waited")])
def test_only_a_stop_limits_the_wait_for_a_slow_upload(signum, status, word):
    words = argv(track=True, total_timesteps=9, eval_episodes=0)
    result = command(dqn_gym, words, functools.partial(stall_the_upload, signum))
    assert (result.status, result.out.split()[-1]) == (status, word)


def assert_board_equals_log(folder):
    """Through both of TensorBoard's readers in Python."""
    values = {}
    for row in rows(folder):
        for name in row.keys() - {"global_step"}:
            values.setdefault(name, {}).setdefault(row["global_step"], []).append(row[name])
    first = event_accumulator.EventAccumulator(str(folder)).Reload()
    second = plugin_event_accumulator.EventAccumulator(str(folder)).Reload()
    assert set(first.Tags()["scalars"]) == values.keys() >= {"charts/episodic_return", "losses/td_loss", "charts/SPS"}
    for name, by_step in values.items():
        assert [x.step for x in first.Scalars(name)] == [x.step for x in second.Tensors(name)] == list(by_step)
        assert [x.value for x in first.Scalars(name)] == pytest.approx([np.mean(x) for x in by_step.values()])


def test_tensorboard_has_every_step_once_after_a_kill_and_after_a_longer_run():
    flags = dict(tensorboard=True, checkpoint_frequency=45, eval_frequency=45, eval_episodes=2, keep_checkpoint=True)
    flags |= dict(max_episode_steps=15)
    assert stop(80, signal.SIGKILL, total_timesteps=100, script=dqn_gym, **flags).status == -signal.SIGKILL
    for steps in (100, 120):
        assert go_on(dqn_gym, total_timesteps=steps, **flags).status == 0
        assert_board_equals_log("run")


def test_tensorboard_turned_on_later_gets_the_whole_log_and_changes_nothing(plain):
    stopped_run(pro, 100, **GAME)
    assert_same_run(small_run(pro, tensorboard=True, **GAME), plain)
    assert_board_equals_log("run")
