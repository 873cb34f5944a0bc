"""Our agents pass the check, and copies with a fault fail the claim that it breaks."""

import pytest

import dqn_gym
from support.agents import LEARNERS, changed_copy, every_learner
from support.checks import assert_sound, check, verdicts

REPEATS, RESUMES, EVALUATES, GROWS, PLAYS, REPLAYS = range(6)
IN_NETWORK = "        self.is_image = len(space.shape) == 3\n"
IN_FORWARD = "        return self.output(x)\n"
IN_AGENT = "        self.device = self.weights[0].device\n"
IN_UPDATE = "        self.optimizer.zero_grad()\n"
IN_SYNC = "        return self.args.tau * distance\n"
IN_GREEDY = "        return self.q_network(obs[None]).argmax()\n"
IN_TRAIN = '    rng = random_stream(args, "exploration")\n'
AFTER_UPDATE = "                        run.log.add_update(stats)\n"


def check_with(additions):
    """Check dqn_gym.py with code added before each of these lines, at its indentation."""
    changes = {line: line[: -len(line.lstrip())] + f"{code}\n{line}" for line, code in additions.items()}
    return check(changed_copy(dqn_gym, changes))


def assert_only_failure(result, claim, *words):
    expected = 6 * ["ok"]
    expected[claim] = "FAILED"
    assert (result.status, verdicts(result)) == (1, expected), result.out
    assert [word for word in words if word not in " ".join(result.out.split())] == [], result.out


@every_learner
def test_our_agents_pass(script):
    result = check(script)
    assert_sound(result)
    assert ("refuses to make it longer: beta rises" in result.out) == (script is LEARNERS["dqn_per_atari"])


def test_a_counter_kept_in_train():
    result = check_with({IN_TRAIN: "updates = 0", AFTER_UPDATE: "updates += 1; updates % 4 or agent.sync()"})
    words = "step 67: updates in train is 0, not 6", "step 77: a difference in the weights", "a variable of train"
    assert_only_failure(result, RESUMES, *words)


def test_a_counter_that_would_act_only_in_a_long_run():
    result = check_with({IN_TRAIN: "updates = 0", AFTER_UPDATE: "updates += 1; updates % 20_000 or agent.sync()"})
    assert_only_failure(result, RESUMES, "step 67: updates in train is 0, not 6")
    assert "a difference in the weights" not in result.out


def test_a_python_number_on_the_network():
    additions = {IN_NETWORK: "self.gain = 1.0", IN_FORWARD: "x = self.gain * x", IN_SYNC: "self.q_network.gain /= 2"}
    result = check_with(additions)
    assert result.status == 1 and verdicts(result)[RESUMES] == "FAILED"
    assert "step 67: q_network.gain is 1.0, not 0.5" in result.out


def test_a_changed_args():
    result = check_with({IN_SYNC: "self.args.gamma /= 2"})
    assert result.status == 1 and verdicts(result)[RESUMES] == "FAILED"
    assert "step 67: args.gamma is 0.99, not 0.495" in result.out


def test_a_schedule_over_total_timesteps():
    result = check_with({AFTER_UPDATE: "agent.weights[0].data.mul_(1 - 0.1 * global_step / args.total_timesteps)"})
    assert_only_failure(result, GROWS, "step 45: a difference in the weights", "schedule_change")


def test_a_number_frozen_by_a_graph():
    result = check_with({IN_AGENT: "self.count = 0", IN_UPDATE: "self.count += 1; loss = loss * self.count"})
    assert_only_failure(result, REPLAYS, "step 61: agent.count is 4, not 5", "step 61: a difference in the weights")


def test_the_same_count_in_a_tensor_passes():
    additions = {IN_AGENT: "self.count = torch.zeros(())", IN_UPDATE: "self.count += 1; loss = loss * self.count"}
    assert_sound(check_with(additions))


def test_a_read_in_an_update():
    assert_only_failure(check_with({IN_UPDATE: "loss.item()"}), REPLAYS, "read back to the host", "(at mine.py:")


def test_acting_that_changes_what_training_reads():
    additions = {IN_AGENT: "self.acts = torch.ones(())", IN_GREEDY: "self.acts += 1", IN_UPDATE: "loss *= self.acts"}
    assert_only_failure(check_with(additions), EVALUATES, "step 53: a difference in the weights")


def test_a_policy_that_the_model_does_not_hold():
    additions = {IN_AGENT: "self.bonus = torch.tensor([9.0, 0])", IN_SYNC: "self.bonus[1] += 9"}
    result = check_with(additions | {IN_GREEDY: "return (self.q_network(obs[None]) + self.bonus).argmax()"})
    assert_only_failure(result, PLAYS, "step 1 of the final evaluation: the action is 0, not 1")


def test_an_unseeded_generator_leaves_nothing_else_to_compare():
    result = check_with({IN_UPDATE: "loss = loss * np.random.default_rng().random()"})
    assert (result.status, verdicts(result)) == (1, ["FAILED", *5 * ["not run"]])
    assert "a difference in the weights" in result.out


def test_clocks_and_passing_variables_are_no_fault():
    noted = 'now, last_loss = time.time(), float(stats["td_loss"].mean()); run.log.latest["charts/now"] = now'
    assert_sound(check_with({AFTER_UPDATE: noted}))


@pytest.mark.parametrize(
    ("additions", "words"),
    [
        ({IN_UPDATE: "loss = 0 * loss"}, "the weights did not change"),
        ({IN_SYNC: "1 / 0"}, "ZeroDivisionError"),
        ({IN_SYNC: "os._exit(0)"}, "killed or crashed"),
    ],
)
def test_a_run_that_learns_nothing_or_crashes_does_not_pass(additions, words):
    result = check_with(additions)
    assert (result.status, verdicts(result)[REPEATS]) == (1, "FAILED") and words in result.out
