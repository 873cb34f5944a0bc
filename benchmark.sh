#!/usr/bin/env bash
# Fans runs out over one machine or a Slurm cluster. This file has the table of sweeps, and starts and stops processes.
# tools/sweep.py expands the grid, checks it and reads the runs' states.
if ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] < 404)); then
  echo "error: benchmark.sh needs Linux with bash 4.4 or later, and this is bash $BASH_VERSION" >&2
  exit 2
fi
set -euo pipefail

# A sweep is a few calls of `runs AGENT SETTING...`. FLAG=a,b is an axis, which an option can override.
# --FLAG=value is part of what the agent is, and stays. `unless_given FLAG=value` yields to a flag after --.
define_sweep() {
  local tuning_games=Asterix,Breakout,Qbert,Seaquest
  case $1 in
    pro-suite)
      every_run preset=pro games=atari57 seeds=0,1,2,3
      runs dqn
      runs dqn_pro
      runs ddqn_pro --c=inf
      runs ddqn_pro ;;
    pro-c)
      every_run preset=pro games=$tuning_games seeds=0,1,2,3
      runs dqn_pro c=0.05,0.1,0.2,0.5,1,inf ;;
    pro-target)
      every_run preset=pro games=$tuning_games seeds=0,1,2,3
      runs dqn_pro
      runs dqn period=2000,4000,8000,12000
      runs dqn --period=4 tau=0.05,0.005,0.0005 ;;
    pro-function-space)
      every_run preset=pro games=$tuning_games seeds=0,1,2,3
      runs dqn
      runs dqn_pro
      runs dqn_fr --bootstrap=target kappa=5 ;;
    pro-per)
      every_run preset=pro games=$tuning_games seeds=0,1,2,3
      runs dqn_per
      runs dqn_pro ;;
    pro-rainbow)
      every_run preset=rainbow games=atari57 seeds=0,1,2,3,4
      runs rainbow_pro --c=inf
      runs rainbow_pro ;;
    fr-suite)
      every_run preset=cleanrl games=atari57 seeds=0,1,2,3,4,5,6 period=1000,5000
      runs dqn
      runs dqn_fr kappa=1 ;;
    fr-sensitivity)
      every_run preset=cleanrl games=Seaquest,Breakout,SpaceInvaders,Enduro,Qbert,BeamRider seeds=0,1,2,3,4
      every_run gamma=0.99,0.9999 end-e=0.01,0.1,0.25 period=1000,5000,25000,100000
      runs dqn_fr --kappa=0 --period=1000
      runs dqn
      runs dqn_fr kappa=0.5,1,2.5 ;;
    small-minatar)
      every_run preset=minatar games=MinAtar/Breakout-v0,MinAtar/Asterix-v0,MinAtar/SpaceInvaders-v0 seeds=0,1,2,3,4
      unless_given total-timesteps=500000
      runs dqn_gym
      runs dqn_gym c=0.25
      runs dqn_gym --bootstrap=online kappa=1
      runs dqn_gym --bootstrap=online kappa=1 c=0.25 ;;
    small-period)
      every_run preset=classic games=CartPole-v1,Acrobot-v1 seeds=0,1,2,3,4,5,6,7,8,9 period=100,500,2500
      unless_given total-timesteps=200000
      runs dqn_gym
      runs dqn_gym c=0.0125
      runs dqn_gym --bootstrap=online kappa=1 ;;
    *) die "there is no sweep '$1'; there are $(sweep_names)" ;;
  esac
}

usage() {
  cat <<TEXT
usage: benchmark.sh [SWEEP] [OPTION...] [-- FLAGS FOR EVERY RUN]

Sweeps: $(sweep_names)

What to run. Lists take commas, and repeated lists add up. With a named sweep, these narrow or override it.
  --algos LIST       dqn, dqn_pro, ddqn_pro, dqn_fr, dqn_per, rainbow_pro, dqn_gym, or a script's path
                     (default dqn,dqn_pro,dqn_fr)
  --games LIST       games, or dqn_gym's environment ids; atari57 and atari5 are suites (default Breakout)
  --seeds LIST       (default 0)
  --c LIST           crosses the agents that have a c
  --kappa LIST       crosses the agents that have a kappa
  --period LIST      T, the agents' --target-network-frequency
  --grid FLAG=LIST   crosses any other flag, for the agents that have it
  --preset NAME      for the whole sweep (default pro; a script that lacks pro keeps its own default)

How to run it. Launching again skips the runs that have ended, are running or are queued, and resumes the rest.
With a larger --total-timesteps after --, it makes the runs longer.
  --out DIR          where the run folders go (default runs/SWEEP)
  --workers N        runs at once; under --slurm, runs to a task (default 1, or one for each of --gpus)
  --gpus LIST        GPUs to spread the workers over
  --slurm            submit job arrays
  --sbatch OPTION    an option for sbatch, such as --sbatch --gres=gpu:1; may be repeated
  --track            log to W&B, grouped by sweep
  --dry-run          only print the commands
  --status           only count the runs in each state, and show how far the running ones have got

\$PYTHON is the interpreter (default python3).
TEXT
}

trap : PIPE # a sweep outlives whatever reads its messages
say() { printf '%s\n' "$*" >&2 || true; }
die() { say "error: $*"; exit 2; }
min() { echo $(($1 < $2 ? $1 : $2)); }

sweep_names() { sed -n '/^define_sweep/,/^}/s/^ *\([[:alnum:]_-]*\))$/\1/p' "$self" | xargs; }
table_line() { local IFS=$'\t'; printf '%s\n' "$*"; }
every_run() { table_line every_run "$@"; }
unless_given() { table_line unless_given "$@"; }
runs() { table_line runs "$@"; }

# ---- Options. Those that say what to run are gathered in $grid, for tools/sweep.py.

sweep='' mode=local out='' workers='' gpus='' track='' grid=() sbatch_options=()

parse_options() {
  local word
  [[ $* != *[[:cntrl:]]* ]] || die "an argument holds a tab or a line break"
  while (($#)); do
    case $1 in
      -h | --help) usage; exit ;;
      --) for word in "${@:2}"; do grid+=("--flag=$word"); done; break ;;
      --dry-run | --status) mode=${1#--} ;;
      --slurm) [[ $mode != local ]] || mode=slurm ;;
      --track) track=1 ;;
      --*=*) set -- "${1%%=*}" "${1#*=}" "${@:2}"; continue ;;
      --algos | --games | --seeds | --c | --kappa | --period | --preset | --grid | --out | --workers | --gpus | --sbatch)
        [[ ${2-} == *[^,\ ]* && ($1 == --sbatch || $2 != --*) ]] || die "$1 needs a value"
        set_option "${1#--}" "$2"
        shift ;;
      -*) die "there is no option $1; flags for the agents go after --" ;;
      *) [[ -z $sweep ]] || die "'$1' would be a second sweep; lists take commas"; sweep=$1 ;;
    esac
    shift
  done
  gpus=$(tr ', ' '\n' <<<"$gpus" | awk 'NF && !seen[$0 + 0]++ { print $0 + 0 }' | xargs)
  workers=${workers:-$(wc -w <<<"${gpus:-0}")}
  [[ $workers =~ ^[1-9][0-9]{0,3}$ ]] || die "--workers must be a whole number from 1 to 9999, not '$workers'"
  [[ -z $gpus || $mode != slurm ]] || die "--gpus is for one machine; with --slurm use --sbatch --gres=gpu:1"
  hash flock setsid 2>/dev/null || die "benchmark.sh needs Linux, with flock and setsid from util-linux"
  out=$(realpath -m -- "${out:-runs/${sweep:-sweep}}")
  [[ $out != *[[:cntrl:]]* ]] || die "--out must have no tab or line break in its path"
}

set_option() {
  case $1 in
    out) out=$2 ;;
    workers) workers=$2 ;;
    sbatch) sbatch_options+=("$2") ;;
    gpus)
      [[ $2 =~ ^[0-9,\ ]+$ ]] || die "--gpus must be a list of numbers, not '$2'"
      gpus+=,$2 ;;
    grid)
      [[ $2 =~ ^[[:alpha:]][[:alnum:]_-]*=.*[^,\ ] ]] || die "--grid takes FLAG=a,b, not '$2'"
      [[ ! $2 =~ ^(seed|env.id|preset|run.dir|eval.model)= ]] || die "--grid cannot cross ${2%%=*}; see --help"
      grid+=("--given=$2") ;;
    *) grid+=("--given=$1=$2") ;;
  esac
}

# Prints the cards that these numbers mean. If $CUDA_VISIBLE_DEVICES is set, they are its entries or else places in it.
cards() {
  local number visible named=1 chosen=()
  [[ -v CUDA_VISIBLE_DEVICES ]] || { echo "$@"; return; }
  IFS=', ' read -ra visible <<<"$CUDA_VISIBLE_DEVICES"
  for number; do [[ " ${visible[*]} " == *" $number "* ]] || named=0; done
  ((!named)) || { echo "$@"; return; }
  for number; do
    [[ ${visible[number]-} ]] || die "--gpus $number is not among CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES"
    chosen+=("${visible[number]}")
  done
  echo "${chosen[@]}"
}

# ---- Asking tools/sweep.py.

# Calls it with Slurm's queue, if this sweep has ever been submitted.
ask() {
  local tasks='' submitted=("$out"/launches/*.runs.job)
  if [[ -e ${submitted[0]} ]]; then
    tasks=$(squeue --noheader --all --array --format=%F_%K) || die "cannot ask Slurm what is queued"
  fi
  "$python" "${self%/*}/tools/sweep.py" "$@" --out="$out" <<<"$tasks"
}

# Checks the sweep, and prints what the mode calls for: the report, the commands, or the list of runs to launch.
plan() {
  local table='' options=("$@" --mode="$mode" --workers="$workers" --python="$(realpath -s -- "$python")")
  [[ -z $sweep ]] || table=$(define_sweep "$sweep") || exit
  [[ -z $gpus ]] || options+=(--on-gpus)
  [[ -z $track ]] || options+=(--wandb-group="${sweep:-${out##*/}}")
  ask plan "${options[@]}" --table="$table" "${grid[@]}" || exit 2
}

# ---- Running. A launch keeps its list in $out/launches, a line a run. Tabs part the folder, the command, the command
# on a GPU, the run's thread count or 0, and 1 if its model is that of a shorter run. Older lists have the first two.

# Runs one line of a list, and prints how it ended. xargs sets $SLOT, and run_all $CARDS and $SHARE.
run_one() {
  local folder command gpu_command threads longer cards status=0
  trap 'exit 143' TERM # acted on only once the agent, which gets the signal too, has written its checkpoint
  IFS=$'\t' read -r folder command gpu_command threads longer <<<"$1"
  if [[ $CARDS ]]; then
    read -ra cards <<<"$CARDS"
    export CUDA_VISIBLE_DEVICES=${cards[SLOT % ${#cards[@]}]}
    command=${gpu_command:-$command}
  fi
  mkdir -p "$folder" && exec 8>>"$folder/log" || return

  flock --wait 2 --conflict-exit-code 75 8 2>&8 || status=$?
  if ((status == 75)); then
    status=0 # another launch has this run
  elif ((status)); then
    echo "error: $folder must be on a file system that supports flock" >&8
  elif [[ ! -e $folder/diverged && (! -e $folder/model.pt || $longer == 1) ]]; then
    rm -f "$folder/failed"
    # A resumed run is exact only with the thread count that it began with.
    ((threads)) || threads=${OMP_NUM_THREADS:-$SHARE}
    [[ -s $folder/threads && -e $folder/checkpoint.pt ]] || echo "$threads" >"$folder/threads"
    export OMP_NUM_THREADS=${OMP_NUM_THREADS:-$(<"$folder/threads")}
    eval "$command" </dev/null >&8 2>&8 || status=$?
    ((status)) || longer=0
  fi

  if [[ -e $folder/diverged ]]; then
    echo "diverged: $folder"
  elif [[ -e $folder/model.pt && $longer != 1 ]]; then
    echo "finished: $folder"
  elif ((status == 0)) || [[ $status -gt 128 && " $STOP_SIGNALS " == *" $(kill -l "$status" 2>&1) "* ]]; then
    echo "not finished: $folder"
  else
    echo "$status" >"$folder/failed"
    echo "failed with status $status: $folder/log"
  fi
}

stop_runs() {
  kill -- "-$1" 2>/dev/null || true
  say "stopping: the runs are writing checkpoints"
}

# run_all SHARERS LINE... runs the lines on $gpus, $workers at a time, with the cores divided among SHARERS.
# Returns 0 if every run has ended, 128 + the signal if one stopped them, and otherwise 1.
run_all() {
  local line pid name signal='' reported=0 ended=0 cores=${SLURM_CPUS_PER_TASK:-$(nproc)}
  export CARDS=${gpus//,/ } SHARE=$((cores > $1 ? cores / $1 : 1)) STOP_SIGNALS='HUP INT TERM USR1 USR2 XCPU'
  export WANDB_FINISH_TIMEOUT=${WANDB_FINISH_TIMEOUT:-20} # a stalled upload must not hold up a stop
  export -f run_one
  shift
  # shellcheck disable=SC2016 # the inner shell expands $1
  exec 7< <(exec setsid xargs -d '\n' -n 1 -P "$workers" --process-slot-var=SLOT bash -c 'run_one "$1"' _ \
    < <(printf '%s\n' "$@"))
  pid=$!
  for name in $STOP_SIGNALS; do
    # shellcheck disable=SC2064 # the name and the pid are meant to be fixed now
    trap "signal=\${signal:-$name}; stop_runs $pid" "$name"
  done
  while read -r line <&7 || (($? > 128)); do # the pipe closes when the last worker has gone
    [[ -z $line ]] || say "[$((++reported))/$#] $line"
    [[ $line != finished:* && $line != diverged:* ]] || ((++ended))
  done
  ((ended < $#)) || return 0
  [[ $signal ]] || return 1
  return $((128 + $(kill -l "$signal")))
}

# Writes these lines to a new list, and prints its path.
new_list() {
  local list
  mkdir -p "$out/launches" || exit 2
  list=$(mktemp "$out/launches/$(date +%Y%m%d-%H%M%S)-XXXX.runs") || exit 2
  if ! flock "$list" true 2>/dev/null; then
    rm "$list"
    die "--out must be on a file system that supports flock, and $out is not"
  fi
  printf '%s\n' "$@" >"$list" || exit 2
  printf '%s\n' "$list"
}

# The runs of this list are queued again, and no longer count as failed.
clear_failures() { cut -f 1 "$1" | sed 's|$|/failed|' | xargs -d '\n' rm -f; }

# launch_here SHARERS LINE...
launch_here() {
  local list status=0
  list=$(new_list "${@:2}")
  exec 6<>"$list"
  flock 6
  clear_failures "$list"
  say "launching $(($# - 1)), $workers at a time; each run's progress is in its log, under $out"
  run_all "$@" || status=$?
  rm "$list"
  if ((status > 128)); then
    ask status --record="$record" || true
    say "The same command resumes the sweep."
    return "$status"
  fi
  ask status --record="$record"
}

# ---- Slurm.

# submit SHARERS LINE... submits arrays as large as the cluster takes. One that is refused is tried at half its size,
# since a cap on submitted jobs refuses an array whole.
submit() {
  local sharers=$1 tasks size list job refusal
  shift
  tasks=$(scontrol show config | grep -oP '(^MaxArraySize *= *|max_array_tasks=)\K\d+' | sort -n | sed -n 1p) ||
    die "--slurm: cannot reach Slurm"
  ((tasks > 0)) || die "--slurm: this cluster allows no job arrays"
  while (($# && tasks)); do
    size=$(min $# $((tasks * workers)))
    tasks=$(((size + workers - 1) / workers))
    list=$(new_list "${@:1:size}")
    if job=$(sbatch --parsable --job-name="${sweep:-sweep}" --array="0-$((tasks - 1))" --cpus-per-task="$workers" \
      --requeue --signal=B:USR1@90 --open-mode=append --output="${out//%/%%}/launches/slurm-%A_%a.log" \
      "${sbatch_options[@]}" "$self" --task "$list" "$workers" "$sharers" 2>"$list.said"); then
      echo "${job%%;*} $workers" >"$list.job"
      clear_failures "$list"
      [[ ! -s $list.said ]] || say "$(<"$list.said")"
      echo "submitted job ${job%%;*}: $size runs" || true
      shift "$size"
    else
      refusal=$(<"$list.said")
      rm "$list"
      tasks=$((tasks / 2))
    fi
    rm "$list.said"
  done
  (($#)) || return 0
  say "$refusal"
  say "error: sbatch refused the last $# runs. The same command submits what is left; more --workers make fewer tasks"
  return 1
}

# slurm_task LIST WORKERS [SHARERS] is one task of a job array. It requeues itself when warned of its time limit, or
# when pre-empted. Slurm runs a copy of this file, so a task can use no other file of ours.
slurm_task() {
  local lines preempted status=0 task=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
  workers=$2
  mapfile -t -s $((SLURM_ARRAY_TASK_ID * workers)) -n "$workers" lines <"$1"
  [[ -z ${SLURM_JOB_GPUS-} ]] || gpus=${CUDA_VISIBLE_DEVICES:-0}
  run_all "${3:-${#lines[@]}}" "${lines[@]}" || status=$?
  ((status)) || return 0
  preempted=$(squeue --noheader --jobs="$task" --Format=PreemptTime) || true
  if [[ ($status -gt 128 && $(kill -l "$status") == USR[12]) || $preempted == *[0-9]* ]]; then
    scontrol requeue "$task" || { sleep 10; scontrol requeue "$task"; } # a busy controller times out
  fi
  return 1
}

# ---- Putting it together.

launch() {
  local lines todo sharers
  # shellcheck disable=SC2086 # a list of numbers
  [[ -z $gpus ]] || gpus=$(cards $gpus)
  record=$(mktemp)
  trap 'rm -f "$record"' EXIT
  lines=$(plan --record="$record")
  [[ $lines ]] || { ask status --record="$record"; return; }
  mapfile -t todo <<<"$lines"
  sharers=$(min "$workers" "$(wc -l <"$record")") # of the whole sweep, so that a relaunch gives a run the same share
  if [[ $mode == slurm ]]; then submit "$sharers" "${todo[@]}"; else launch_here "$sharers" "${todo[@]}"; fi
}

self=$(realpath -- "${BASH_SOURCE[0]}")
case ${1-} in
  '') usage; exit ;;
  --task) slurm_task "${@:2}"; exit ;;
esac
parse_options "$@"
python=$(command -v -- "${PYTHON:-python3}") || die "\$PYTHON: cannot find ${PYTHON:-python3}"
if [[ $mode == local || $mode == slurm ]]; then launch; else plan; fi
