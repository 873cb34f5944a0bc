"""W&B (the real client, offline), video and --eval-model."""

import json
import shutil
from pathlib import Path

import cv2
import pytest
import torch
from helpers import argv, assert_refused, assert_same_run, command, logged, rows, small_run, wandb_runs
from test_resume import go_on, stop

import dqn_pro_atari as pro

GAME = dict(env_id="SpaceInvaders", max_episode_steps=70, eval_frequency=0, eval_episodes=2, eval_epsilon=0.5)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return small_run(pro, tmp_path_factory.mktemp("plain"), **GAME)


def test_tracking_and_video_record_everything_as_one_run_and_change_nothing(plain):
    flags = GAME | dict(track=True, capture_video=True)
    assert (stop(60, **flags).status, go_on(**flags).status) == (143, 0)
    assert_same_run("run", plain)

    config, parts = json.loads(Path("run/config.json").read_text()), wandb_runs()
    assert [(part.id, part.group) for part in parts] == 2 * [(config["run_id"], "SpaceInvaders__dqn_pro_atari")]
    assert parts[1].config.items() >= config.items()
    assert ("*", "global_step") in parts[1].step_metrics
    history = parts[0].history + parts[1].history
    assert [row for row in history if "videos" not in row] == rows("run")
    last_values = {name: value for row in rows("run") for name, value in row.items()}
    assert (parts[0].summary | parts[1].summary).items() >= last_values.items()
    assert len(list(Path("wandb").glob("offline-run-*/files/media/videos/*.webm"))) == 2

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


def test_eval_model_repeats_the_final_evaluation_and_films_it(plain):
    shutil.copytree(plain, "run")
    result = command(pro, ["--eval-model", "run/model.pt", "--capture-video", "--no-cuda"])
    scores = [score for _, score in logged(plain, "eval/episodic_return")]
    assert sum(scores) > 0 and f"mean score: {sum(scores) / 2:.2f}" in result.out
    for game, score in enumerate(scores, 1):
        assert f"game {game}: {score:g} " in result.out
    assert len(list(Path("run/videos").glob("*.webm"))) == 2
    assert pro.play(pro.Args(eval_model=plain / "model.pt", cuda=False)) == scores
    assert_same_run("run", plain)


def test_a_stopped_run_can_be_watched_and_still_goes_on(plain):
    assert stop(120, **GAME).status == 143  # at its last step, so its weights are the final ones
    scores = pro.play(pro.Args(eval_model=Path("run/checkpoint.pt"), cuda=False))
    assert scores == [score for _, score in logged(plain, "eval/episodic_return")]
    assert go_on(**GAME).status == 0
    assert_same_run("run", plain)


def test_weights_that_do_not_fit_are_refused(plain):
    assert_refused(command(pro, ["--eval-model", str(plain / "model.pt"), "--env-id", "Pong"]), "SpaceInvaders")
    shutil.copy(plain / "model.pt", "lone.pt")
    assert_refused(command(pro, ["--eval-model", "lone.pt", "--env-id", "Breakout"]), "does not fit")
    assert command(pro, argv(eval_model="lone.pt", env_id="Pong")).status == 0  # six actions too
    torch.save([1], "list.pt")
    assert_refused(command(pro, ["--eval-model", "list.pt"]), "does not fit")
    Path("text.pt").write_text("no weights")
    assert_refused(command(pro, ["--eval-model", "text.pt"]), "--eval-model", "text.pt")
