"""Turn run folders into the tables and figures of a paper: python plot_results.py runs/fr-suite --out figures

This is another name for `dqnpro report`.
"""

import sys

from dqnpro.__main__ import main as dqnpro


def main() -> int:
    return dqnpro(["report", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
