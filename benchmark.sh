#!/usr/bin/env bash
# Launches a study on one machine or a Slurm cluster, as `dqnpro sweep` does. This file holds the named sweeps.
# For a study of your own, copy the lines of one sweep into a file, and run ./benchmark.sh FILE. See docs/sweeps.md.
#
# `runs SCRIPT SETTING...` adds methods to a sweep, and `every_run SETTING...` applies to the lines below it.
# FLAG=a,b gives one method for each value, and an option can override it. --FLAG=value cannot be overridden.
# FLAG=LOW:HIGH is a range to search. `unless_given FLAG=value` applies unless that flag follows -- in the command.
NAMED_SWEEPS="
sweep pro-suite
  every_run preset=pro games=atari57 seeds=0,1,2,3
  runs dqn
  runs dqn_pro
  runs ddqn_pro --c=inf
  runs ddqn_pro
sweep pro-c
  every_run preset=pro games=Asterix,Breakout,Qbert,Seaquest seeds=0,1,2,3
  runs dqn_pro c=0.05,0.1,0.2,0.5,1,inf
sweep pro-target
  every_run preset=pro games=Asterix,Breakout,Qbert,Seaquest seeds=0,1,2,3
  runs dqn_pro
  runs dqn period=2000,4000,8000,12000
  runs dqn --period=4 tau=0.05,0.005,0.0005
sweep pro-function-space
  every_run preset=pro games=Asterix,Breakout,Qbert,Seaquest seeds=0,1,2,3
  runs dqn
  runs dqn_pro
  runs dqn_fr --bootstrap=target kappa=5
sweep pro-per
  every_run preset=pro games=Asterix,Breakout,Qbert,Seaquest seeds=0,1,2,3
  runs dqn_per
  runs dqn_pro
sweep pro-rainbow
  every_run preset=rainbow games=atari57 seeds=0,1,2,3,4
  runs rainbow_pro --c=inf
  runs rainbow_pro
sweep fr-suite
  every_run preset=cleanrl games=atari57 seeds=0,1,2,3,4,5,6 period=1000,5000
  runs dqn
  runs dqn_fr kappa=1
sweep fr-sensitivity
  every_run preset=cleanrl games=Seaquest,Breakout,SpaceInvaders,Enduro,Qbert,BeamRider seeds=0,1,2,3,4
  every_run gamma=0.99,0.9999 end-e=0.01,0.1,0.25 period=1000,5000,25000,100000
  runs dqn_fr --kappa=0 --period=1000
  runs dqn
  runs dqn_fr kappa=0.5,1,2.5
sweep atari100k
  every_run preset=atari100k games=atari26 seeds=0,1,2,3,4
  runs dqn
  runs dqn_pro
  runs dqn_fr
sweep pong
  every_run preset=cleanrl games=Pong seeds=1
  unless_given n-step=3 total-timesteps=600000 learning-starts=10000 exploration-steps=100000
  unless_given buffer-size=100000 snapshot-frequency=50000
  runs dqn
  runs dqn_pro
  runs dqn_fr
sweep small-minatar
  every_run preset=minatar games=MinAtar/Breakout-v0,MinAtar/Asterix-v0,MinAtar/SpaceInvaders-v0 seeds=0,1,2,3,4
  unless_given total-timesteps=500000
  runs dqn_gym
  runs dqn_gym c=0.25
  runs dqn_gym --bootstrap=online kappa=1
  runs dqn_gym --bootstrap=online kappa=1 c=0.25
sweep small-period
  every_run preset=classic games=CartPole-v1,Acrobot-v1 seeds=0,1,2,3,4,5,6,7,8,9 period=100,500,2500
  unless_given total-timesteps=200000
  runs dqn_gym
  runs dqn_gym c=0.0125
  runs dqn_gym --bootstrap=online kappa=1
sweep small-tuned
  every_run preset=classic games=CartPole-v1,Acrobot-v1 seeds=0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19
  every_run trials=24 tune-seeds=100,101,102 learning-rate=1e-4:3e-3 period=20:2000
  unless_given total-timesteps=50000 learning-starts=1000
  runs dqn_gym --c=inf --kappa=0
  runs dqn_gym c=0.003:3 --kappa=0
  runs dqn_gym --c=inf --bootstrap=online kappa=0.03:3
"

[[ ${BASH_SOURCE[0]} == "$0" ]] || return 0  # `dqnpro sweep` sources this file for the table alone

if ! python=$(command -v -- "${PYTHON:-python3}"); then
  echo "error: \$PYTHON: cannot find ${PYTHON:-python3}" >&2
  exit 2
fi
export NAMED_SWEEPS
exec "$python" "$(dirname -- "$(realpath -- "$0")")/dqnpro" sweep "$@"
