"""Evaluation, video, snapshots and --eval-model."""

import shutil
import tracemalloc
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

import dqn_pro_atari as pro
from support.agents import LEARNERS, changed_copy
from support.processes import assert_refused, command, go_on, stop
from support.runs import argv, assert_same_run, logged, small_run, stopped_run

pytestmark = pytest.mark.usefixtures("tiny", "reused_emulators")
GAME = dict(env_id="SpaceInvaders", max_episode_steps=70, eval_frequency=0, eval_episodes=2, eval_epsilon=0.9)


@pytest.fixture(scope="module")
def plain(tiny, tmp_path_factory):
    return small_run(pro, tmp_path_factory.mktemp("plain"), **GAME)


def test_eval_model_repeats_the_final_evaluation_and_films_it(plain):
    shutil.copytree(plain, "run")
    result = command(pro, ["--eval-model", "run/model.pt", "--capture-video", "--no-cuda"])
    scores = [score for _, score in logged(plain, "eval/episodic_return")]
    assert sum(scores) > 0 and f"mean score: {sum(scores) / 2:.2f}" in result.out
    for game, score in enumerate(scores, 1):
        assert f"episode {game}: {score:g} " in result.out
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
    assert_refused(command(pro, ["--eval-model", "lone.pt", "--env-id", "Breakout", "--no-cuda"]), "does not fit")
    assert command(pro, argv(eval_model="lone.pt", env_id="Pong")).status == 0  # six actions too
    torch.save([1], "list.pt")
    assert_refused(command(pro, ["--eval-model", "list.pt"]), "is no model")
    Path("text.pt").write_text("no weights")
    assert_refused(command(pro, ["--eval-model", "text.pt"]), "--eval-model", "text.pt")


def test_snapshots_hold_both_networks_and_play_under_their_runs_protocol():
    flags = GAME | dict(eval_frequency=54, snapshot_frequency=27, full_action_space=True, noop_max=9, difficulty=1)
    flags |= dict(max_episode_steps=120, eval_episodes=1)
    stopped_run(pro, 54, **flags)
    folder = small_run(pro, **flags)
    assert sorted(int(path.stem) for path in folder.glob("snapshots/*")) == [27, 54, 81, 108]
    first, second = (torch.load(folder / f"snapshots/{step}.pt", weights_only=True) for step in (27, 54))
    torch.testing.assert_close(second["q_network"], second["target_network"], atol=0, rtol=0)  # just after a sync
    assert not torch.equal(*(x["q_network"]["network.0.bias"] for x in (first, second)))
    for step, score in logged(folder, "eval/episodic_return")[:2]:
        args = pro.Args(eval_model=folder / f"snapshots/{step}.pt", cuda=False)
        assert (pro.play(args), args.noop_max, args.difficulty) == ([score], 9, 1) and score > 0


def evaluation(script, each_step=lambda: None, videos=(), **flags):
    """The scores of an untrained network that prefers the first action, and how often it was asked."""
    args, calls = script.checked(script.Args(cuda=False, eval_episodes=1, eval_epsilon=0, **flags)), []
    env = script.Env(args, np.random.default_rng(0))
    agent = script.make_agent(args, env)
    agent.weights[-1].data[0] = 1e3
    agent.q_network.register_forward_hook(lambda *_: calls.append(1))
    rows = script.evaluate(args, agent, script.OnDevice(agent, agent.greedy), env, list(videos), each_step)
    return [row["eval/episodic_return"] for row in rows], len(calls)


def test_a_policy_that_never_fires_ends_at_the_cut_off_and_is_seldom_asked():
    steps = []
    scores, asked = evaluation(pro, lambda: steps.append(1), max_episode_steps=300)
    assert (scores, len(steps)) == ([0], 300) and 0 < asked < 20


GREEDY, FORWARD, DEVICE = "self.q_network(obs[None]).argmax()", "return self.output(x)", "self.device = self.w"


@pytest.mark.parametrize(
    "change",
    [
        {GREEDY: "torch.randint(2, ())"},
        {GREEDY: "np.random.randint(2)"},
        {GREEDY: "random.randrange(2) if obs > 1000.5 else 0"},
        {GREEDY: "self.rng.integers(2)", DEVICE: "self.rng = np.random.default_rng(0)\n        " + DEVICE},
        {GREEDY: "self.count.add_(1) % 2", DEVICE: "self.count = torch.tensor(0)\n        " + DEVICE},
        {FORWARD: FORWARD + " + 1e4 * torch.randn(2)"},
        {FORWARD: "self.last = getattr(self, 'last', torch.tensor([1e4, 0])).flip(0)\n        return self.last"},
    ],
    ids=["torch", "NumPy", "only sometimes", "a generator", "a tensor", "a noisy network", "a network with memory"],
)
def test_the_cache_of_actions_never_changes_a_score(change):
    mine = changed_copy(LEARNERS["dqn_gym"], change)
    uncached = changed_copy(LEARNERS["dqn_gym"], change | {"lru_cache(256)": "lru_cache(0)"})
    flags = dict(env_id="support.envs:Guess-v0", env_kwargs={"steps": 1000})  # it shows only two observations
    assert evaluation(mine, **flags) == evaluation(uncached, **flags)


def test_a_video_is_written_as_it_is_played_and_stays_out_of_memory():
    held = []
    tracemalloc.start()
    evaluation(pro, lambda: held.append(tracemalloc.get_traced_memory()[0]), [Path("long.webm")], max_episode_steps=60)
    tracemalloc.stop()
    assert cv2.VideoCapture("long.webm").get(cv2.CAP_PROP_FRAME_COUNT) == 240
    assert held[-1] - held[10] < 10 * 210 * 160 * 3  # ten of the 200 frames between them


def test_a_model_is_played_with_all_of_its_runs_flags_unless_they_are_given(capsys):
    changes = {"    c: float": "    level: int = 0\n    c: float"}
    changes["    return env\n"] = "    return gym.wrappers.TransformAction(env, lambda a: args.level or a, None)\n"
    mine = changed_copy(pro, changes)
    model = small_run(mine, level=2, c=0.4, **GAME) / "model.pt"  # it moves right, and so never fires
    capsys.readouterr()
    assert mine.play(mine.parse_args(["--eval-model", str(model), "--no-cuda"])) == [0, 0]
    assert "c=0.4" in capsys.readouterr().out
    assert any(mine.play(mine.Args(eval_model=model, level=0, cuda=False)))


def test_a_model_is_played_only_by_its_own_script_or_by_another_of_ours_with_its_environment(plain):
    ours, theirs = plain / "model.pt", small_run(changed_copy(pro, {}), total_timesteps=1, eval_episodes=0) / "model.pt"
    fr = LEARNERS["dqn_fr_atari"]
    assert np.mean(fr.play(fr.Args(eval_model=ours, cuda=False))) == pro.final_score(plain)
    assert_refused(command(pro, ["--eval-model", str(theirs)]), "mine.py", "run/script.py")
    assert_refused(command(LEARNERS["dqn_gym"], ["--eval-model", str(ours)]), "dqn_pro_atari.py")


AVERAGE = {
    DEVICE: "self.average = copy.deepcopy(self.target_network)\n        " + DEVICE,
    "        self.optimizer.step()\n": "        self.optimizer.step()\n"
    "        torch._foreach_lerp_(list(self.average.parameters()), [w.detach() for w in self.weights], 0.1)\n",
    GREEDY: "self.average(obs[None]).argmax()",
}
WITH_TARGET = {GREEDY: "self.target_network(obs[None]).argmax()"}
CARTPOLE = dict(total_timesteps=300, train_frequency=1, learning_rate=0.01, tau=0.5, batch_size=32, eval_frequency=0)
CARTPOLE |= dict(eval_episodes=4, snapshot_frequency=300, keep_checkpoint=True)


@pytest.mark.parametrize(("change", "acts"), [(AVERAGE, "average"), (WITH_TARGET, "target_network")])
def test_a_model_a_snapshot_and_a_checkpoint_hold_all_that_acting_reads(change, acts, capsys):
    mine = changed_copy(LEARNERS["dqn_gym"], change)
    scores = [score for _, score in logged(small_run(mine, **CARTPOLE), "eval/episodic_return")]
    trained = torch.load("run/checkpoint.pt")["agent"]
    torch.testing.assert_close(torch.load("run/model.pt"), trained["q_network"], rtol=0, atol=0)

    def assert_plays(name):
        args = mine.Args(eval_model=name, cuda=False)
        torch.testing.assert_close(getattr(mine.load_model(args)[0], acts).state_dict(), trained[acts], rtol=0, atol=0)
        assert mine.play(args) == scores

    for name in ("run/model.pt", "run/snapshots/300.pt", "run/checkpoint.pt"):
        assert_plays(name)
    small_run(mine, **CARTPOLE | {"total_timesteps": 310})
    assert_plays("run/earlier/300/model.pt")
    assert "warning" not in capsys.readouterr().err


def test_a_model_without_the_rest_of_its_agent_says_so(capsys):
    mine = changed_copy(LEARNERS["dqn_gym"], AVERAGE)
    (small_run(mine, total_timesteps=1) / "agent.pt").unlink()
    mine.play(mine.Args(eval_model="run/model.pt", cuda=False))
    assert "has no agent.pt, so the agent acts with untrained average" in capsys.readouterr().err
