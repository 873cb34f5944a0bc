"""benchmark.sh and Slurm's tasks run this folder by its path, so that the package need not be installed."""

import gc
import os
import sys

if __name__ == "__main__":
    sys.path[0] = os.path.realpath(f"{os.path.dirname(__file__)}/../..")
    from dqnpro.__main__ import main

    gc.set_threshold(1_000_000)  # importing torch and listing runs make many objects and little garbage
    os._exit(main(["sweep", *sys.argv[1:]]))  # tearing torch down would only add a second
