PYTHON ?= python3
VENV ?= .venv

.PHONY: install demo test lint

install: $(VENV)/.installed

demo: $(VENV)/.installed
	$(VENV)/bin/histomark demo --out histomark-demo

test: $(VENV)/.installed-dev
	$(VENV)/bin/pytest

lint: $(VENV)/.installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --only-binary :all: --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --only-binary :all: --editable '.[dev]'
	touch $@ $(VENV)/.installed
