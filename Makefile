PYTHON ?= python3
BIN := .venv/bin
PINNED := --quiet -c constraints.txt
GPULEDGER_HOME ?= $(CURDIR)/gpuledger-home
DAGSTER_HOME ?= $(GPULEDGER_HOME)/dagster
PORT ?= 3000
MANIFEST ?= deploy/gpuledger-agent.yaml
export UV_COMPILE_BYTECODE ?= true

.PHONY: demo dagster test test-clusters bench lint docs manifest setup

demo: setup
	$(BIN)/gpuledger demo

dagster: setup
	DAGSTER_HOME="$(DAGSTER_HOME)" $(BIN)/gpuledger dagster --home "$(GPULEDGER_HOME)" --port $(PORT)

test: setup
	$(BIN)/pytest -n auto

# Each scheduler's tests mostly wait, so the two run side by side.
test-clusters: setup
	$(BIN)/pytest -n 2 tests/clusters

bench: setup
	$(BIN)/python benchmarks/speed.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: setup
	$(BIN)/python -m gpuledger.reports.data_dictionary > docs/data-dictionary.md

# The agent alone, for clusters that do not use Helm.
manifest:
	helm template gpuledger deploy/chart --show-only templates/agent.yaml \
		--set agent.spool=s3://my-bucket/gpuledger-spool,agent.image=gpuledger-agent:latest \
		> $(MANIFEST)

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "gpuledger needs Python 3.11 or later. Try: make PYTHON=python3.12"; exit 1; }
	$(PYTHON) -m venv .venv
	@# uv installs ten times faster than pip, but would not use a mirror that pip is set to.
	{ ! $(BIN)/python -m pip config list | grep -qF .index-url && \
		$(BIN)/python -m pip install $(PINNED) uv && \
		$(BIN)/uv pip install --python $(BIN)/python $(PINNED) -e '.[dev]'; } || \
		$(BIN)/python -m pip install $(PINNED) -e '.[dev]'
	touch $@
