"""The options that say how to run: workers, GPUs and Slurm. `sweep`, `resume` and `rerun` share them."""

import argparse
import os
import re
from dataclasses import dataclass, field

from dqnpro.errors import BadInput
from dqnpro.study.values import split


@dataclass(frozen=True)
class Resources:
    workers: int = 1
    gpus: list[str] = field(default_factory=list)  # each as a value of CUDA_VISIBLE_DEVICES
    slurm: bool = False
    sbatch: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=lambda: dict(os.environ))

    @classmethod
    def of(cls, options: argparse.Namespace, here: bool = True) -> "Resources":
        """Call this before any script is loaded, since one may change the environment.
        If nothing is to run `here`, the GPUs are not compared with this machine's."""
        environment = {name: value for name, value in os.environ.items() if name != "NAMED_SWEEPS"}
        gpus = split(",".join(options.gpus))
        workers = (len(gpus) or 1) if options.workers is None else options.workers
        if not all(re.fullmatch(r"\d+|(GPU|MIG)-[\w/-]+", gpu) for gpu in gpus):
            raise BadInput(f"--gpus takes numbers or UUIDs, as `nvidia-smi -L` lists them, not '{','.join(gpus)}'")
        if gpus and options.slurm:
            raise BadInput("--gpus is for one machine; with --slurm use --sbatch --gres=gpu:1")
        if not 1 <= workers <= 9999:
            raise BadInput(f"--workers must be from 1 to 9999, not {workers}")
        if gpus and here:
            gpus = find_cards(gpus, environment.get("CUDA_VISIBLE_DEVICES"))
            environment.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")  # as nvidia-smi; CUDA puts the fastest first
        return cls(workers, gpus, options.slurm, options.sbatch, environment)


def find_cards(gpus: list[str], listed: str | None) -> list[str]:
    """The cards that --gpus means. If $CUDA_VISIBLE_DEVICES is set, it may name its entries or their positions."""
    if listed is None:
        return gpus
    visible = listed.replace(",", " ").split()
    by_position = {str(position): card for position, card in enumerate(visible)}
    are_entries, are_positions = set(gpus) <= set(visible), set(gpus) <= by_position.keys()
    option, setting = f"--gpus {','.join(gpus)}", f"CUDA_VISIBLE_DEVICES={listed}"
    if not are_entries and not are_positions:
        raise BadInput(f"{option} is not among {setting}")
    cards = [by_position[gpu] for gpu in gpus] if are_positions else gpus
    if are_entries and set(cards) != set(gpus):
        meanings = f"card {','.join(gpus)} or, by position, card {','.join(cards)}"
        raise BadInput(f"under {setting}, {option} could mean {meanings}; unset that variable, and name the card")
    return cards


def not_empty(text: str) -> str:
    if not text.strip(", "):
        raise argparse.ArgumentTypeError("needs a value")
    return text


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("how to run").add_argument
    add("--workers", type=int, metavar="N", help="runs at once, or in each Slurm task (default 1, or one for each GPU)")
    add("--gpus", type=not_empty, action="append", default=[], metavar="LIST", help="GPUs to use, by number or UUID")
    add("--slurm", action="store_true", help="submit the runs as Slurm job arrays")
    about = "an option for sbatch, as in --sbatch --gres=gpu:1; repeatable"
    add("--sbatch", type=not_empty, action="append", default=[], metavar="OPTION", help=about)


def parse(parser: argparse.ArgumentParser, argv: list[str]) -> argparse.Namespace:
    """The options, with the words after -- as `extra`. A mistake is one line."""
    own, words = [], iter(argv)
    for word in words:
        if word == "--":
            break
        own.append(f"--sbatch={next(words, '')}" if word == "--sbatch" else word)  # its value looks like an option
    parser.allow_abbrev = parser.exit_on_error = False
    try:
        options, unknown = parser.parse_known_args(own)
    except argparse.ArgumentError as error:
        raise BadInput(str(error)) from error
    if unknown:
        sweep_advice = "lists take commas, and flags for the agents go after --"
        raise BadInput(f"'{unknown[0]}' is not an option; {sweep_advice if 'algos' in options else 'see --help'}")
    options.extra = list(words)
    return options
