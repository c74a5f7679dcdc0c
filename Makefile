PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test lint pytest test-hosts test-lowest check-gpu bench-setup

demo: .venv/installed
	$(BIN)/planktonray demo

test: .venv/installed-dev
	$(MAKE) -j2 lint pytest

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

test-hosts: .venv/installed-dev
	$(BIN)/pytest -m hosts tests/cluster

# With the lowest version of each dependency that pyproject.toml allows.
test-lowest: | $(BIN)/python
	$(BIN)/pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip install --quiet --python .venv-lowest --resolution lowest-direct --editable .
	$(BIN)/uv pip install --quiet --python .venv-lowest --editable ".[dev]"
	.venv-lowest/bin/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder $(TESTS)

check-gpu: .venv/installed-dev
	$(BIN)/pytest -m gpu
	$(BIN)/python -m benchmarks.gpu_job

bench-setup: .venv/installed-bench

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
