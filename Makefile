PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses=2

.PHONY: install demo test test-slow test-exhaustive lint

install: .venv/.installed

demo: .venv/.installed
	$(BIN)/mixmatch-jax demo --workdir=runs/demo

test: .venv/.installed-dev
	$(PYTEST) --dist=loadfile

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
