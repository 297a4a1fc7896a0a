PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --python $(BIN)/python --constraint constraints.txt
COMPILE := $(BIN)/python -m compileall -q backends cases findings fuzz oracles reports strategies
# The tests start hundreds of commands, and with PYTHONDONTWRITEBYTECODE each would compile every
# edited file again. tests/conftest.py puts the slow files first.
PYTEST := $(COMPILE) && $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
FUZZED := torch xla xla-nofunc torchax jax

.PHONY: install host fuzz test test-quick lint bench

$(BIN)/uv:
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --compile-bytecode --editable '.[dask,dev]'
	$(COMPILE)
	touch $@

install: .venv/installed
	$(BIN)/poolfuzz setup

# poolfuzz with no framework of its own, for a machine that sets up one backend.
host: | $(BIN)/uv
	$(INSTALL) --excludes ci/frameworks.txt --editable .

# Status 1 means that there are findings to show, which is what this target is for.
fuzz: .venv/installed
	$(BIN)/poolfuzz setup $(FUZZED)
	$(BIN)/poolfuzz run $(FUZZED:%=--backend %) --time 3m || test $$? -eq 1

test: install
	$(PYTEST)

# For use while editing: no compiler, no browser and no whole campaign.
QUICK := cases findings oracles strategies backends/test_names.py fuzz/triage \
	fuzz/check/test_recording.py test_released.py test_docs.py
test-quick: .venv/installed
	$(PYTEST) $(QUICK:%=tests/%)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/types && ln -sfn ../.. build/types/poolfuzz
	$(BIN)/mypy -p poolfuzz
	PYTHONPATH=build/types $(BIN)/lint-imports --no-cache

bench: install
	$(BIN)/python benchmarks/bench.py $(BENCH)
