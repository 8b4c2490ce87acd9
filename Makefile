PYTHON ?= python3
BIN := .venv/bin

.PHONY: starter install test lint

starter: install
	$(BIN)/seatrial run starter oracle

install: $(BIN)/seatrial

test: .venv/dev
	$(BIN)/pytest --numprocesses 3 --dist loadfile

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

# Debian's Python cannot put pip into a new environment, so the outer pip does.
$(BIN)/pip:
	$(PYTHON) -m venv --without-pip .venv
	$(PYTHON) -m pip --python $(BIN)/python install --quiet --constraint constraints.txt pip

$(BIN)/seatrial: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

.venv/dev: $(BIN)/seatrial
	$(INSTALL) --editable '.[dev]'
	touch $@
