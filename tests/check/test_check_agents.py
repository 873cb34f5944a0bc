"""Our agents pass the check, and copies with a fault fail the claim that it breaks."""

from pathlib import Path

import pytest

import dqn_gym
from dqnpro.check.claims import CLAIMS
from support.agents import LEARNERS, every_learner
from support.checks import RULE, assert_only_failure, assert_says, assert_sound, check, edited, released, verdicts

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
    return check(edited(released(release) if release else dqn_gym, changes), only=("seed", *claims))


@every_learner
def test_our_agents_pass(script):
    """Every claim is tested on one Atari agent here, and on the others through their recipes."""
    claims = {"rainbow_pro_atari": CLAIMS, "dqn_per_atari": ("seed", "longer", *RULE)}.get(script.__name__, RULE)
    result = check(script, only=claims)
    assert_sound(result)
    assert "note:" not in result.out and "never captured" not in result.out
    assert ("refuses to make it longer: beta rises" in result.out) == (script is LEARNERS["dqn_per_atari"])


def test_numbers_that_a_resume_loses_and_that_would_act_only_in_a_long_run():
    additions = {IN_TRAIN: "updates = 0", AFTER_UPDATE: "updates += 1", IN_NETWORK: "self.gain = 1.0"}
    result = check_with(additions | {IN_SYNC: "self.q_network.gain /= 2; self.args.eval_epsilon /= 2"}, "resume")
    lost = "updates in train is 0, not 6", "q_network.gain is 1.0, not 0.5", "args.eval_epsilon is 0.05, not 0.025"
    assert_only_failure(result, "resume", *(f"step 67: {text}" for text in lost), "a variable of train")


def test_a_fault_in_resuming_fails_no_other_claim_that_resumes():
    additions = {GLOBALS: "SEEN = []", IN_UPDATE: "SEEN.append(1); loss = loss * len(SEEN)"}
    result = check_with(additions, "resume", "longer", "device")
    assert_only_failure(result, "resume", "step 69: a difference in the weights")


def test_a_schedule_over_total_timesteps():
    result = check_with(
        {AFTER_UPDATE: "agent.weights[0].data.mul_(1 - 0.1 * global_step / args.total_timesteps)"}, "longer"
    )
    assert_only_failure(result, "longer", "step 45: a difference in the weights", "schedule_change")


@pytest.mark.parametrize(
    ("function", "difference"), [("update", "the weights"), ("greedy", "the action, reward or observation")]
)
def test_both_functions_are_replayed_after_a_target_update(function, difference):
    """Late in the run, train changes a number that only an eager call would see."""
    use = {"update": {IN_UPDATE: "loss = loss * SIGN[0]"}, "greedy": {IN_GREEDY: FLIPPED_GREEDY}}[function]
    change = {GLOBALS: "SIGN = [1]", END_OF_STEP: "SIGN[0] = -1 if global_step > 108 else 1"}
    assert_only_failure(check_with(use | change, "cuda-graphs"), "cuda-graphs", f"a difference in {difference}")


def test_a_read_in_an_update():
    result = check_with({IN_UPDATE: "loss.item()"}, "cuda-graphs")
    assert_only_failure(result, "cuda-graphs", "read back to the host", "(at mine.py:")


@pytest.mark.parametrize(
    ("additions", "words"),
    [
        ({GLOBALS: "SCALE = torch.ones(2)", IN_FORWARD: "x = x * SCALE[:1]"}, "SCALE is on the CPU"),
        ({IN_UPDATE: "self.late = torch.ones(1); loss = loss * self.late"}, "self.late is on the CPU"),
        ({IN_UPDATE: "loss = loss + torch.zeros(1)"}, "a tensor of shape [1] is on the CPU"),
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


def test_work_on_the_cpu_that_a_graph_freezes_in_a_copy_of_0_4():
    """The two counters have no effect yet, and the draw has."""
    counters = {GLOBALS: "SEEN = torch.zeros(2)", IN_AGENT: "self.n = torch.tensor(0.0)"}
    work = {IN_UPDATE: "self.n += 1; SEEN.add_(1); loss = loss * torch.rand(())"}
    result = check_with(counters | work, "cuda-graphs", release="0.4.0")
    counts = "step 89: agent.n is 11.0, not 12.0", "the global SEEN is 22.0 in all, not 24.0 in all"
    assert_only_failure(
        result, "cuda-graphs", *counts, "step 89: a difference in the weights", "only with --cuda-graphs"
    )


def test_no_gpu_is_visible_to_the_script(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert_sound(
        check(edited(dqn_gym, {GLOBALS: "assert os.environ['CUDA_VISIBLE_DEVICES'] == ''\n" + GLOBALS}), only=RULE)
    )


def test_acting_that_changes_what_training_reads():
    additions = {IN_AGENT: "self.acts = torch.ones(())", IN_GREEDY: "self.acts += 1", IN_UPDATE: "loss *= self.acts"}
    assert_only_failure(
        check_with(additions, "evaluation"),
        "evaluation",
        "step 51: agent.acts is",
        "step 53: a difference in the weights",
    )


def test_clocks_passing_variables_and_a_policy_that_reads_an_attribute_of_the_agent_are_no_fault():
    noted = 'now, last_loss = time.time(), float(stats["td_loss"].mean()); run.log.latest["charts/now"] = now'
    additions = {IN_AGENT: "self.bonus = torch.tensor([9.0, 0])", IN_SYNC: "self.bonus[1] += 9", AFTER_UPDATE: noted}
    additions[IN_GREEDY] = "return (self.q_network(obs[None]) + self.bonus).argmax()"
    assert_sound(check_with(additions, "resume", "model"))


def test_a_policy_that_reads_a_global():
    additions = {GLOBALS: "BONUS = torch.tensor([9.0, 0])", IN_SYNC: "BONUS[1] += 9"}
    result = check_with(additions | {IN_GREEDY: "return (self.q_network(obs[None]) + BONUS).argmax()"}, "model")
    assert_only_failure(result, "model", "step 1 of the final evaluation: the action is 0, not 1", "such as a global")


def test_an_unseeded_generator_leaves_nothing_else_to_compare():
    result = check_with({IN_UPDATE: "loss = loss * np.random.default_rng().random()"}, "resume", "target")
    assert (result.status, verdicts(result)) == (1, {"seed": "FAILED", "resume": "not run", "target": "ok"})
    assert "a difference in the weights" in result.out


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
