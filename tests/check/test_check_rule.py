"""The claims about the learning rule: each fails on a planted mistake, and none on a common, correct variant."""

import pytest

import dqn_gym
from support.agents import LEARNERS
from support.checks import RULE, assert_only_failure, assert_says, assert_sound, check, edited, verdicts

TARGET = "copy.deepcopy(self.q_network).requires_grad_(False)"
NO_GRAD = {'."""\n        with torch.no_grad():\n': '."""\n        if True:\n'}
MASK = " * (1 - batch.terminated)"
OUTPUT = "        self.output = nn.Linear(sizes[-1], num_actions)\n"
FORWARD = "        return self.output(x)\n"
DEVICE = "        self.device = self.weights[0].device\n"
MEAN = "        return losses.mean(), stats\n"
STEP = "        self.optimizer.step()\n"
SYNC = "        return self.args.tau * distance\n"
ADAM, FUSED = "torch.optim.Adam(", "fused=True, "


def before(line, code):
    return {line: f"        {code}\n{line}"}


def after(line, code):
    return {line: f"{line}        {code}\n"}


def with_layer(layer, use="x = self.extra(x)"):
    return after(OUTPUT, f"self.extra = {layer}") | before(FORWARD, use)


def duelling(mean):
    return with_layer("nn.Linear(84, 1)", f"a = self.output(x); return self.extra(x) + a - a.{mean}")


def check_rule(changes, *flags, script=dqn_gym):
    return check(edited(script, changes), *flags, only=RULE)


@pytest.mark.parametrize("script", ["dqn_gym", "dqn_pro_atari"])
def test_a_target_network_that_is_the_online_network(script):
    result = check_rule({TARGET: "self.q_network"}, script=LEARNERS[script])
    assert_only_failure(result, "target", ".0.weight, which shares its memory", "copy.deepcopy", "--waive target")


def test_polyak_averaging_in_update():
    mine = edited(dqn_gym, after(STEP, "self.sync()"))
    assert_only_failure(check(mine, "--tau=0.01", only=RULE), "target", "changed target_network.hidden.0.weight an")


@pytest.mark.parametrize(
    ("script", "flags", "parameter"),
    [
        ("dqn_gym", "--bootstrap online --kappa 1", "q_network.hidden.0.weight"),
        ("dqn_gym", "--bootstrap online --env-id FrozenLake-v1", "q_network.hidden.0.weight"),
        ("dqn_fr_atari", "", "q_network.network.0.weight"),
    ],
)
def test_fr_without_no_grad(script, flags, parameter):
    result = check_rule(NO_GRAD, *flags.split(), script=LEARNERS[script])
    assert_only_failure(result, "bootstrap", f"{parameter} gets a gradient through", "torch.no_grad()")


@pytest.mark.parametrize(("detach", "verdict"), [(".detach()", "ok"), ("", "FAILED")])
def test_one_forward_pass_for_both_observations_with_batch_norm(detach, verdict):
    joint = "q, next_q = self.q_network(torch.cat([batch.obs, batch.next_obs])).chunk(2)"
    error = f"batch.rewards + (1 - batch.terminated) * next_q.amax(1){detach} - q.gather(1, batch.actions)[:, 0]"
    loss = f"{joint}; losses = ({error}) ** 2; stats = {{'td_loss': losses}}"
    result = check_rule(with_layer("nn.BatchNorm1d(84)") | before(MEAN, loss))
    assert verdicts(result) == dict.fromkeys(RULE, "ok") | {"bootstrap": verdict}


@pytest.mark.parametrize(
    ("changes", "layer"),
    [
        (duelling("mean()"), "q_network Usual"),
        (duelling("mean(0)"), "q_network Usual"),
        (with_layer("nn.Softmax(0)"), "q_network.extra"),
    ],
)
def test_a_mean_over_the_batch(changes, layer):
    assert_only_failure(check_rule(changes), "batch", f"first in the output of {layer}", "advantages.mean(1")


def test_a_mean_over_the_batch_on_atari():
    line = "self.network(images.to(torch.float32, copy=True).div_(255))"
    assert_only_failure(check_rule({line: f"(a := {line}) - a.mean()"}, script=LEARNERS["dqn_atari"]), "batch")


@pytest.mark.parametrize("script", ["dqn_gym", "dqn_atari", "rainbow_pro_atari"])
def test_a_bootstrap_from_terminal_states(script):
    result = check_rule({MASK: ""}, script=LEARNERS[script])
    assert_only_failure(result, "terminal", "td_loss goes from", "(1 - batch.terminated)")


@pytest.mark.parametrize(
    ("changes", "parameter"),
    [
        (
            after(DEVICE, "self.head = nn.Linear(1, 1)") | before(MEAN, "losses = losses + self.head(q[:, None])"),
            "head",
        ),
        (with_layer("[nn.Linear(84, 84)]", "x = self.extra[0](x)"), "q_network.extra[0]"),
        (before(SYNC, "self.q_network.output = nn.Linear(84, 2)"), "q_network.output"),
    ],
    ids=["outside the network", "in a plain list", "made by a reset"],
)
def test_a_layer_that_no_optimiser_has(changes, parameter):
    assert_only_failure(check_rule(changes), "optimizer", f"{parameter}.weight gets a gradient, and is in no optimiser")


HEAD = "self.head = nn.Linear(4, 2); self.head_sgd = torch.optim.SGD(self.head.parameters())"
INVERSE_MODEL = "self.head(torch.cat([self.q_network(batch.obs), self.q_network(batch.next_obs)], 1))"
WARM_UP = "self.warm_up = torch.optim.lr_scheduler.LambdaLR(self.optimizer, lambda update: update / 10_000)"
LAYERS = "nn.BatchNorm1d(84), nn.Dropout(0.1)"
SPECTRAL = "nn.utils.parametrizations.spectral_norm(nn.Linear(84, 84)), nn.utils.spectral_norm(nn.Linear(84, 84))"
FR_AND_PRO = {
    "c: float = math.inf": "c: float = 1.0",
    '] = "target"': '] = "online"',
    "=False)] = 0.0": "=False)] = 1.0",
}
VARIANTS = {  # several in each copy, to save time
    "duelling, AdamW and an auxiliary head": duelling("mean(1, keepdim=True)")
    | {ADAM: "torch.optim.AdamW("}
    | after(DEVICE, HEAD)
    | before(MEAN, f"losses = losses + F.cross_entropy({INVERSE_MODEL}, batch.actions[:, 0])")
    | after(STEP, "self.head_sgd.step(); self.head_sgd.zero_grad()"),
    "BatchNorm, dropout, spectral norm, clipping and RMSprop": with_layer(f"nn.Sequential({LAYERS}, {SPECTRAL})")
    | before(STEP, "nn.utils.clip_grad_norm_(self.weights, 0.1)")
    | {ADAM: "torch.optim.RMSprop(", FUSED: "centered=True, "},
    "LayerNorm and a warm-up from zero": with_layer("nn.LayerNorm(84)")
    | {"\n    def loss(": f"        {WARM_UP}\n\n    def loss("}
    | after(STEP, "self.warm_up.step()"),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_correct_variant_passes(name):
    claims = ("seed", "cuda-graphs", *RULE, *(["resume", "device"] if "dropout" in name else []))
    result = check(edited(dqn_gym, VARIANTS[name] | FR_AND_PRO), only=claims)
    assert_sound(result)
    assert ("never captured" in result.out) == ("warm-up" in name)


@pytest.mark.parametrize(
    "changes",
    [
        NO_GRAD,
        after(DEVICE, "self.rng = random_stream(args, 'mine')")
        | {"q = self.q_network(batch.obs)": "q = self.q_network(batch.obs + self.rng.normal())"},
    ],
    ids=["frozen target without no_grad", "augmentation by the agent's generator"],
)
def test_what_only_looks_like_a_mistake_passes(changes):
    assert_sound(check_rule(changes, "--double"))


NOISE = before(FORWARD, "x = x + torch.randn(84) * self.training")


def test_noise_that_only_train_mode_has_gets_a_note():
    result = check_rule(NOISE)
    assert_sound(result)
    assert_says(result, "q_network.output differs between train and eval mode.", "never explores")


def test_the_output_says_what_was_not_reached():
    result = check_rule({"\n    def loss(": "\n    def reset(self): ...\n\n    def loss("})
    assert_says(result, "note: Agent.reset was never called", "does not reach code that first runs after step 120")
    assert result.out.count("note:") == 1


def test_a_claim_that_does_not_fit_the_agent_is_not_run_and_says_why():
    result = check_rule({'{"td_loss": (y': '{"error": (y'})
    assert (result.status, verdicts(result)) == (0, dict.fromkeys(RULE, "ok") | {"terminal": "not run"})
    assert_says(result, 'have no "td_loss"')


def test_a_crash_fails_even_if_the_first_claims_are_waived():
    result = check_rule(before(SYNC, "1 / 0"))
    assert (result.status, verdicts(result)) == (1, dict.fromkeys(RULE, "not run") | {"target": "FAILED"})
    assert "ZeroDivisionError" in result.out and "Usual cause" not in result.out
