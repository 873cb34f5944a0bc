"""Our agents pass the check, and copies with a fault fail the claim that it breaks."""

from pathlib import Path

import pytest

import dqn_gym
from dqnpro.check.claims import CLAIMS
from support.agents import LEARNERS, changed_copy, every_learner
from support.checks import RULE, assert_only_failure, assert_says, assert_sound, check, copy_of_release, verdicts

GLOBALS = "class Batch("
IN_NETWORK = "        self.is_image = len(space.shape) == 3\n"
IN_FORWARD = "        return self.output(x)\n"
IN_AGENT = "        self.device = self.weights[0].device\n"
IN_UPDATE = "        self.optimizer.zero_grad()\n"
IN_SYNC = "        return self.args.tau * distance\n"
IN_GREEDY = "        return self.q_network(obs[None]).argmax()\n"
IN_TRAIN = '    rng = random_stream(args, "exploration")\n'
FLIPPED_GREEDY = "return (self.q_network(obs[None]) * SIGN[0]).argmax()"
END_OF_STEP = "            run.end_step()"
AFTER_UPDATE = "                        run.log.add_update(stats)\n"


def check_with(additions, *claims, release=None):
    """Test these claims on dqn_gym.py, with code added before each of these lines, at its indentation."""
    changes = {line: line[: -len(line.lstrip())] + f"{code}\n{line}" for line, code in additions.items()}
    mine = copy_of_release(release, changes) if release else changed_copy(dqn_gym, changes)
    return check(mine, only=("seed", *claims))


@every_learner
def test_our_agents_pass(script):
    """The other three differ from DQNPro only in their loss and update."""
    has_own_runtime = script.__name__ in ("dqn_gym", "dqn_pro_atari", "dqn_per_atari", "rainbow_pro_atari")
    result = check(script, only=CLAIMS if has_own_runtime else ("seed", "cuda-graphs", *RULE))
    assert_sound(result)
    assert "note:" not in result.out and "never captured" not in result.out
    assert ("refuses to make it longer: beta rises" in result.out) == (script is LEARNERS["dqn_per_atari"])


def test_a_counter_kept_in_train():
    result = check_with(
        {IN_TRAIN: "updates = 0", AFTER_UPDATE: "updates += 1; updates % 4 or agent.sync()"},
        "resume",
        "longer",
        "device",
    )
    words = "step 67: updates in train is 0, not 6", "step 77: a difference in the weights", "a variable of train"
    assert_only_failure(result, "resume", *words)


def test_a_counter_that_would_act_only_in_a_long_run():
    result = check_with(
        {IN_TRAIN: "updates = 0", AFTER_UPDATE: "updates += 1; updates % 20_000 or agent.sync()"}, "resume"
    )
    assert_only_failure(result, "resume", "step 67: updates in train is 0, not 6")
    assert "a difference in the weights" not in result.out


def test_a_python_number_on_the_network():
    additions = {IN_NETWORK: "self.gain = 1.0", IN_FORWARD: "x = self.gain * x", IN_SYNC: "self.q_network.gain /= 2"}
    assert_only_failure(check_with(additions, "resume"), "resume", "step 67: q_network.gain is 1.0, not 0.5")


def test_a_changed_args():
    result = check_with({IN_SYNC: "self.args.gamma /= 2"}, "resume")
    assert_only_failure(result, "resume", "step 67: args.gamma is 0.99, not 0.495")


def test_a_schedule_over_total_timesteps():
    result = check_with(
        {AFTER_UPDATE: "agent.weights[0].data.mul_(1 - 0.1 * global_step / args.total_timesteps)"}, "longer"
    )
    assert_only_failure(result, "longer", "step 45: a difference in the weights", "schedule_change")


def test_a_number_in_a_list_is_frozen_by_a_graph():
    result = check_with({GLOBALS: "COUNT = [0]", IN_UPDATE: "COUNT[0] += 1; loss = loss * COUNT[0]"}, "cuda-graphs")
    assert_only_failure(result, "cuda-graphs", "a difference in the weights", "only with --cuda-graphs")


@pytest.mark.parametrize(
    ("function", "difference"), [("update", "the weights"), ("greedy", "the action, reward or observation")]
)
def test_both_functions_are_replayed_after_a_target_update(function, difference):
    """Late in the run, train changes a number that only an eager call would see."""
    use = {"update": {IN_UPDATE: "loss = loss * SIGN[0]"}, "greedy": {IN_GREEDY: FLIPPED_GREEDY}}[function]
    change = {GLOBALS: "SIGN = [1]", END_OF_STEP: "SIGN[0] = -1 if global_step > 108 else 1"}
    assert_only_failure(check_with(use | change, "cuda-graphs"), "cuda-graphs", f"a difference in {difference}")


def test_a_python_counter_on_the_agent_is_right_but_eager():
    additions = {IN_AGENT: "self.count = 0", IN_UPDATE: "self.count += 1; loss = loss * self.count"}
    result = check_with(additions, "cuda-graphs")
    assert_sound(result)
    assert_says(result, "update was never captured")


def test_the_same_count_in_a_tensor_is_captured():
    additions = {
        IN_AGENT: "self.count = torch.zeros(())",
        IN_UPDATE: "self.count += 1; loss = loss * self.count",
    }
    result = check_with(additions, "cuda-graphs")
    assert_sound(result)
    assert "never captured" not in result.out


def test_a_read_in_an_update():
    result = check_with({IN_UPDATE: "loss.item()"}, "cuda-graphs")
    assert_only_failure(result, "cuda-graphs", "read back to the host", "(at mine.py:")


@pytest.mark.parametrize(
    ("additions", "words"),
    [
        ({GLOBALS: "SCALE = torch.ones(2)", IN_FORWARD: "x = x * SCALE[:1]"}, "SCALE is on the CPU"),
        ({IN_UPDATE: "self.late = torch.ones(1); loss = loss * self.late"}, "self.late is on the CPU"),
        ({IN_UPDATE: "loss = loss + torch.zeros(1)"}, "a tensor of shape [1] is on the CPU"),
        ({IN_GREEDY: "obs.numpy()"}, "to numpy"),
    ],
)
def test_a_tensor_that_is_left_on_the_cpu_is_named_with_its_line(additions, words):
    result = check_with(additions, "device", "cuda-graphs")
    assert verdicts(result) == {"seed": "ok", "device": "FAILED", "cuda-graphs": "not run"}
    code = Path("mine.py").read_text().partition([*additions.values()][-1])[0]
    assert_says(result, words, f"(at mine.py:{len(code.splitlines())})")


def test_a_layer_that_a_copy_of_0_4_leaves_on_the_cpu():
    additions = {IN_AGENT: "self.head = nn.Linear(4, 1)", IN_UPDATE: "self.head(batch.obs)"}
    assert_only_failure(check_with(additions, "device", release="0.4.0"), "device", "self.head.bias is on the CPU")


@pytest.mark.parametrize(
    ("additions", "words"),
    [
        ({IN_AGENT: "self.n = torch.tensor(0.0)", IN_UPDATE: "self.n += 1"}, "step 89: agent.n is 11.0, not 12.0"),
        ({IN_UPDATE: "loss = loss * torch.rand(())"}, "step 89: a difference in the weights"),
    ],
    ids=["a counter that has no effect yet", "a draw"],
)
def test_work_on_the_cpu_that_a_copy_of_0_4_freezes_in_a_graph(additions, words):
    assert_only_failure(check_with(additions, "cuda-graphs", release="0.4.0"), "cuda-graphs", words)


def test_a_cpu_counter_that_the_agent_does_not_watch():
    result = check_with({GLOBALS: "SEEN = torch.zeros(2)", IN_UPDATE: "SEEN.add_(1)"}, "cuda-graphs")
    assert_only_failure(result, "cuda-graphs", "the global SEEN is 22.0 in all, not 24.0 in all")


def test_no_gpu_is_visible_to_a_run(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert_sound(check_with({IN_TRAIN: "assert os.environ['CUDA_VISIBLE_DEVICES'] == ''"}))


def test_acting_that_changes_what_training_reads():
    additions = {IN_AGENT: "self.acts = torch.ones(())", IN_GREEDY: "self.acts += 1", IN_UPDATE: "loss *= self.acts"}
    assert_only_failure(
        check_with(additions, "evaluation"),
        "evaluation",
        "step 51: agent.acts is",
        "step 53: a difference in the weights",
    )


def test_a_policy_that_reads_an_attribute_of_the_agent_is_saved_whole():
    additions = {IN_AGENT: "self.bonus = torch.tensor([9.0, 0])", IN_SYNC: "self.bonus[1] += 9"}
    assert_sound(
        check_with(additions | {IN_GREEDY: "return (self.q_network(obs[None]) + self.bonus).argmax()"}, "model")
    )


def test_a_policy_that_reads_a_global():
    additions = {GLOBALS: "BONUS = torch.tensor([9.0, 0])", IN_SYNC: "BONUS[1] += 9"}
    result = check_with(additions | {IN_GREEDY: "return (self.q_network(obs[None]) + BONUS).argmax()"}, "model")
    assert_only_failure(result, "model", "step 1 of the final evaluation: the action is 0, not 1", "such as a global")


def test_an_unseeded_generator_leaves_nothing_else_to_compare():
    result = check_with({IN_UPDATE: "loss = loss * np.random.default_rng().random()"}, "resume", "target")
    assert (result.status, verdicts(result)) == (1, {"seed": "FAILED", "resume": "not run", "target": "ok"})
    assert "a difference in the weights" in result.out


def test_clocks_and_passing_variables_are_no_fault():
    noted = 'now, last_loss = time.time(), float(stats["td_loss"].mean()); run.log.latest["charts/now"] = now'
    assert_sound(check_with({AFTER_UPDATE: noted}, "resume"))


@pytest.mark.parametrize(
    ("additions", "words"),
    [
        ({IN_UPDATE: "loss = 0 * loss"}, "the weights did not change"),
        ({IN_SYNC: "1 / 0"}, "ZeroDivisionError"),
        ({IN_SYNC: "os._exit(0)"}, "killed or crashed"),
    ],
)
def test_a_run_that_learns_nothing_or_crashes_does_not_pass(additions, words):
    result = check_with(additions, "resume")
    assert (result.status, verdicts(result)["seed"]) == (1, "FAILED") and words in result.out
