"""Our agents pass the check, and copies with a fault fail the claim that it breaks."""

import pytest

import dqn_gym
from dqnpro.check.claims import CLAIMS
from support.agents import LEARNERS, changed_copy, every_learner
from support.checks import assert_only_failure, assert_says, assert_sound, check, verdicts

IN_NETWORK = "        self.is_image = len(space.shape) == 3\n"
IN_FORWARD = "        return self.output(x)\n"
IN_AGENT = "        self.device = self.weights[0].device\n"
IN_UPDATE = "        self.optimizer.zero_grad()\n"
IN_SYNC = "        return self.args.tau * distance\n"
IN_GREEDY = "        return self.q_network(obs[None]).argmax()\n"
IN_TRAIN = '    rng = random_stream(args, "exploration")\n'
FLIPPED_GREEDY = "return (self.q_network(obs[None]) * self.sign[0]).argmax()"
END_OF_STEP = "            run.end_step()"
AFTER_UPDATE = "                        run.log.add_update(stats)\n"


def check_with(additions, *claims):
    """Check dqn_gym.py with code added before each of these lines, at its indentation. By default, test every claim."""
    changes = {line: line[: -len(line.lstrip())] + f"{code}\n{line}" for line, code in additions.items()}
    return check(changed_copy(dqn_gym, changes), only=("seed", *claims) if claims else CLAIMS)


@every_learner
def test_our_agents_pass(script):
    result = check(script)
    assert_sound(result)
    assert "note:" not in result.out and "never captured" not in result.out
    assert ("refuses to make it longer: beta rises" in result.out) == (script is LEARNERS["dqn_per_atari"])


def test_a_counter_kept_in_train():
    result = check_with({IN_TRAIN: "updates = 0", AFTER_UPDATE: "updates += 1; updates % 4 or agent.sync()"})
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
    result = check_with({AFTER_UPDATE: "agent.weights[0].data.mul_(1 - 0.1 * global_step / args.total_timesteps)"})
    assert_only_failure(result, "longer", "step 45: a difference in the weights", "schedule_change")


def test_a_number_in_a_list_is_frozen_by_a_graph():
    result = check_with({IN_AGENT: "self.count = [0]", IN_UPDATE: "self.count[0] += 1; loss = loss * self.count[0]"})
    assert_only_failure(result, "cuda-graphs", "a difference in the weights", "only with --cuda-graphs")


@pytest.mark.parametrize("step", [57, 76], ids=["first launch", "second launch"])
@pytest.mark.parametrize(
    ("function", "difference"), [("update", "the weights"), ("greedy", "the action, reward or observation")]
)
def test_both_functions_are_replayed_in_both_launches(step, function, difference):
    """For one step, train changes a number that only an eager call would see."""
    use = {"update": {IN_UPDATE: "loss = loss * self.sign[0]"}, "greedy": {IN_GREEDY: FLIPPED_GREEDY}}[function]
    change = {IN_AGENT: "self.sign = [1]", END_OF_STEP: f"agent.sign[0] = -1 if global_step == {step} else 1"}
    assert_only_failure(check_with(use | change, "cuda-graphs"), "cuda-graphs", f"a difference in {difference}")


def test_a_python_counter_on_the_agent_is_right_but_eager():
    additions = {IN_AGENT: "self.count = 0", IN_UPDATE: "self.count += 1; loss = loss * self.count"}
    result = check_with(additions, "cuda-graphs")
    assert_sound(result)
    assert_says(result, "update was never captured")


def test_the_same_count_in_a_tensor_is_captured():
    additions = {IN_AGENT: "self.count = torch.zeros(())", IN_UPDATE: "self.count += 1; loss = loss * self.count"}
    result = check_with(additions, "cuda-graphs")
    assert_sound(result)
    assert "never captured" not in result.out


def test_a_read_in_an_update():
    result = check_with({IN_UPDATE: "loss.item()"}, "cuda-graphs")
    assert_only_failure(result, "cuda-graphs", "read back to the host", "(at mine.py:")


def test_acting_that_changes_what_training_reads():
    additions = {IN_AGENT: "self.acts = torch.ones(())", IN_GREEDY: "self.acts += 1", IN_UPDATE: "loss *= self.acts"}
    assert_only_failure(check_with(additions), "evaluation", "step 53: a difference in the weights")


def test_a_policy_that_reads_an_attribute_of_the_agent_is_saved_whole():
    additions = {IN_AGENT: "self.bonus = torch.tensor([9.0, 0])", IN_SYNC: "self.bonus[1] += 9"}
    assert_sound(
        check_with(additions | {IN_GREEDY: "return (self.q_network(obs[None]) + self.bonus).argmax()"}, "model")
    )


def test_a_policy_that_reads_a_global():
    additions = {"class Batch(": "BONUS = torch.tensor([9.0, 0])", IN_SYNC: "BONUS[1] += 9"}
    result = check_with(additions | {IN_GREEDY: "return (self.q_network(obs[None]) + BONUS).argmax()"}, "model")
    assert_only_failure(result, "model", "step 1 of the final evaluation: the action is 0, not 1", "such as a global")


def test_an_unseeded_generator_leaves_nothing_else_to_compare():
    result = check_with({IN_UPDATE: "loss = loss * np.random.default_rng().random()"})
    expected = ["FAILED", *5 * ["not run"], *5 * ["ok"]]  # the learning rule is still tested
    assert (result.status, verdicts(result)) == (1, dict(zip(CLAIMS, expected, strict=True)))
    assert "a difference in the weights" in result.out


def test_clocks_and_passing_variables_are_no_fault():
    noted = 'now, last_loss = time.time(), float(stats["td_loss"].mean()); run.log.latest["charts/now"] = now'
    assert_sound(check_with({AFTER_UPDATE: noted}, "resume", "evaluation", "longer"))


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
