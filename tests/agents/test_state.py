"""What researchers do to their copy of an agent: add flags, state, diagnostics and layers."""

import json
import random
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import dqn_gym
import dqn_pro_atari as pro
from support.agents import after_call, changed_copy
from support.runs import assert_same_run, logged, small_run, stopped_run, weights

pytestmark = pytest.mark.usefixtures("tiny", "reused_emulators", "atari_schedule")
QUICK = dict(eval_frequency=0, eval_episodes=0)


def with_state(init, update, **changes):
    """A copy of dqn_gym.py with these lines at the end of Agent.__init__, and between the loss and its gradient."""

    def indented(code):
        return "".join(f"        {line}\n" for line in code.splitlines())

    changes["\n    def loss(self"] = indented(init) + "\n    def loss(self"
    changes["        loss.backward()\n"] = indented(update) + "        loss.backward()\n"
    return changed_copy(dqn_gym, changes)


def test_a_stored_run_has_the_default_of_a_flag_that_is_newer_than_it():
    stopped_run(changed_copy(pro, {}), 60, preset="cleanrl", **QUICK)
    flags = '    grad_clip: float = 0.0\n    """a"""\n    depth: int\n    """b"""\n    c: float'
    mine = changed_copy(pro, {"    c: float": flags, "}  # fmt: skip": '    "depth": (1, 2, 3, 4),\n}  # fmt: skip'})
    with pytest.raises(mine.BadInput, match=r"--grad-clip 0.0 \(not 1.0\), --depth 2 \(not 1\)"):
        small_run(mine, preset="cleanrl", grad_clip=1.0, depth=1, **QUICK)
    assert_same_run(small_run(mine, preset="cleanrl", **QUICK), small_run(pro, "pro", preset="cleanrl", **QUICK))


def test_a_runs_own_script_resumes_it(capsys):
    own = SimpleNamespace(**runpy.run_path(str(stopped_run(dqn_gym, 60, **QUICK) / "script.py")))
    assert_same_run(small_run(own, **QUICK), small_run(dqn_gym, "unbroken", **QUICK))
    assert own.ALGORITHM == own.Args().exp_name == "dqn_gym" and "warning" not in capsys.readouterr().err


STATE = {
    "counters, under the names of the run's own": (
        "self.updates = self.step = 0",
        "self.updates += 1\nself.step += 2\nloss = loss * (self.updates % 3 + self.step)",
    ),
    "running means that start as one tensor": (
        "self.mean = self.square = torch.zeros(())",
        "self.mean = 0.5 * self.mean + loss.detach()\nself.square = 0.5 * self.square + loss.detach() ** 2\n"
        "loss = loss * self.mean / self.square",
    ),
    "a value that starts as None, and one that comes later": (
        "self.first = None",
        "self.first = loss.detach() if self.first is None else self.first\n"
        "self.later = getattr(self, 'later', 1) + 1\nloss = loss * self.first * self.later",
    ),
    "schedules": (
        "self.schedule = torch.optim.lr_scheduler.OneCycleLR(self.optimizer, 1e-2, total_steps=30)\n"
        "self.other = torch.optim.lr_scheduler.LambdaLR(self.optimizer, lambda t: np.cos(t / 20))",
        "self.schedule.step()\nloss = loss * self.other.get_last_lr()[0] * 1e4\nself.other.step()",
    ),
    "a learning rate in a tensor": (
        "self.rate = self.optimizer.param_groups[0]['lr'] = torch.tensor(1e-3)",
        "self.rate.mul_(0.9)",
    ),
    "torch's generator": ("", "loss = loss * torch.rand(())"),
    "NumPy's and Python's global generators": ("", "loss = loss * np.random.randn() * random.gauss()"),
    "a deque that two attributes share, and a group of the optimiser's": (
        "self.recent = self.window = deque(maxlen=3)\nself.group = self.optimizer.param_groups[0]",
        "self.recent.append(loss.item())\nself.group['lr'] = 0.9 * self.group['lr'] + 1e-3 * sum(self.window)",
    ),
    "lists that start as one, and a dict that loses a key and gains tuples": (
        "self.a = self.b = []\nself.plan = {'first': 2.0}",
        "self.a = self.a + [1]\nself.plan[len(self.a), b'x'] = self.plan.pop('first', 1.0)\n"
        "loss = loss * (len(self.a) + len(self.b) + sum(self.plan.values()))",
    ),
    "a set, older generators, a view of an array, and deques that a defaultdict makes": (
        "self.seen, self.rngs = set(), (random.Random(0), np.random.RandomState(0), torch.Generator())\n"
        "self.table = np.ones((2, 2))\nself.row, self.last = self.table[0], defaultdict(lambda: deque(maxlen=2))",
        "self.seen.add(self.rngs[0].randrange(9))\nself.row += self.rngs[1].rand()\n"
        "loss = loss * torch.rand((), generator=self.rngs[2])\nself.last[0].append(1)\n"
        "loss = loss * len(self.seen) * self.table.sum() * sum(self.last[0])",
    ),
    "Averaged DQN, with its networks made in __init__": (
        "self.earlier = deque([copy.deepcopy(self.target_network) for _ in range(3)], maxlen=3)",
        "self.earlier.append(copy.deepcopy(self.q_network).requires_grad_(False))\n"
        "loss = loss * self.earlier[0](batch.obs).sum()",
    ),
    "a history of state_dicts, and copies of the first weights": (
        "self.earlier, self.first = deque(maxlen=3), [w.clone() for w in self.weights]",
        "self.earlier.append(copy.deepcopy(self.q_network.state_dict()))\n"
        "loss = loss * sum(w.sum() for w in self.earlier[0].values())",
    ),
    "a function": ("self.squash = torch.tanh", "loss = self.squash(loss)"),
    "a second module and optimiser": (
        "self.gate, self.scale = nn.Linear(1, 1), nn.Parameter(torch.ones(()))\n"
        "self.second = torch.optim.SGD([*self.gate.parameters(), self.scale], 0.5, momentum=0.9)",
        "loss = loss * (self.scale + self.gate(torch.ones(1))[0]) ** 2\n"
        "self.second.zero_grad()\nloss.backward(retain_graph=True)\nself.second.step()\n"
        "loss = self.loss(batch)[0] * self.scale.item()",
    ),
    "NumPy and containers": (
        "self.rng, self.recent, self.seen = np.random.default_rng(0), deque(maxlen=3), defaultdict(int)\n"
        "self.mean, self.table, self.pair = 0.0, np.ones(2), (0, [])",
        "self.recent.append(np.float32(loss.item()))\nself.seen[len(self.recent) + self.pair[0] % 7] += 1\n"
        "self.mean += np.mean(self.recent)\nself.table[self.rng.integers(2)] += 1\n"
        "self.pair = (self.pair[0] + 1, self.pair[1] + [1])\n"
        "loss = loss * float(self.mean * self.table[0] * len(self.seen) * len(self.pair[1]))",
    ),
}


@pytest.mark.filterwarnings("ignore:Detected call of")
@pytest.mark.parametrize(("init", "update"), STATE.values(), ids=STATE)
def test_state_that_is_added_to_the_agent_resumes_exactly(init, update, capsys):
    mine = with_state(init, update)
    stopped_run(mine, 70, **QUICK)
    assert_same_run(small_run(mine, **QUICK), small_run(mine, "unbroken", **QUICK))
    assert "warning:" not in capsys.readouterr().err


@pytest.mark.parametrize("value", ["iter([1])", "[SimpleNamespace(count=0)]", "{np.int64(1): 1}"])
def test_what_cannot_be_saved_is_refused_at_the_start(value):
    mine = with_state(f"self.tool = {value}", "")
    with pytest.raises(mine.BadInput, match="Agent.tool has a .*state_dict"):
        small_run(mine)
    assert not Path("run").exists()


LATER = {
    "a deque": ("", "self.recent = getattr(self, 'recent', None) or deque([0], maxlen=3)", "recent has a new deque"),
    "a deque for None": ("self.recent = None", "self.recent = deque(maxlen=3)", "recent has a new deque"),
    "a set in a dict": ("self.seen = {}", "self.seen.setdefault(0, set())", "seen has a new set"),
    "Averaged DQN": (
        "self.earlier = deque(maxlen=3)",
        "self.earlier.append(copy.deepcopy(self.target_network))",
        "earlier has a new QNetwork",
    ),
    "a parameter for the optimiser": (
        "",
        "self.optimizer.add_param_group({'params': [nn.Parameter(torch.ones(1))]})",
        "optimizer has a new Parameter",
    ),
    "a buffer": ("", "self.q_network.register_buffer('noise', torch.ones(1))", "q_network has a new QNetwork"),
    "a function": ("", "self.squash = torch.tanh", "squash has a new builtin_function"),
    "what cannot be saved": ("", "self.seen = range(1)", "seen has a range"),
}


@pytest.mark.parametrize(("init", "update", "words"), LATER.values(), ids=LATER)
def test_what_resuming_could_not_make_is_refused_at_the_first_update(init, update, words):
    mine = with_state(init, update)
    with pytest.raises(mine.BadInput, match=f"Agent.{words}"):
        small_run(mine, checkpoint_frequency=1)
    assert torch.load("run/checkpoint.pt")["step"] == 43


def test_no_checkpoint_is_written_that_cannot_be_resumed():
    late = "self.count += 1\nif self.count == 10:\n    self.earlier.append(copy.deepcopy(self.target_network))"
    mine = with_state("self.count, self.earlier = 0, []", late)
    with pytest.raises(mine.BadInput, match="Agent.earlier .* make each one in __init__"):
        stopped_run(mine, 85, checkpoint_frequency=50, **QUICK)
    mended = with_state("self.count, self.earlier = 0, []", "")
    assert_same_run(small_run(mended, **QUICK), small_run(dqn_gym, "plain", **QUICK))


LATE_SET = "self.count += 1\nif self.count == 18:\n    self.seen = set()"  # at step 112, after the last early test


def test_a_run_that_ends_for_state_that_cannot_be_resumed_leaves_its_weights():
    mine = with_state("self.count = 0", LATE_SET)
    with pytest.raises(mine.BadInput, match="Agent.seen has a new set.*run/snapshots/116.pt has the weights"):
        small_run(mine, checkpoint_frequency=58, **QUICK)
    trained = torch.load(small_run(dqn_gym, "plain", total_timesteps=116, **QUICK) / "model.pt")
    agent, _ = mine.load_model(mine.Args(eval_model="run/snapshots/116.pt", cuda=False))
    torch.testing.assert_close(agent.q_network.state_dict(), trained, rtol=0, atol=0, check_stride=False)


def test_at_its_last_step_such_a_run_finishes(capsys):
    mine = with_state("self.count = 0", LATE_SET)
    assert_same_run(small_run(mine, eval_frequency=0), small_run(dqn_gym, "plain", eval_frequency=0))
    assert capsys.readouterr().err.count("warning: Agent.seen has a new set") == 1


def test_one_seed_gives_one_run_whatever_the_global_streams_held_and_evaluation_leaves_them_alone():
    draws = {"self.q_network(obs[None]).argmax()": "(self.q_network(obs[None]).argmax() + np.random.randint(2)) % 2"}
    mine = with_state("", "loss = loss * np.random.rand() * random.random()", **draws)
    for seed, flags in enumerate([QUICK, {}]):
        np.random.seed(seed), random.seed(seed)
        small_run(mine, str(seed), **flags)
    assert torch.equal(weights("0"), weights("1"))
    assert not torch.equal(weights("0"), weights(small_run(dqn_gym, **QUICK)))


def test_numpy_scalars_as_actions_and_in_the_log_resume():
    changes = {"int(rng.integers(env.num_actions))": "rng.integers(env.num_actions)"}
    mine = changed_copy(dqn_gym, changes | {"= agent.sync()": "= np.float32(agent.sync())"})
    stopped_run(mine, 70, **QUICK)
    assert_same_run(small_run(mine, **QUICK), small_run(dqn_gym, "plain", **QUICK))


def test_a_diagnostic_is_averaged_over_the_updates_that_gave_it_a_finite_value_and_ends_no_run():
    mine = with_state(
        "self.count = 0",
        "self.count += 1\nstats['cosine'] = torch.tensor([0.5 if self.count % 5 else math.nan])\n"
        "stats['never'] = torch.tensor(math.inf)\nstats |= {'rare': 1} if self.count % 10 == 0 else {}",
    )
    stopped_run(mine, 90, **QUICK)
    folder = small_run(mine, **QUICK)
    assert [logged(folder, f"losses/{name}") for name in ("cosine", "rare", "never")] == [
        [(120, 0.5)],
        [(120, 1)],
        [(120, None)],
    ]
    for line in (folder / "metrics.jsonl").read_text().splitlines():
        json.loads(line, parse_constant=pytest.fail)
    assert torch.equal(weights(folder), weights(small_run(dqn_gym, "plain", **QUICK)))


def test_a_loss_that_overflows_ends_the_run_though_the_weights_are_finite():
    mine = with_state("", "stats['td_loss'] = stats['td_loss'] + math.inf")
    with pytest.raises(mine.RunFailed, match="diverged"):
        small_run(mine, **QUICK)


class Normalised(nn.Sequential):
    def __init__(self, num_actions):
        super().__init__(nn.Linear(196, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, num_actions))

    def forward(self, obs):
        torch.rand(1)  # as noisy layers do
        return super().forward(obs[:, ::12, ::12].flatten(1) / 255)


def test_buffers_are_synced_and_acting_and_evaluating_change_nothing(monkeypatch):
    monkeypatch.setattr(pro, "QNetwork", Normalised)
    flags = dict(target_network_frequency=40, snapshot_frequency=120)
    with monkeypatch.context() as patch, pytest.raises(pro.Stopped):
        after_call(pro, "epsilon_greedy", 80 + 30, lambda *_: pro.signal.raise_signal(15), patch.setattr)
        small_run(pro, **flags)  # stops within the evaluation at step 80
    snapshot = torch.load(small_run(pro, **flags) / "snapshots/120.pt")
    torch.testing.assert_close(snapshot["target_network"], snapshot["q_network"], atol=0, rtol=0)
    assert snapshot["q_network"]["1.num_batches_tracked"] == 20  # one for each update
    assert torch.equal(weights("run"), weights(small_run(pro, "never evaluated", **flags, **QUICK)))


def test_pasted_into_a_notebook_it_defines_train_and_runs_nothing():
    cell = {"__name__": "__main__"}
    exec(Path(pro.__file__).read_text(), cell)
    assert not list(Path().iterdir())
    cell["QNetwork"] = pro.QNetwork
    assert_same_run(small_run(SimpleNamespace(**cell), **QUICK), small_run(pro, "pro", **QUICK))
