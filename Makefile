SHELL := bash
PYTHON ?= python3
BIN := .venv/bin
# Without cached bytecode, every command and worker that a test starts would compile the package again.
unexport PYTHONDONTWRITEBYTECODE
PACKAGES := agents broker cli client dashboard hosts machine policy records relay remote schedules tasks workers workspaces
# The editable install links each file, so it is made again whenever a folder gains or loses one.
FOLDERS := $(shell find $(PACKAGES) -type d -not -name __pycache__)
# One install serves all the goals of a call: it takes every extra that any of them needs.
if_goal = $(if $(filter $(1),$(MAKECMDGOALS)),$(2))
EXTRAS := $(sort $(call if_goal,test% chaos,test) $(call if_goal,lint,test lint) $(call if_goal,test-browser,browser) \
	$(call if_goal,bench,test bench browser) $(patsubst .venv/with-%,%,$(filter .venv/with-%,$(MAKECMDGOALS))))
INSTALLED := .venv/product $(EXTRAS:%=.venv/with-%)
PYTEST := $(BIN)/pytest -q
# Many tests spend their time waiting, so two share each core.
JOBS ?= $(shell echo $$((2 * $$(getconf _NPROCESSORS_ONLN))))
SEED ?= 1
TASKS ?= 10000
# Between them these reach every dependency, and what a worker does with a damaged file or message.
QUICK_TESTS := tests/machine tests/schedules/test_{timing,cron_expressions}.py \
	tests/agents/test_definition.py tests/broker/test_{formats,rq,embedded}.py \
	tests/cli/test_{as_typed,bad_input,looking}.py tests/dashboard/test_server.py tests/faults/test_worker_death.py \
	tests/hosts/test_{install,mcp}.py tests/relay/test_redelivery.py tests/tasks/test_stopping.py

.PHONY: demo test test-hosts test-browser test-install test-wheels test-lowest test-conda test-slow chaos bench lint

demo: $(INSTALLED)
	PATH="$(CURDIR)/$(BIN):$$PATH" sh examples/demo.sh

test: $(INSTALLED)
	$(PYTEST) -n $(JOBS)

test-hosts: $(INSTALLED)
	$(BIN)/python -m tests.hosts.install
	$(PYTEST) -m hosts -n $(JOBS)

test-browser: $(INSTALLED)
	$(PYTEST) -m browser

test-install: $(INSTALLED)
	$(PYTEST) -m install

test-wheels: $(INSTALLED)
	$(PYTEST) -m wheels -n 4 tests/test_wheels.py

test-lowest: $(INSTALLED)
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/lowest
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv/lowest --resolution lowest-direct \
		--only-binary :all: --no-binary pitasks --config-settings editable_mode=strict --editable '.[test]'
	.venv/lowest/bin/pytest -q -n auto $(QUICK_TESTS)

test-conda: $(INSTALLED)
	$(PYTEST) -m conda tests/test_conda.py

test-slow: $(INSTALLED)
	$(PYTEST) -m slow -n $(JOBS)

chaos: $(INSTALLED)
	$(BIN)/python -m tests.chaos --seed $(SEED) --tasks $(TASKS)

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ONLY)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd .venv && bin/mypy --config-file ../pyproject.toml -p pitasks
	$(BIN)/lint-imports

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/product: $(FOLDERS)
$(INSTALLED): .venv/pyvenv.cfg pyproject.toml
	$(BIN)/pip install --quiet --disable-pip-version-check --config-settings editable_mode=strict \
		--editable ".$(if $(EXTRAS),[$$(echo $(EXTRAS) | tr ' ' ,)])"
	touch $(INSTALLED)
