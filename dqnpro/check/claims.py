"""The claims, by the name that --waive takes, in the order in which they are tested."""

from typing import NamedTuple


class Claim(NamedTuple):
    text: str
    usual_cause: str


CLAIMS = {
    "seed": Claim(
        "two runs with the same seed are identical",
        "a random generator or an environment is not seeded. Make a generator with random_stream(args, NAME).",
    ),
    "resume": Claim(
        "a stopped run resumes to the same weights",
        "some state is not checkpointed, such as a variable of train, a Python number on the network or a changed "
        "args. Make it an attribute of Agent, or a buffer of the network. The replay buffer's state goes in its "
        "state_dict.",
    ),
    "evaluation": Claim(
        "evaluating does not change training",
        "acting changes something that training reads, such as a counter, a running mean or a generator of the "
        "agent's. Change it in train, and not in greedy or forward.",
    ),
    "longer": Claim(
        "a run that is made longer equals one that was long from the start",
        "a schedule depends on total_timesteps. Give it a length of its own, or have schedule_change refuse the "
        "new length.",
    ),
    "model": Claim(
        "the saved model repeats the final evaluation",
        "acting reads something that is not saved with the model, such as a global or a Python number on the "
        "network. Make it a buffer of q_network, or an attribute of Agent.",
    ),
    "device": Claim(
        "on a simulated GPU the agent trains, resumes and plays as on the CPU",
        "a tensor or a layer is made without a device, and so stays on the CPU. Make it in Agent.__init__, or give "
        "it device=self.device. Call .cpu() before .numpy().",
    ),
    "cuda-graphs": Claim(
        "on that GPU, --cuda-graphs gives the same run",
        "a CUDA graph replays only the GPU's work in update and greedy. Keep a changing number in a tensor on the "
        "device, and change it in place. Draw random numbers on the device, use no .item() and no `if` on a tensor, "
        "and give an optimiser capturable=self.graphs. This matters only with --cuda-graphs.",
    ),
    "flags": Claim(
        "each flag that you added changes the weights or the log",
        "the flag is never read, or its term is always zero, has no gradient or is never added to the loss. If it "
        "acts only late in a run, shorten its period after --, or give --waive the flag's name.",
    ),
    "parent": Claim(
        "with the flags of --same-as-parent, the copy gives its parent's weights",
        "the edit is not wholly off, as when it still draws from a generator that the parent uses, by making a layer "
        "or sampling a batch. Or a default has changed.",
    ),
    "target": Claim(
        "an update leaves the target network's parameters alone",
        "the target network shares its parameters with the online network, because copy.deepcopy is missing. Polyak "
        "averaging inside update breaks this claim on purpose.",
    ),
    "bootstrap": Claim(
        "no gradient flows through the bootstrap",
        "the TD target is computed outside `with torch.no_grad()`. That gives the residual-gradient algorithm, and "
        "not Q-learning.",
    ),
    "batch": Claim(
        "in eval mode, a state's values do not depend on the rest of the batch",
        "a mean or a normalisation includes the batch dimension, as when a duelling head has advantages.mean() for "
        "advantages.mean(1, keepdim=True). The agent then acts on other values than it learns.",
    ),
    "terminal": Claim(
        "the TD loss of a terminal transition does not depend on the next observation",
        "the bootstrap, or a term that was added to it, is not multiplied by (1 - batch.terminated). An intrinsic "
        "reward for the next observation breaks this claim on purpose.",
    ),
    "optimizer": Claim(
        "every parameter that gets a gradient is in an optimiser",
        "a layer was made after the optimiser, or outside q_network, or is held in a plain list instead of an "
        "nn.ModuleList, so it never learns. If it should stay fixed, call requires_grad_(False) on it.",
    ),
}
COMPARE_RUNS = {"resume", "evaluation", "longer", "model", "device", "cuda-graphs", "flags", "parent"}  # need "seed"
