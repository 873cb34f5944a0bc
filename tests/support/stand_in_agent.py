"""An agent as the launcher sees one, which starts at once because it imports no torch and learns nothing.

It notes how it was started, and then fails (seed 1), diverges (seed 2, or seed 102 with c over 0.3) or finishes with a
score. While the sweep's folder holds a file called `hold`, it first waits for a signal.
"""

import argparse
import json
import math
import os
import signal
import sys
import time
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Literal

EDITION = 1  # tests edit this, to see which code ran
FREE_FLAGS = {"run_dir", "exp_name", "track", "wandb_group", "device"}


@dataclass
class Args:
    preset: Literal["classic", "minatar"] = "classic"
    env_id: str = "CartPole-v1"
    seed: int = 0
    total_timesteps: int = 100
    c: float = 1.0
    size: int = 10
    layers: list[int] | None = None
    eval_episodes: int = 2
    exp_name: str = ""
    run_dir: str = ""
    track: bool = False
    wandb_group: str = ""
    device: str = ""


def parse_args(argv):
    parser = argparse.ArgumentParser()
    for field in fields(Args):
        kind = {"action": "store_true"} if field.type is bool else {"type": type(field.default)}
        kind = {"type": int, "nargs": "+"} if field.name == "layers" else kind
        parser.add_argument("--" + field.name.replace("_", "-"), default=argparse.SUPPRESS, **kind)
    flags = vars(parser.parse_args(argv))
    return Args(**{"preset": "minatar" if "MinAtar" in flags.get("env_id", "") else "classic"} | flags)


def find_game(env_id):
    if "-v" not in env_id:
        raise ValueError(f"--env-id {env_id!r} has no version")
    return env_id


def flags_as_json(args):
    return asdict(args)


def memory_needed(args):
    return args.total_timesteps * 10**6


def memory_limit():
    return 10**9


def checked(args):
    if args.preset not in ("classic", "minatar"):
        raise ValueError(f"--preset must be classic or minatar, not {args.preset!r}")
    if (config := Path(args.run_dir, "config.json")).exists():
        stored = json.loads(config.read_text())
        stored["total_timesteps"] = max(stored["total_timesteps"], args.total_timesteps)
        if other := [name for name, x in asdict(args).items() if name not in FREE_FLAGS and stored[name] != x]:
            raise ValueError(f"{args.run_dir} holds a run with another {other[0]}")
    return args


def score(args):
    """Best at c = 1 in most games. Big-v0 has a thousand times their scale, and is best at c = 0.01."""
    scale, best = (1000, 0.01) if args.env_id == "Big-v0" else (1, 1)
    return args.seed - scale * abs(math.log10(min(args.c, 100) / best))


def main():
    args = checked(parse_args(sys.argv[1:]))
    script = Path(__file__).absolute()
    os.makedirs(args.run_dir, exist_ok=True)
    started_in = os.getcwd()
    os.chdir(args.run_dir)
    Path("model.pt").unlink(missing_ok=True)
    Path("config.json").write_text(json.dumps(asdict(args)))
    Path("metrics.jsonl").write_text('{"global_step": 10}\n{"global_step": 25}\n{"global_step": 3')
    Path("script.py").write_bytes(script.read_bytes())
    Path("checkpoint.pt").touch()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with open("starts", "a") as file:
        print(json.dumps(asdict(args) | dict(os.environ) | {"cwd": started_in, "edition": EDITION}), file=file)
    while any((folder / "hold").exists() for folder in Path.cwd().parents):
        time.sleep(0.05)
    if args.seed == 1:
        sys.exit(1)
    if args.seed == 2 or (args.seed == 102 and args.c > 0.3):
        Path("diverged").touch()
        sys.exit(1)
    rows = [(10, 999), (args.total_timesteps, score(args) - 1), (args.total_timesteps, score(args) + 1)]
    lines = [json.dumps({"global_step": step, "eval/episodic_return": x}) + "\n" for step, x in rows]
    Path("metrics.jsonl").write_text("".join(lines))
    Path("model.pt").touch()


if __name__ == "__main__":
    main()
