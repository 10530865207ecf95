# Every target first sets up .venv. Choose its interpreter with, for example, `make check PYTHON=python3.12`.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
BASELINE := st_suite/baseline.json

.PHONY: suite operators demo check lint test regression baseline ascendc outside outside-quick outside-whole wheel

suite: $(READY)
	$(BIN)/python -m st_suite

operators: $(READY)
	$(BIN)/python -m benchmarks.operators --jobs 2

demo: $(READY)
	$(BIN)/python examples/masked_softmax.py

check: lint test

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

test: $(READY)
	$(BIN)/pytest -n auto -rs

regression: $(READY)
	$(BIN)/python -m st_suite --lanes all --jobs 2 --baseline $(BASELINE)
	$(BIN)/python -m st_suite --output ascendc --jobs 2 --baseline $(BASELINE)
	$(BIN)/python -m st_suite --mode simt --jobs 2

baseline: $(READY)
	$(BIN)/python -m st_suite --lanes all --write-baseline $(BASELINE)
	$(BIN)/python -m st_suite --output ascendc --write-baseline $(BASELINE)

ascendc: $(READY)
	$(BIN)/pytest -n auto --output ascendc tests/language tests/codegen/test_to_simd.py
	$(BIN)/python -m st_suite --output ascendc --lanes all --baseline $(BASELINE)

outside: $(READY)
	$(BIN)/python -m outside

outside-quick: $(READY)
	$(BIN)/python -m outside --quick --jobs 1

outside-whole: $(READY)
	$(BIN)/python -m outside tile-kernels-whole --resume

wheel: $(READY)
	scripts/check-wheel $(BIN)/python

$(READY): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@
