PYTHON ?= python3
BIN := .venv/bin
# Without cached bytecode, every command and worker that a test starts would compile the package again.
unexport PYTHONDONTWRITEBYTECODE
PACKAGES := agents broker cli client dashboard hosts machine relay workers
# The editable install links each file, so it is made again whenever a folder gains or loses one.
FOLDERS := $(shell find $(PACKAGES) -type d -not -name __pycache__)
PYTEST := $(BIN)/pytest -q
SEED ?= 1
TASKS ?= 10000

.PHONY: demo test test-hosts test-browser test-install chaos bench lint

demo: .venv/product
	PATH="$(CURDIR)/$(BIN):$$PATH" sh examples/demo.sh

test: .venv/with-test
	$(PYTEST) -n auto

test-hosts: .venv/with-test
	$(BIN)/python -m tests.hosts.install
	$(PYTEST) -m hosts

test-browser: .venv/with-test .venv/with-browser
	$(PYTEST) -m browser

test-install: .venv/with-test
	$(PYTEST) -m install

chaos: .venv/with-test
	$(BIN)/python -m tests.chaos --seed $(SEED) --tasks $(TASKS)

bench: .venv/with-test .venv/with-bench .venv/with-browser
	$(BIN)/python -m benchmarks $(ONLY)

lint: .venv/with-test .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd .venv && bin/mypy --config-file ../pyproject.toml -p pitasks
	$(BIN)/lint-imports

INSTALL = $(BIN)/pip install --quiet --disable-pip-version-check --config-settings editable_mode=strict --editable

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/product: .venv/pyvenv.cfg pyproject.toml $(FOLDERS)
	$(INSTALL) .
	touch $@

.venv/with-%: pyproject.toml | .venv/product
	$(INSTALL) '.[$*]'
	touch $@
