PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
UV_INSTALL := $(BIN)/uv pip install --quiet --system-certs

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
	$(BIN)/python -m compileall -q planktonray
	$(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

test-hosts: .venv/installed-dev
	$(BIN)/pytest -m hosts tests/cluster

# With the lowest version of each dependency that pyproject.toml allows.
test-lowest: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-lowest
	$(UV_INSTALL) --python .venv-lowest --resolution lowest-direct --editable .
	$(UV_INSTALL) --python .venv-lowest --editable ".[dev]"
	.venv-lowest/bin/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder $(TESTS)

check-gpu: .venv/installed-dev
	$(BIN)/pytest -m gpu
	$(BIN)/python -m benchmarks.gpu_job

bench-setup: .venv/installed-bench

$(BIN)/uv: | $(BIN)/python
	$(BIN)/pip install --quiet uv

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

# uv takes less than half of pip's time.
.venv/installed-%: pyproject.toml | $(BIN)/uv
	$(UV_INSTALL) --python .venv --compile-bytecode --editable ".[$*]"
	touch $@
