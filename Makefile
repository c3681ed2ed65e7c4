# Each target installs what it needs into $(VENV) first.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-full lint docs fuzz fuzz-python bench gpu-check

demo: $(VENV)/has-examples
	$(BIN)/python examples/demo.py $(if $(IMAGE),"$$IMAGE")

test: $(VENV)/has-test
	$(BIN)/python -m pytest -q -n 2

test-full: $(VENV)/has-test
	$(BIN)/python -m pytest -q -n 2 --full

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Only the pages and examples that are marked `full`, as `make test` runs the others.
docs: $(VENV)/has-docs $(VENV)/has-test
	$(BIN)/mkdocs build --strict
	$(BIN)/python -m pytest -q -n 2 --full -m full -k "test_docs or example or test_digits" \
		tests/test_docs.py tests/*/test_*examples.py tests/dist/test_algorithms.py

fuzz: $(VENV)/has-test
	$(BIN)/python -m tests.fuzz --seconds $(or $(SECONDS),1800) $(ARGS)

fuzz-python: $(VENV)/has-test
	$(BIN)/python -m tests.capture.fuzzer --seconds $(or $(SECONDS),1200) $(ARGS)

bench: $(VENV)/has-bench $(VENV)/tried-numbalsoda
	$(BIN)/python -m benchmarks $(ARGS)

# The exception: a GPU machine is often offline, so this uses a $(PYTHON) that already has CuPy.
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check $(PARTS) --backend $(or $(BACKEND),cuda) $(ARGS)

# This peer builds only where there is a Fortran compiler. Without it, its row is skipped.
$(VENV)/tried-numbalsoda: $(VENV)/has-bench
	-$(BIN)/python -m pip install -q numbalsoda
	@touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	@command -v "$${CC:-cc}" >/dev/null || $(BIN)/python -m pip install -q -e ".[cc]"
	@touch $@
