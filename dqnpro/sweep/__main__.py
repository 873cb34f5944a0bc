"""benchmark.sh and Slurm's tasks run this folder by its path, so the package need not be installed."""

import gc
import os
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[2])
    from dqnpro.sweep.cli import main

    gc.set_threshold(1_000_000)  # importing torch and listing runs make many objects and little garbage
    os._exit(main(sys.argv[1:]))  # tearing torch down would slow --status for nothing
