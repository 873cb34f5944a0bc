"""The CUDA path. These skip without a GPU."""

import pytest
import torch

import dqn_gym
import dqn_pro_atari as pro
from support.agents import changed_copy, every_learner
from support.edits import EDITS, SCHEDULES
from support.processes import go_on, stop
from support.recipes import FLAGS, RECIPES, cooked
from support.runs import assert_same_run, logged, small_run, stopped_run, weights

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]


@every_learner
def test_graphs_equal_eager(script):
    flags = dict(cuda=True, train_frequency=1)
    assert_same_run(small_run(script, "graphs", **flags, cuda_graphs=True), small_run(script, "eager", **flags))


def assert_graphs_go_on_from_an_eager_run(mine, **flags):
    flags |= dict(device="cuda", train_frequency=1)
    stopped_run(mine, 45, **flags)
    assert_same_run(small_run(mine, **flags, cuda_graphs=True), small_run(mine, "eager", **flags))


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_graph_never_freezes_a_schedule(name):
    assert_graphs_go_on_from_an_eager_run(changed_copy(dqn_gym, SCHEDULES[name]), c=0.01)


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_is_replayed_where_the_simulated_gpu_replays_it(name, capsys):
    changes, can_replay = EDITS[name]
    assert_graphs_go_on_from_an_eager_run(changed_copy(dqn_gym, changes))
    assert can_replay != ("without a CUDA graph" in capsys.readouterr().err)


@pytest.mark.filterwarnings("ignore:.*Overriding environment MaskedTaxi")  # each copy registers it
@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_resumes_under_graphs_and_plays(name):
    assert_graphs_go_on_from_an_eager_run(mine := cooked(name), **FLAGS.get(name, {}))
    assert mine.play(mine.Args(eval_model="run/model.pt", device="cuda")) == [mine.final_score("run")]


def test_training_leaves_the_callers_generator_on_the_gpu_as_it_was():
    torch.rand(1, device="cuda")
    before = torch.cuda.get_rng_state()
    small_run(pro, cuda=True)
    assert torch.equal(torch.cuda.get_rng_state(), before)


@every_learner
@pytest.mark.parametrize("graphs", [False, True])
def test_resume_is_exact(script, graphs):
    flags = dict(cuda=True, cuda_graphs=graphs, train_frequency=1)
    assert stop(70, script=script, **flags).status == 143
    assert "cuda" in go_on(script, **flags).out
    assert go_on(script, run_dir="unbroken", **flags).status == 0
    assert_same_run("run", "unbroken")


def test_draws_from_the_gpus_generator_resume():
    mine = changed_copy(pro, {"loss.backward()": "(loss * torch.rand((), device=self.device)).backward()"})
    for graphs in (False, True):
        flags = dict(device="cuda:0", cuda_graphs=graphs, train_frequency=1)
        stopped_run(mine, 70, f"run{graphs}", **flags)
        assert_same_run(small_run(mine, f"run{graphs}", **flags), small_run(mine, f"unbroken{graphs}", **flags))


@pytest.mark.parametrize("starts_on_gpu", [True, False])
def test_a_checkpoint_moves_between_devices(starts_on_gpu):
    flags = dict(end_e=1.0, cuda_graphs=True)  # random actions give both devices the same data
    assert stop(70, cuda=starts_on_gpu, **flags).status == 143
    assert go_on(cuda=not starts_on_gpu, **flags).status == 0
    on_cpu, untrained = small_run(pro, "cpu", **flags), small_run(pro, "untrained", total_timesteps=1)
    assert (weights("run") - weights(on_cpu)).norm() < 0.2 * (weights(on_cpu) - weights(untrained)).norm()
    assert logged("run", "charts/episodic_return") == logged(on_cpu, "charts/episodic_return")
