#!/usr/bin/env bash
# Launches a study on one machine or a Slurm cluster, as `dqnpro sweep` does. See docs/sweeps.md.
#
# Games and seeds, logged to one W&B group:
#   ./benchmark.sh --algos dqn,dqn_pro,dqn_fr --games Breakout,Pong,Seaquest --seeds 0-2 --track
# DQNPro's c, and FR's κ and target update period T:
#   ./benchmark.sh --algos dqn_pro --c 0.05,0.2,1,inf --games Breakout --seeds 0-2 --track --out runs/c
#   ./benchmark.sh --algos dqn_fr --kappa 0.5,1,2.5 --period 1000,5000 --preset cleanrl --track --out runs/kappa
# A paper's study, by its name in sweeps/, or a study file of your own:
#   ./benchmark.sh fr-suite --track --slurm --sbatch --gres=gpu:1
#   ./benchmark.sh paper.sweep --workers 2

if ! python=$(command -v -- "${PYTHON:-python3}"); then
  echo "error: \$PYTHON: cannot find ${PYTHON:-python3}" >&2
  exit 2
fi
exec "$python" "$(dirname -- "$(realpath -- "$0")")/dqnpro" sweep "$@"
