"""Real processes, stopped by real signals, against the unbroken run."""

import errno
import fcntl
import functools
import json
import os
import resource
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from signal import SIGINT, SIGKILL, SIGTERM

import filelock
import gymnasium as gym
import pytest
import torch

import dqn_atari as dqn
import dqn_gym
import dqn_pro_atari as pro
from dqnpro.games import SUITES
from support.agents import LEARNERS, after_call, both_presets, changed_copy, every_runtime
from support.processes import assert_refused, command, go_on, send, stop
from support.runs import argv, assert_same_run, contents, logged, rows, small_run, stopped_run

# tests/check/ resumes the agents with all their layers.
pytestmark = pytest.mark.usefixtures("tiny", "reused_emulators", "atari_schedule")


@pytest.fixture(scope="module")
def unbroken(tiny, tmp_path_factory):
    @functools.cache
    def run(script=pro, **flags):
        folder = tmp_path_factory.mktemp("unbroken")
        assert go_on(script, run_dir=folder, checkpoint_frequency=0, **flags).status == 0
        return folder

    return run


@pytest.mark.parametrize(("signum", "preset"), [(SIGTERM, "pro"), (SIGKILL, "cleanrl")], ids=["TERM", "KILL"])
@pytest.mark.parametrize(
    ("moment", "signalled", "periodic"),
    [(37, 37, 35), (101, 101, 70), ("mid-evaluation", 80, 70), ("mid-write", 71, 35)],
    ids=["before learning", "mid-game", "mid-evaluation", "mid-write"],
)
def test_a_stopped_run_ends_as_the_unbroken_one(unbroken, preset, signum, moment, signalled, periodic):
    result = stop(moment, signum, preset=preset, checkpoint_frequency=35)
    assert result.status == (-SIGKILL if signum == SIGKILL else 128 + signum)
    assert "Traceback" not in result.err and not Path("run/model.pt").exists()
    assert f"from step {periodic if signum == SIGKILL else signalled}\n" in go_on(preset=preset).out
    assert_same_run("run", unbroken(preset=preset))
    assert not list(Path("run").glob("checkpoint*"))


def test_a_run_resumes_again_and_again(unbroken):
    assert [stop(steps).status for steps in (45, 30)] == [143, 143]  # a game's last step, then mid-game
    assert go_on().status == 0
    assert_same_run("run", unbroken())


def test_a_stop_in_the_last_evaluation(unbroken):
    assert stop("last evaluation").status == 143
    assert "from step 120" in go_on().out
    assert_same_run("run", unbroken())


def test_a_run_killed_before_any_checkpoint_starts_again_and_says_so(unbroken):
    stop(100, SIGKILL, script=dqn_gym)
    assert "from step 0" in go_on(dqn_gym).out
    assert_same_run("run", unbroken(dqn_gym))


@both_presets
@pytest.mark.parametrize(
    "game", [pytest.param(game, marks=() if game == "Qbert" else pytest.mark.all_games) for game in SUITES["atari57"]]
)
def test_a_game_resumes_exactly_across_lives_and_games(unbroken, game, preset):
    flags = dict(env_id=game, preset=preset, total_timesteps=700, max_episode_steps=400, eval_episodes=0)
    flags |= dict(train_frequency=50, buffer_size=500, end_e=0.8)
    assert stop(590, **flags).status == 143
    assert "from step 590" in go_on(**flags).out
    assert_same_run("run", unbroken(**flags))


@pytest.mark.parametrize("is_wrapped", [False, True], ids=["the agent", "a script that imports it"])
def test_the_printed_command_goes_on(tmp_path, is_wrapped):
    wrapper = tmp_path / "wrapper.py"
    wrapper.write_text(
        f"import sys; sys.path[0] = {str(Path(dqn_gym.__file__).parent)!r}\nimport dqn_gym; dqn_gym.main()"
    )
    flags = dict(total_timesteps=5000, exp_name="it's $(a) b;", train_frequency=50, eval_frequency=0)
    words = [sys.executable, str(wrapper) if is_wrapped else dqn_gym.__file__, *argv(**flags)]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        while not any(path.stat().st_size for path in tmp_path.glob("runs/*/metrics.jsonl")):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(SIGINT)
        line = process.communicate()[1].splitlines()[-1]
    (folder,) = Path("runs").iterdir()
    assert (process.returncode, shlex.split(line)) == (130, [*words, "--run-dir", str(folder.resolve())])
    assert "from step" in command(dqn_gym, shlex.split(line)[2:]).out
    assert (folder / "model.pt").exists()


def move_the_folder(*_):
    Path("a").rename("b")


@pytest.mark.filterwarnings("ignore:.*WARN")  # of MinAtar's pictures
@pytest.mark.parametrize(
    ("owner", "name", "call"), [(dqn_gym.Replay, "add", 50), (torch, "save", 2)], ids=["between steps", "mid-write"]
)
def test_a_run_follows_its_folder_when_that_is_moved(owner, name, call, monkeypatch):
    flags = dict(env_id="MinAtar/Breakout-v0", checkpoint_frequency=20, snapshot_frequency=60, max_episode_steps=9)
    with monkeypatch.context() as patch:
        after_call(owner, name, call, move_the_folder, patch.setattr)
        folder = small_run(dqn_gym, "a", tensorboard=True, capture_video=True, **flags)
    assert list(Path().iterdir()) == [Path("b")] and folder.samefile("b")
    assert all(any(folder.glob(x)) for x in ("snapshots/120.pt", "videos/*")) and not any(folder.glob("checkpoint*"))
    assert_same_run("b", small_run(dqn_gym, "unbroken", **flags))


def move_and_stop(script):
    after_call(script.Replay, "add", 5, move_the_folder)
    send(SIGTERM, 9, script)


def test_the_printed_command_of_a_run_that_was_moved_goes_on():
    line = command(dqn_gym, argv(run_dir="a"), move_and_stop).err.splitlines()[-1]
    assert "from step 9" in command(dqn_gym, shlex.split(line)[2:]).out and not Path("a").exists()


def test_a_run_whose_folder_is_deleted_fails_and_does_not_make_it_again(monkeypatch):
    after_call(dqn_gym.Replay, "add", 5, lambda *_: shutil.rmtree("run"), monkeypatch.setattr)
    with pytest.raises(OSError, match="cannot write .*run .deleted."):
        small_run(dqn_gym)
    assert not list(Path().iterdir())


def test_a_finished_run_reports_its_score_and_is_left_alone(unbroken):
    folder = unbroken(env_id="Pong")
    before = contents(folder)
    result = go_on(run_dir=folder, env_id="pong")
    assert result.status == 0 and f"final score {logged(folder, 'eval/episodic_return')[-1][1]:.2f}" in result.out
    assert contents(folder) == before


def test_free_flags_may_change(unbroken):
    stop(60, script=dqn_gym)
    result = go_on(dqn_gym, exp_name="renamed", checkpoint_frequency=50, torch_deterministic=False, wandb_group="other")
    assert "warning" not in result.err
    assert_same_run("run", unbroken(dqn_gym))


def test_the_folder_keeps_each_version_of_the_code_with_its_first_step(capsys):
    versions = {}
    for name, number in [("script.py", 1), ("script-9.py", 2), (None, 2), ("script-27.py", 1), ("script-36.py", 3)]:
        mine = changed_copy(dqn_gym, {"loss.backward()": f"loss.backward()  # version {number}"})
        stopped_run(mine, 9)
        assert ("this code differs" in capsys.readouterr().err) == (name not in (None, "script.py"))
        versions |= {name: Path("mine.py").read_text()} if name else {}
    small_run(mine)
    assert "differs" not in capsys.readouterr().err
    small_run(changed_copy(dqn_gym, {}))  # it has finished, so this code adds nothing
    assert f"warning: this code differs from the run's, {Path.cwd()}/run/script-36.py" in capsys.readouterr().err
    assert {path.name: path.read_text() for path in Path("run").glob("*.py")} == versions


@every_runtime
@pytest.mark.parametrize("failing", ["evaluate", "model.pt"])
def test_the_last_step_is_safe_before_the_final_evaluation_and_the_model(script, failing, monkeypatch):
    def fail(*arguments):
        if failing == "evaluate" or arguments[0].name == failing:
            raise OSError("no luck")
        write(*arguments)

    flags, write = dict(total_timesteps=60, checkpoint_frequency=0, max_episode_steps=9), script.write_atomically
    with monkeypatch.context() as patch, pytest.raises(OSError, match="no luck"):
        patch.setattr(script, "evaluate" if failing == "evaluate" else "write_atomically", fail)
        small_run(script, **flags)
    assert torch.load("run/checkpoint.pt")["step"] == 60
    assert_same_run(small_run(script, **flags), small_run(script, "unbroken", **flags))


@pytest.mark.parametrize("name", ["dqn_pro_atari", "dqn_per_atari", "dqn_gym"])
@pytest.mark.parametrize(("method", "call", "step"), [("step", 70, 69), ("reset", 9, 71)])
def test_when_the_environment_raises_the_last_whole_step_is_saved(name, method, call, step, monkeypatch, capsys):
    def fail(*_):
        raise BrokenPipeError("the simulator has gone")

    script, flags = LEARNERS[name], dict(max_episode_steps=8, eval_frequency=0)
    owner = gym.wrappers.OrderEnforcing if name == "dqn_gym" else script.HoldAction
    with monkeypatch.context() as patch, pytest.raises(BrokenPipeError):
        once_built = functools.partial(after_call, owner, method, call, fail, patch.setattr)
        after_call(script, "make_agent", 1, lambda *_: once_built(), patch.setattr)
        small_run(script, **flags)
    assert f"failed after step {step}," in capsys.readouterr().err
    assert_same_run(small_run(script, **flags), small_run(script, "unbroken", **flags))


def test_an_error_just_after_an_evaluation_does_not_log_it_twice(unbroken, monkeypatch):
    def fail_next(*_):
        after_call(pro.HoldAction, "step", 1, lambda *_: 1 / 0, patch.setattr)

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        after_call(pro, "evaluate", 1, fail_next, patch.setattr)
        small_run(pro)
    assert_same_run(small_run(pro), unbroken())


def test_a_ctrl_c_that_kills_the_simulator_too_is_a_stop(unbroken, monkeypatch):
    def interrupt(*_):
        signal.raise_signal(SIGINT)
        raise EOFError

    with monkeypatch.context() as patch, pytest.raises(pro.Stopped):
        after_call(pro.HoldAction, "step", 50, interrupt, patch.setattr)
        small_run(pro)
    assert torch.load("run/checkpoint.pt")["step"] == 49
    assert_same_run(small_run(pro), unbroken())


def test_an_error_within_an_update_leaves_the_last_checkpoint_as_it_was(unbroken, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        after_call(dqn_gym.Agent, "update", 5, lambda *_: 1 / 0, patch.setattr)
        small_run(dqn_gym, checkpoint_frequency=50)
    assert torch.load("run/checkpoint.pt")["step"] == 50
    assert_same_run(small_run(dqn_gym), unbroken(dqn_gym))


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def later_format(path):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2}))


@pytest.mark.parametrize(
    ("name", "damage", "status", "words"),
    [
        ("checkpoint.pt", flip_a_byte, 1, "checksum"),
        ("checkpoint.pt", lambda path: os.truncate(path, 1000), 1, "cannot read"),
        ("metrics.jsonl", lambda path: os.truncate(path, 10), 1, "lost lines"),
        ("config.json", later_format, 2, "format 1"),
        ("config.json", lambda path: path.write_text("[]"), 2, "not a run's config"),
        ("config.json", Path.unlink, 2, "no config.json"),
    ],
)
def test_a_damaged_file_is_named_and_nothing_is_touched(name, damage, status, words):
    stop(60, script=dqn_gym)
    damage(Path("run", name))
    before = contents("run")
    assert_refused(go_on(dqn_gym), name, words, status=status)
    assert contents("run") == before


def test_another_run_or_a_second_process_is_refused():
    stop(60, script=dqn_gym)
    before = contents("run")
    assert_refused(go_on(dqn_gym, c=1, gamma=0.5), "--c inf", "--gamma 0.99")
    assert_refused(go_on(dqn), "dqn_gym")
    with filelock.FileLock("run/.lock"):
        assert_refused(go_on(dqn_gym), "in use")
    assert contents("run") == before


def without_flock(_):
    def refuse(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    fcntl.flock = refuse


def test_without_flock_the_lock_of_a_run_that_was_killed_elsewhere_is_named(unbroken):
    stop(60, script=dqn_gym)
    Path("run/.lock").write_text("1234\nanother-node\n")
    result = command(dqn_gym, argv(run_dir="run"), without_flock)
    assert result.status == 2 and result.err.endswith("lacks flock and kept its lock: delete run/.lock\n")
    Path("run/.lock").unlink()
    assert command(dqn_gym, argv(run_dir="run"), without_flock).status == 0
    assert_same_run("run", unbroken(dqn_gym))


def limit_files(_):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)  # so that the write fails, as on a full disk
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**4, 10**4))


def test_a_write_that_fails_gives_the_systems_error_and_leaves_the_checkpoint_whole(unbroken):
    stop(60, script=dqn_gym)
    before = Path("run/checkpoint.pt").read_bytes()
    result = command(dqn_gym, argv(run_dir="run", checkpoint_frequency=70), limit_files)
    assert_refused(result, os.strerror(errno.EFBIG), "checkpoint.pt", status=1)
    assert [path.read_bytes() for path in Path("run").glob("checkpoint*")] == [before]
    go_on(dqn_gym)
    assert_same_run("run", unbroken(dqn_gym))


def test_a_checkpoint_is_compressed_and_needs_no_pickle():
    stop(1500, total_timesteps=2000, learning_starts=2000, buffer_size=1400)
    blocks = torch.load("run/checkpoint.pt", weights_only=True)["replay"]["blocks"]
    assert 0 < sum(block.nbytes for block in blocks.values()) < 1400 * 84 * 84 / 10


def test_adams_moments_take_the_layout_of_the_weights(unbroken):
    stop(60)
    state = torch.load("run/checkpoint.pt")
    assert not state["agent"]["optimizer"]["moments"][0]["exp_avg"].is_contiguous()
    for moments in state["agent"]["optimizer"]["moments"]:
        moments |= {key: value.contiguous() for key, value in moments.items()}
    torch.save(state, "run/checkpoint.pt")
    go_on()
    assert_same_run("run", unbroken())


@pytest.mark.parametrize("name", ["dqn_pro_atari", "dqn_per_atari", "rainbow_pro_atari"])
def test_a_diverged_run_is_marked_and_not_tried_again(name):
    script = LEARNERS[name]
    flags = dict(learning_rate=1e30, checkpoint_frequency=20) | ({"c": "inf"} if hasattr(script.Args, "c") else {})
    assert_refused(go_on(script, **flags), "diverged", status=1)
    assert Path("run/diverged").read_text() == "60\n"
    assert torch.load("run/checkpoint.pt")["step"] == 40  # the last good one, for the post-mortem
    assert not Path("run/model.pt").exists() and rows("run")[-1]["global_step"] < 60
    before = contents("run")
    assert_refused(go_on(script, **flags), "diverged at step 60", status=1)
    assert contents("run") == before


SAMPLE = "torch.distributions.Categorical(logits=self.q_network({})).sample()"


@pytest.mark.parametrize(
    "change",
    [
        {"self.q_network(obs[None]).argmax()": SAMPLE.format("obs[None]")},
        {"return losses.mean(), stats": f"return losses.mean() + 0 * {SAMPLE.format('batch.obs')}[0], stats"},
    ],
    ids=["in acting", "in the loss"],
)
@pytest.mark.parametrize("name", ["dqn_atari", "dqn_gym"])
def test_an_error_that_weights_of_nan_cause_is_a_divergence(name, change):
    mine = changed_copy(LEARNERS[name], change | {"loss.backward()": "(loss * math.nan).backward()"})
    with pytest.raises(mine.RunFailed, match="diverged"):
        small_run(mine)
    assert Path("run/diverged").exists()


def test_huge_values_are_a_result():
    assert go_on(dqn, learning_rate=1000).status == 0
    assert abs(logged("run", "losses/q_values")[-1][1]) > 1e6
