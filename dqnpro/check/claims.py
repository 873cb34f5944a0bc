"""The claims, by the name that --waive takes, in the order in which they are tested."""

from collections.abc import Callable
from typing import NamedTuple

from dqnpro.check.runs import Runs


class Claim(NamedTuple):
    text: str
    test: Callable[[Runs], list[str]]  # returns what is wrong, which is nothing if the claim holds
    usual_cause: str


CLAIMS = {
    "seed": Claim(
        "two runs with the same seed are identical",
        Runs.repeats,
        "a random generator or an environment is not seeded. Make a generator with random_stream(args, NAME).",
    ),
    "resume": Claim(
        "a stopped run resumes to the same weights",
        Runs.resumes,
        "some state is not checkpointed, such as a variable of train, a Python number on the network or a changed "
        "args. Make it an attribute of Agent, or a buffer of the network. The replay buffer's state goes in its "
        "state_dict.",
    ),
    "evaluation": Claim(
        "evaluating does not change training",
        Runs.evaluates,
        "acting changes something that training reads, such as a counter, a running mean or a generator of the "
        "agent's. Change it in train, and not in greedy or forward.",
    ),
    "longer": Claim(
        "a run that is made longer equals one that was long from the start",
        Runs.grows,
        "a schedule depends on total_timesteps. Give it a length of its own, or have schedule_change refuse the "
        "new length.",
    ),
    "model": Claim(
        "the saved model repeats the final evaluation",
        Runs.plays,
        "acting reads something that is not saved with the model, such as a global or a Python number on the "
        "network. Make it a buffer of q_network or, in a copy of version 0.4 or later, an attribute of Agent.",
    ),
    "cuda-graphs": Claim(
        "--cuda-graphs gives the same run (simulated on the CPU)",
        Runs.replays,
        "a CUDA graph replays update and greedy without running their Python. Keep a changing number in a tensor, "
        "and change tensors in place. Draw random numbers with torch, use no .item() and no `if` on a tensor, and "
        "give an optimiser capturable=self.graphs. This matters only with --cuda-graphs.",
    ),
    "target": Claim(
        "an update leaves the target network's parameters alone",
        lambda runs: runs.rule_faults("target"),
        "the target network shares its parameters with the online network, because copy.deepcopy is missing. Polyak "
        "averaging inside update breaks this claim on purpose.",
    ),
    "bootstrap": Claim(
        "no gradient flows through the bootstrap",
        lambda runs: runs.rule_faults("bootstrap"),
        "the TD target is computed outside `with torch.no_grad()`. That gives the residual-gradient algorithm, and "
        "not Q-learning.",
    ),
    "batch": Claim(
        "in eval mode, a state's values do not depend on the rest of the batch",
        lambda runs: runs.rule_faults("batch"),
        "a mean or a normalisation includes the batch dimension, as when a duelling head has advantages.mean() for "
        "advantages.mean(1, keepdim=True). The agent then acts on other values than it learns.",
    ),
    "terminal": Claim(
        "the TD loss of a terminal transition does not depend on the next observation",
        lambda runs: runs.rule_faults("terminal"),
        "the bootstrap, or a term that was added to it, is not multiplied by (1 - batch.terminated). An intrinsic "
        "reward for the next observation breaks this claim on purpose.",
    ),
    "optimizer": Claim(
        "every parameter that gets a gradient is in an optimiser",
        lambda runs: runs.rule_faults("optimizer"),
        "a layer was made after the optimiser, or outside q_network, or is held in a plain list instead of an "
        "nn.ModuleList, so it never learns. If it should stay fixed, call requires_grad_(False) on it.",
    ),
}
