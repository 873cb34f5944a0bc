"""Turn run folders into the tables and figures of a paper: python plot_results.py runs/fr-suite --out figures"""

from dqnpro.report.cli import main

if __name__ == "__main__":
    main()
