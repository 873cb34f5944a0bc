"""The claims about what a copy adds to its parent: `flags` and `parent`."""

import dqn_gym
from dqnpro.check.added import without
from support.checks import assert_only_failure, assert_says, assert_sound, check, edited, verdicts
from support.recipes import cooked

IN_ARGS, IN_UPDATE = "    double: bool = False\n", "        self.optimizer.zero_grad()\n"
PENALTY = "self.args.lam * self.weights[0].sum()"


def check_with(fields, code, *words, claim="flags"):
    """Test a claim on dqn_gym.py, with these fields in Args and this code before the backward pass."""
    changes = {IN_ARGS: f"    {fields}\n{IN_ARGS}", IN_UPDATE: f"        {code}\n{IN_UPDATE}"}
    return check(edited(dqn_gym, changes), *words, only=("seed", claim))


def test_chain_with_its_copy_after_the_step_fails():
    copying = "        self.previous_network.load_state_dict(self.q_network.state_dict())\n"
    step = "        self.optimizer.step()\n"
    result = check(edited(cooked("CHAIN"), {copying: "", step: step + copying}), only=("seed", "flags"))
    assert_only_failure(result, "flags", "--lam 100.0 as with 0.1", "losses/value_churn was logged as exactly 0")


def test_chain_acts_and_is_its_parent_when_it_is_off():
    result = check(cooked("CHAIN"), "--same-as-parent=--lam 0", only=("seed", "flags", "parent"))
    assert verdicts(result) == {"seed": "ok", "flags": "ok", "parent": "ok"} and "exactly 0" not in result.out


def test_each_flag_is_judged_alone():
    fields = "lam: float = 0; unread: int = 1; switch: bool = True; shown: float = 1; period: int = 9; off: float = 0"
    code = f"loss = loss + {PENALTY}; stats['shown'] = torch.tensor(self.args.shown)"
    result = check_with(fields, code, "--lam=1", "--unread=2")
    failures = "the same with --unread 2 as with 1", "the same with --switch True as with False"
    untested = "--period has its default, 9. To test it", "--off has its default, 0.0. To test it"
    assert_only_failure(result, "flags", *failures, *untested, "--shown changes the log, but not the weights")
    assert "--lam" not in result.out


def test_a_flag_that_acts_late_is_waived_by_name_and_the_others_are_still_tested():
    result = check_with("late_rate: float = 1; idle: float = 1", "pass", "--waive=late_rate")
    assert_only_failure(result, "flags", "the same with --idle")
    assert "--late-rate" not in result.out


def test_a_flag_with_a_narrow_range_or_whose_other_value_breaks_the_run():
    fields = "lam: Annotated[float, Field(ge=1)] = 1; root: float = 1"
    result = check_with(fields, f"loss = loss + math.sqrt(self.args.root - 0.5) * {PENALTY}", "--lam=2")
    assert_sound(result)
    assert_says(result, "--root acts, since the run with another value failed")
    assert "--lam" not in result.out


def test_an_edit_that_is_not_wholly_off_names_the_first_step_and_weight():
    code = f"loss = loss + {PENALTY} + self.weights[1].sum()"
    result = check_with("lam: float = 1", code, "--same-as-parent=--lam 0", "--gamma=0.5", claim="parent")
    assert_only_failure(result, "parent", "step 45: a difference in the weights, such as q_network.hidden.0.bias")


def test_the_parent_gets_only_the_flags_that_it_has():
    words = "--lam -1 --gamma 0.5 --my_sizes 1 2 --no-my-switch --no-double --lam=2 --c=1".split()
    assert list(without(["lam", "my-sizes", "my-switch"], words)) == ["--gamma", "0.5", "--no-double", "--c=1"]
