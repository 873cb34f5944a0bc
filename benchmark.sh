#!/usr/bin/env bash
# Fans runs out over one machine or a Slurm cluster. Needs bash 4.4, GNU xargs and flock.
set -euo pipefail

# A sweep is a few calls of `runs AGENT SETTING...`. FLAG=a,b is an axis, which an option can override.
# --FLAG=value is part of what the agent is, and stays.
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
    *) die "there is no sweep '$1'; there are $(sweep_names)" ;;
  esac
}

usage() {
  cat <<TEXT
usage: benchmark.sh [SWEEP] [OPTION...] [-- FLAGS FOR EVERY RUN]

Sweeps: $(sweep_names)

What to run. Lists take commas. With a named sweep, these narrow or override it.
  --algos LIST       dqn, dqn_pro, ddqn_pro, dqn_fr, dqn_per, or a script's path (default dqn,dqn_pro,dqn_fr)
  --games LIST       games; atari57 is the suite (default Breakout)
  --seeds LIST       (default 0)
  --c LIST           crosses the Pro agents
  --kappa LIST       crosses FR
  --period LIST      T, the agents' --target-network-frequency
  --grid FLAG=LIST   crosses any other flag, for the agents that have it; may be repeated
  --preset NAME      pro (default) or cleanrl, for the whole sweep

How to run it. Launching again skips the runs that have ended, are running or are queued, and resumes the rest.
  --out DIR          where the run folders go (default runs/SWEEP)
  --workers N        runs at once; under --slurm, runs to a task (default 1, or one for each of --gpus)
  --gpus LIST        GPUs to spread the workers over
  --slurm            submit job arrays
  --sbatch OPTION    an option for sbatch, such as --sbatch --gres=gpu:1; may be repeated
  --track            log to W&B, grouped by sweep
  --dry-run          only print the commands
  --status           only count the runs in each state

\$PYTHON is the interpreter (default python3).
TEXT
}

ATARI57=Alien,Amidar,Assault,Asterix,Asteroids,Atlantis,BankHeist,BattleZone,BeamRider,Berzerk,Bowling,Boxing,Breakout
ATARI57+=,Centipede,ChopperCommand,CrazyClimber,Defender,DemonAttack,DoubleDunk,Enduro,FishingDerby,Freeway,Frostbite
ATARI57+=,Gopher,Gravitar,Hero,IceHockey,Jamesbond,Kangaroo,Krull,KungFuMaster,MontezumaRevenge,MsPacman,NameThisGame
ATARI57+=,Phoenix,Pitfall,Pong,PrivateEye,Qbert,Riverraid,RoadRunner,Robotank,Seaquest,Skiing,Solaris,SpaceInvaders
ATARI57+=,StarGunner,Surround,Tennis,TimePilot,Tutankham,UpNDown,Venture,VideoPinball,WizardOfWor,YarsRevenge,Zaxxon

say() { printf '%s\n' "$*" >&2; }
die() { say "error: $*"; exit 2; }
sweep_names() { sed -n '/^define_sweep/,/^}/s/^ *\([[:alnum:]_-]*\))$/\1/p' "$self" | xargs; }

# From options to a list of runs.

declare -A given=() common=([preset]=pro [games]=Breakout [seeds]=0) chosen=() crossed=() script_named=() method=()
sweep='' mode=local out='' workers='' gpus='' track='' extra=() sbatch_options=() names=()

parse_options() {
  [[ $* != *[[:cntrl:]]* ]] || die "an argument holds a tab or a line break"
  while (($#)); do
    case $1 in
      -h | --help) usage; exit ;;
      --) extra=("${@:2}"); break ;;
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
  split "$gpus"
  gpus=${items[*]} workers=${workers:-$((${#items[@]} ? ${#items[@]} : 1))}
  [[ $workers =~ ^[1-9][0-9]{0,3}$ ]] || die "--workers must be a whole number from 1 to 9999, not '$workers'"
  [[ $gpus =~ ^[0-9\ ]*$ ]] || die "--gpus must be a list of numbers, not '$gpus'"
  [[ -z $gpus || $mode != slurm ]] || die "--gpus is for one machine; with --slurm use --sbatch --gres=gpu:1"
  out=$(realpath -m -- "${out:-runs/${sweep:-sweep}}")
}

set_option() {
  local flag=${2%%=*}
  flag=${flag//_/-}
  case $1 in
    out | workers | gpus) printf -v "$1" %s "$2" ;;
    sbatch) sbatch_options+=("$2") ;;
    grid)
      [[ $2 =~ ^[[:alpha:]][[:alnum:]_-]*=.*[^,\ ] ]] || die "--grid takes FLAG=a,b, not '$2'"
      [[ ! $flag =~ ^(seed|env-id|preset|run-dir|eval-model)$ ]] || die "--grid cannot cross $flag; see --help"
      given[${flag/target-network-frequency/period}]=${2#*=} ;;
    *) given[$1]=$2 ;;
  esac
}

# Sets $items to a list's values, trimmed and once each. A number gets one spelling, so that its run has one folder.
split() {
  local item parts LC_ALL=C
  local -A seen=()
  items=()
  IFS=, read -ra parts <<<"$1"
  for item in "${parts[@]}"; do
    read -r item <<<"$item"
    [[ ! $item =~ ^[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?$ ]] || printf -v item %.15g "$item"
    [[ -z $item || ${seen[$item]-} ]] || { items+=("$item"); seen[$item]=1; }
  done
}

# Sets $quoted to these words, written so that any shell reads them back as text.
quote() {
  local word escaped="'\\''"
  quoted=''
  for word; do
    [[ $word =~ ^[[:alnum:]_./=:,+-]+$ ]] || word="'${word//\'/"$escaped"}'"
    quoted+=${quoted:+ }$word
  done
}

find_script() {
  script=$here/$1_atari.py
  [[ -f $script ]] || script=$1
  [[ -f $script ]] || die "--algos: '$1' is neither an agent (dqn, dqn_pro, ddqn_pro, dqn_fr, dqn_per) nor a file"
  script=$(realpath -- "$script")
}

flag_name() { flag=${1/#period/target-network-frequency}; }

every_run() {
  local setting
  for setting; do common[${setting%%=*}]=${setting#*=}; done
}

runs() {
  local script name axis setting flag sorted
  local -A axes=()
  find_script "$1"
  [[ -z ${given[algos]-} || ${chosen[$script]-} ]] || return 0
  name=$(basename -- "$script" .py)
  [[ ${script_named[$name]:=$script} == "$script" ]] || die "--algos: two scripts are called $name.py; rename one"

  for axis in "${!common[@]}"; do axes[$axis]=${common[$axis]}; done
  for setting in "${@:2}"; do [[ $setting == --* ]] || axes[${setting%%=*}]=${setting#*=}; done
  for axis in "${!given[@]}"; do
    flag_name "$axis"
    if grep -q "^ *${flag//-/_}: " "$script"; then axes[$axis]=${given[$axis]} crossed[$axis]=1; fi
  done
  for setting in "${@:2}"; do [[ ! $setting =~ ^--([^=]+)=(.*) ]] || axes[${BASH_REMATCH[1]}]=${BASH_REMATCH[2]}; done
  unset 'axes[preset]' 'axes[games]' 'axes[seeds]'

  for axis in "${!axes[@]}" seed env-id run-dir eval-model; do
    flag_name "$axis"
    for setting in "${extra[@]//_/-}"; do
      [[ ${setting%%=*} != "--$flag" ]] || die "--$flag is the sweep's to set, so it cannot follow --; see --help"
    done
  done
  read -ra sorted < <(printf '%s\n' "${!axes[@]}" | LC_ALL=C sort | xargs)
  quote "$script" --preset "${given[preset]-${common[preset]}}"
  cross "${name%_atari}" "$quoted" "${sorted[@]}"
}

# Adds a method for each combination of the axes: $1 is its name so far, $2 its command, and the rest are axes.
cross() {
  local value flag items label
  if (($# == 2)); then
    [[ ${method[$1]-} ]] || names+=("$1")
    method[$1]=$2
    return
  fi
  split "${axes[$3]}"
  for value in "${items[@]}"; do
    flag_name "$3"
    case ${value,,} in
      true) quote "--$flag" ;;
      false) quote "--no-$flag" ;;
      *) quote "--$flag" "$value" ;;
    esac
    label=${value//%/%25}
    cross "$1__$3=${label//\//%2F}" "$2 $quoted" "${@:4}"
  done
}

list_methods() {
  local agent script axis name
  split "${given[algos]-}"
  local agents=("${items[@]}")
  for agent in "${agents[@]}"; do find_script "$agent"; chosen[$script]=1; done
  if [[ $sweep ]]; then define_sweep "$sweep"; elif ((${#agents[@]} == 0)); then agents=(dqn dqn_pro dqn_fr); fi
  for agent in "${agents[@]}"; do
    find_script "$agent"
    [[ ${script_named[$(basename -- "$script" .py)]-} == "$script" ]] || runs "$agent"
  done
  for axis in "${!given[@]}"; do
    case ${crossed[$axis]-$axis} in
      1 | algos | games | seeds | preset) ;;
      c | kappa) say "note: none of these agents has --$axis" ;;
      *) die "--grid: none of these agents has --$axis" ;;
    esac
  done
  quote ${track:+--track --wandb-group "${sweep:-${out##*/}}"} "${extra[@]}"
  for name in "${names[@]}"; do method[$name]+=${quoted:+ $quoted}; done
}

# Has each script check its flags and the runs already stored, and prints the games as ALE spells them.
check_with_the_scripts() {
  local name methods=() at_once=$workers
  [[ $mode == local ]] || at_once=1
  for name in "${names[@]}"; do methods+=("$out/$name" "${method[$name]}"); done
  "$python" - "$here/dqn_atari.py" "$1" "$((at_once < $2 ? at_once : $2))" "${methods[@]}" <<'PYTHON'
import contextlib, dataclasses, functools, os, pathlib, runpy, shlex, sys, types

base, games, workers, *methods = sys.argv[1:]
load = functools.cache(lambda path: types.SimpleNamespace(**runpy.run_path(path)))
memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
try:
    games = dict.fromkeys(load(base).find_game(game) for game in games.split(",") if game.strip())
    for folder, (path, *flags) in zip(methods[::2], map(shlex.split, methods[1::2])):
        if "def checked(" not in pathlib.Path(path).read_text():  # not a copy of an agent
            continue
        script = load(path)
        with contextlib.redirect_stdout(sys.stderr):
            args = script.checked(script.parse_args(flags))
        fit = max(1, memory // (min(args.buffer_size, args.total_timesteps) * 7_700 + 600_000_000))
        if int(workers) > fit:
            raise ValueError(f"--workers must be at most {fit} for these replays to fit in {memory / 1e9:.0f} GB")
        for config in pathlib.Path(folder).glob("*__*/config.json"):
            game, seed = config.parent.name.split("__")
            script.checked(dataclasses.replace(args, env_id=game, seed=int(seed), run_dir=config.parent))
except ValueError as error:
    sys.exit(f"error: {error}".replace("--env-id", "--games:", 1))
print(*games)
PYTHON
}

# Sets $folders and $commands, seed by seed, so that a sweep that is cut short is balanced.
list_runs() {
  local seed seeds game games name folder interpreter
  python=$(command -v -- "${PYTHON:-python3}") || die "\$PYTHON: cannot find ${PYTHON:-python3}"
  quote "$(realpath -s -- "$python")"
  interpreter=$quoted
  list_methods
  split "${given[seeds]-${common[seeds]}}"
  seeds=("${items[@]}")
  [[ ${seeds[*]} =~ ^[0-9\ ]+$ ]] || die "--seeds must be whole numbers from 0, not '${seeds[*]}'"
  games=${given[games]-${common[games]}}
  games=${games//[Aa][Tt][Aa][Rr][Ii]57/$ATARI57}
  split "$games"
  games=$(check_with_the_scripts "$games" $((${#seeds[@]} * ${#items[@]} * ${#names[@]}))) && [[ $games ]] || exit 2
  folders=() commands=()
  for seed in "${seeds[@]}"; do
    for game in $games; do
      for name in "${names[@]}"; do
        folder=$out/$name/${game}__$seed
        quote --env-id "$game" --seed "$seed" --run-dir "$folder"
        folders+=("$folder") commands+=("$interpreter ${method[$name]} $quoted")
      done
    done
  done
}

# The state of the runs. A launch keeps its list of "folder<tab>command" lines in $out/launches: locked while a local
# launch lives, or with the id of a Slurm job beside it.

declare -A queued=() count=()

is_locked() { [[ -e $1 ]] && ! flock --nonblock --shared 9 9<"$1"; }
has_ended() { [[ -e $1/model.pt || -e $1/diverged ]]; }

find_queued() {
  local list job size folder line tasks=''
  for list in "$out"/launches/*.runs; do
    if [[ -e $list.job ]]; then
      tasks=${tasks:-$'\n'$(squeue --noheader --all --array --format=%F_%K)$'\n'} || die "cannot ask Slurm what is queued"
      read -r job size <"$list.job"
      line=0
      while IFS=$'\t' read -r folder _; do
        [[ $tasks != *$'\n'${job}_$((line / size))$'\n'* ]] || queued[$folder]=1
        line=$((line + 1))
      done <"$list"
    elif is_locked "$list"; then
      while IFS=$'\t' read -r folder _; do queued[$folder]=1; done <"$list"
    fi
  done
}

# Counts the runs in each state, lists those that need a look, and sets $todo to the lines of those to launch.
survey() {
  local i folder state
  queued=() count=() todo=() remarks=()
  find_queued
  for i in "${!folders[@]}"; do
    folder=${folders[i]}
    if [[ -e $folder/model.pt ]]; then state=finished
    elif [[ -e $folder/diverged ]]; then state=diverged
    elif is_locked "$folder/log" || is_locked "$folder/.lock"; then state=running
    elif [[ -e $folder/failed ]]; then state=failed
    elif [[ ${queued[$folder]-} ]]; then state=queued
    elif [[ -e $folder/log || -e $folder/config.json ]]; then state=stopped
    else state=new
    fi
    count[$state]=$((${count[$state]-0} + 1))
    [[ ! $state =~ failed|diverged ]] || remarks+=("$state: $folder/log")
    [[ ! $state =~ failed|stopped|new ]] || todo+=("$folder"$'\t'"${commands[i]}")
  done
  tally="${#folders[@]} runs"
  for state in finished diverged running queued stopped failed new; do tally+=", ${count[$state]-0} $state"; done
}

# Running them.

# Runs one line of a list, and prints how it ended. xargs sets $SLOT.
run_one() {
  local folder=${1%%$'\t'*} status=0 devices
  trap 'exit 143' TERM # acted on only once the agent, which gets the signal too, has written its checkpoint
  read -ra devices <<<"$GPUS"
  [[ -z $GPUS ]] || export CUDA_VISIBLE_DEVICES=${devices[SLOT % ${#devices[@]}]}
  mkdir -p "$folder" && exec 8>>"$folder/log" || return
  if flock --wait 2 8 && ! has_ended "$folder"; then
    rm -f "$folder/failed"
    eval "${1#*$'\t'}" </dev/null >&8 2>&8 || status=$?
  fi
  if [[ -e $folder/diverged ]]; then echo "diverged: $folder"
  elif [[ -e $folder/model.pt ]]; then echo "finished: $folder"
  elif ((status == 0 || status == 130 || status == 143)); then echo "not finished: $folder"
  else echo "$status" >"$folder/failed"; echo "failed with status $status: $folder/log"
  fi
}

# Runs these lines, $workers at a time. A signal stops them all, and sets $signal.
run_all() {
  local line pid name ended=0 cores=${SLURM_CPUS_PER_TASK:-$(nproc)} at_once=$((workers < $# ? workers : $#))
  export OMP_NUM_THREADS=${OMP_NUM_THREADS:-$((cores > at_once ? cores / at_once : 1))} GPUS=$gpus
  export WANDB_FINISH_TIMEOUT=${WANDB_FINISH_TIMEOUT:-20} # a stalled upload must not hold up a stop
  export -f run_one has_ended
  # shellcheck disable=SC2016 # the inner shell expands $1
  exec 7< <(exec setsid xargs -d '\n' -n 1 -P "$workers" --process-slot-var=SLOT bash -c 'run_one "$1"' _ \
    < <(printf '%s\n' "$@"))
  pid=$! signal=''
  for name in HUP INT TERM USR1; do
    # shellcheck disable=SC2064 # the name and the pid are meant to be fixed now
    trap "signal=\${signal:-$name}; kill -- -$pid 2>/dev/null; say 'stopping: the runs are writing checkpoints'" $name
  done
  while read -r line <&7 || (($? > 128)); do # the pipe closes when the last worker has gone
    [[ -z $line ]] || say "[$((++ended))/$#] $line"
  done
}

new_list() {
  local line
  mkdir -p "$out/launches"
  list=$(mktemp "$out/launches/$(date +%Y%m%d-%H%M%S)-XXXX.runs")
  printf '%s\n' "$@" >"$list"
  for line; do [[ ! -e ${line%%$'\t'*}/failed ]] || rm "${line%%$'\t'*}/failed"; done
}

launch_here() {
  new_list "${todo[@]}"
  exec 6<>"$list"
  flock 6
  say "launching ${#todo[@]}, $workers at a time; each run's progress is in its log, under $out"
  run_all "${todo[@]}" || true
  rm "$list"
  survey
  printf '%s\n' "$tally" "${remarks[@]}"
  [[ -z $signal ]] || { say "The same command goes on."; exit $((128 + $(kill -l "$signal"))); }
  ((${#todo[@]} == 0))
}

submit() {
  local limit first part job
  limit=$(scontrol show config | grep -oP '(^MaxArraySize *= *|max_array_tasks=)\K\d+' | sort -n | sed -n 1p) ||
    die "--slurm: cannot reach Slurm"
  ((limit > 0)) || die "--slurm: this cluster allows no job arrays"
  for ((first = 0; first < ${#todo[@]}; first += limit * workers)); do
    part=("${todo[@]:first:limit * workers}")
    new_list "${part[@]}"
    job=$(sbatch --parsable --job-name="${sweep:-sweep}" --array="0-$(((${#part[@]} - 1) / workers))" \
      --cpus-per-task="$workers" --requeue --signal=B:USR1@90 --open-mode=append \
      --output="${out//%/%%}/launches/slurm-%A_%a.log" "${sbatch_options[@]}" "$self" --task "$list" "$workers") ||
      { say "error: sbatch refused. The same command submits what is left; more --workers make fewer tasks"; exit 1; }
    echo "${job%%;*} $workers" >"$list.job"
    echo "submitted job ${job%%;*}: ${#part[@]} runs"
  done
}

# One task of a job array. It requeues itself when warned of its time limit (USR1), or when pre-empted.
slurm_task() {
  local line lines left=0 preempted task=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
  workers=$2
  mapfile -t -s $((SLURM_ARRAY_TASK_ID * workers)) -n "$workers" lines <"$1"
  run_all "${lines[@]}" || true
  for line in "${lines[@]}"; do has_ended "${line%%$'\t'*}" || left=1; done
  preempted=$(squeue --noheader --jobs="$task" --Format=PreemptTime) || true
  if ((left)) && [[ $signal == USR1 || $preempted == *[0-9]* ]]; then
    scontrol requeue "$task" || { sleep 10; scontrol requeue "$task"; } # a busy controller times out
  fi
  return "$left"
}

self=$(realpath -- "${BASH_SOURCE[0]}")
here=${self%/*}
case ${1-} in
  '') usage; exit ;;
  --task) slurm_task "${@:2}"; exit ;;
esac
parse_options "$@"
list_runs
survey
if [[ $mode == dry-run ]]; then
  say "$tally"
  for line in "${todo[@]}"; do printf '%s\n' "${line#*$'\t'}"; done
elif [[ $mode == status ]] || ((${#todo[@]} == 0)); then
  printf '%s\n' "$tally" "${remarks[@]}"
else
  say "$tally"
  if [[ $mode == slurm ]]; then submit; else launch_here; fi
fi
