PYTHON ?= python3
# Python 3.12 gets a newer JAX than 3.11. The variable lets pyenv's shim find it.
NEWEST_PYTHON ?= PYENV_VERSION=3.12 python3.12
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses=2

.PHONY: install demo test test-newest test-slow test-exhaustive lint

install: .venv/.installed

demo: .venv/.installed
	$(BIN)/mixmatch-jax demo --workdir=runs/demo

test: .venv/.installed-dev
	$(PYTEST) --dist=loadfile

# Stopping and resuming runs is slow, so `make test` alone does that.
test-newest: .venv-newest/.installed
	.venv-newest/bin/pytest --numprocesses=2 --dist=loadfile --ignore=tests/pod/test_survival.py

test-slow: .venv/.installed-dev
	$(PYTEST) -m slow

test-exhaustive: .venv/.installed-dev
	$(PYTEST) -m exhaustive

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/shellcheck launch/*.sh tests/launch/stand_ins/* .ci/run

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@ .venv/.installed

# Without PyTorch, so the tests that compare with it are left out.
.venv-newest/.installed: pyproject.toml
	$(NEWEST_PYTHON) -m venv .venv-newest
	.venv-newest/bin/python -m pip install --editable '.[test]'
	touch $@
