PYTHON ?= python3
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/curricle
KILLS ?= 50
TRIALS ?= 1000
WORKERS ?= 2
BIN := .venv/bin
# A file stays with one worker, for its shared fixtures. tests/conftest.py puts the longest first.
PARALLEL := -n $(WORKERS) --dist loadfile --no-loadscope-reorder

# Without cached bytecode, every worker would compile what it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo docs lint test test-quick test-browser test-papers test-vllm test-smolvlm test-gpu test-install test-cluster chaos bench

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e '.[dev,cluster]'
	touch $@

.venv-vllm/installed: pyproject.toml constraints.txt tests/support/cpu_vllm.py
	$(PYTHON) -m venv .venv-vllm
	.venv-vllm/bin/pip install -q -c constraints.txt -e . pytest hypothesis
	.venv-vllm/bin/python tests/support/cpu_vllm.py $(CACHE)/vllm-0.32.0-torch-2.13.0
	touch $@

.venv-servers/installed:
	micromamba create -q -y -p $(CURDIR)/.venv-servers -c conda-forge postgresql seaweedfs docker-compose shellcheck
	touch $@

demo: install
	$(BIN)/curricle run quickstart --out runs/quickstart
	@echo "The same results are in MLflow: $(BIN)/curricle ui runs/quickstart"

docs: install
	$(BIN)/python -m manual.reference
	$(BIN)/mkdocs build
	@echo "To read and search it: $(BIN)/mkdocs serve"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: install
	$(BIN)/pytest $(PARALLEL)

test-quick: install
	$(BIN)/pytest $(PARALLEL) -m 'not (slow or reference or chaos or cluster or papers or vllm or install or browser)'

test-browser: install
	$(BIN)/pytest -m browser

test-papers: install
	$(BIN)/pytest -m papers

test-vllm: .venv-vllm/installed
	.venv-vllm/bin/pytest -m vllm tests/e2e/test_vllm.py -k 'not smolvlm'

test-smolvlm: .venv-vllm/installed
	.venv-vllm/bin/pytest -s -m vllm tests/e2e/test_vllm.py -k smolvlm

# It installs nothing. It uses PYTHON if that is given, and else .venv if that is there. PARTS may add --rehearse.
test-gpu:
	$(if $(filter file,$(origin PYTHON)),$(or $(wildcard $(BIN)/python),$(PYTHON)),$(PYTHON)) -m benchmarks.gpu $(PARTS)

test-install: install
	$(BIN)/pytest -m install tests/e2e/test_install.py

test-cluster: install .venv-servers/installed
	unshare --map-root-user --net --mount --pid --fork --kill-child --mount-proc $(BIN)/pytest -s -m cluster tests/e2e/cluster
	$(BIN)/python -m benchmarks.many_trials $(TRIALS)

chaos: install
	CURRICLE_CHAOS_KILLS=$(KILLS) $(BIN)/pytest -s -m chaos tests/e2e/test_chaos.py

bench: install .venv-vllm/installed
	$(BIN)/pip install -q -c constraints.txt trl==1.20.0
	.venv-vllm/bin/pip install -q -c constraints.txt trl==1.20.0
	$(BIN)/python -m benchmarks.against_trl
