# Every target that needs Python first sets up .venv. To use your own environment: make test VENV=/path/to/it
VENV ?= .venv
BIN = $(VENV)/bin
PYTEST = "$(BIN)/python" -m pytest
SCRIPTS = $(addsuffix .py,$(shell python3 -c "import tomllib; \
  print(*tomllib.load(open('pyproject.toml', 'rb'))['tool']['setuptools']['py-modules'])"))

.PHONY: setup test test-games test-gpu test-slurm bench gpu-check lint sync

setup: $(VENV)/.installed

$(VENV)/.installed: requirements.txt requirements-dev.txt pyproject.toml
	test -x "$(BIN)/python" || python3 -m venv "$(VENV)"
	"$(BIN)/python" -m pip install --quiet -r requirements-dev.txt --editable .
	touch "$@"

test: setup
	$(PYTEST) --numprocesses auto --maxprocesses 8

test-games: setup
	$(PYTEST) --numprocesses auto --maxprocesses 8 -m all_games

# A gate: with no usable GPU it fails, where `make test` only skips these tests.
test-gpu: setup
	"$(BIN)/python" -c "import torch; (torch.ones(1, device='cuda') + 1).item()"
	$(PYTEST) -m gpu

# Needs root on Debian or Ubuntu. The daemons run in a network namespace of their own, and end with the tests.
test-slurm: setup
	which slurmctld slurmd slurmdbd sbatch munged mariadb-install-db my_print_defaults ip || { apt-get update && \
	  apt-get install --yes --no-install-recommends \
	    slurmctld slurmd slurmdbd slurm-client munge mariadb-server-core mariadb-client iproute2; }
	unshare --net $(PYTEST) -m slurm

bench: setup
	"$(BIN)/python" tools/speed.py $(BENCH)

# All that a GPU can tell us, cut to fit a short loan of one.
gpu-check: test-gpu
	"$(BIN)/python" tools/speed.py --parts peer step parallel --rounds 1

lint: setup
	"$(BIN)/ruff" check $(SCRIPTS) dqnpro tools tests
	"$(BIN)/ruff" format --check $(SCRIPTS) dqnpro tools tests
	"$(BIN)/mypy" $(SCRIPTS) dqnpro tools
	"$(BIN)/lint-imports" --no-logo
	"$(BIN)/shellcheck" .ci/run benchmark.sh

# Carries the changes of dqn_atari.py to the other agents, and adds their new versions to the history.
sync: setup
	"$(BIN)/python" tools/sync.py
