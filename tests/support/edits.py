"""Ordinary edits of dqn_gym.py that a GPU or a CUDA graph could get wrong."""

INIT, UPDATE, TRAIN = "        self.device = self.w", "        loss.backward()\n", "            run.end_step()"
SCHEDULES = {
    "a counter in update": {
        INIT: "        self.updates = 0\n" + INIT,
        UPDATE: "        self.updates += 1\n        (loss * (1 + self.updates // 30)).backward()\n",
    },
    "a strength that train sets": {TRAIN: "            args.c = 0.01 / (1 + global_step // 70)\n" + TRAIN},
    "a rate that train lowers": {
        TRAIN: "            agent.optimizer.param_groups[0]['lr'] = 1e-3 / (1 + global_step // 70)\n" + TRAIN
    },
    "a scheduler in update": {
        "\n    def loss(": "        self.rates = torch.optim.lr_scheduler.StepLR(self.optimizer, 30)\n\n    def loss(",
        "        self.optimizer.step()\n": "        self.optimizer.step()\n        self.rates.step()\n",
    },
    "a number on the network": {
        "return self.output(x)": "return self.output(x) * getattr(self, 'gain', 1)",
        TRAIN: "            agent.q_network.gain = 1 + global_step // 70\n" + TRAIN,
    },
}


def in_update(init, update):
    lines = ["".join(f"        {line}\n" for line in code.splitlines()) for code in (init, update)]
    return {INIT: lines[0] + INIT, UPDATE: lines[1] + UPDATE}


SAMPLE = "update(replay.sample(args.batch_size))"
# Each edit, and whether a graph can replay it.
EDITS = {
    "a Python number in the log": (in_update("", "stats['lr'] = 1e-4"), True),
    "a module that __init__ makes": (
        in_update("self.head = nn.Linear(4, 1)", "loss += self.head(batch.obs).sum()"),
        True,
    ),
    "a counter in a tensor": (in_update("self.n = torch.tensor(0.0)", "self.n += 1\nloss = loss * self.n"), True),
    "a draw on the CPU": (in_update("", "loss = loss * torch.rand(())"), False),
    "a draw from a generator of its own": (
        in_update("self.rng = torch.Generator()", "loss = loss * torch.rand((), generator=self.rng)"),
        False,
    ),
    "the last batch, kept": (
        in_update("self.last = 0", "loss = loss * (batch.obs - self.last).abs().mean()\nself.last = batch.obs"),
        False,
    ),
    "a history on the CPU": (
        in_update(
            "self.past = []", "self.past.append(loss.detach().cpu())\nloss = loss * torch.stack(self.past).sum()"
        ),
        False,
    ),
    "a batch that grows": ({SAMPLE: "update(replay.sample(2 + global_step // 68))"}, True),
    "two batches, a tensor and a number": (
        in_update("", "loss = loss * self.loss(other)[0] * scale * shift")
        | {"def update(self, batch: Batch)": "def update(self, batch, other, scale, shift)"}
        | {
            SAMPLE: "update(replay.sample(3), replay.sample(5), torch.tensor(global_step), shift=global_step // 68 + 1)"
        },
        True,
    ),
}
