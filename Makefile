PYTHON ?= python3
BIN := .venv/bin
FUZZED := torch xla xla-nofunc torchax jax

.PHONY: install fuzz test test-quick lint bench

install: .venv/installed

# Compiling bytecode at install halves the time that a worker takes to start.
.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --python $(BIN)/python --compile-bytecode \
		--constraint constraints.txt --editable '.[dask,dev]'
	touch $@

# Status 1 means that there are findings to show, which is what this target is for.
fuzz: install
	$(BIN)/poolfuzz setup $(FUZZED)
	$(BIN)/poolfuzz run $(FUZZED:%=--backend %) --time 3m || test $$? -eq 1

test: install
	$(BIN)/poolfuzz setup
	$(BIN)/pytest

# For use while editing: no compiler, no browser and no whole campaign.
QUICK := cases findings oracles strategies backends/test_names.py fuzz/triage test_released.py
test-quick: install
	$(BIN)/pytest $(QUICK:%=tests/%)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/types && ln -sfn ../.. build/types/poolfuzz
	$(BIN)/mypy -p poolfuzz
	PYTHONPATH=build/types $(BIN)/lint-imports --no-cache

bench: install
	$(BIN)/poolfuzz setup
	$(BIN)/python benchmarks/bench.py $(BENCH)
