# Each target sets up what it needs, so any of them works on a fresh clone.

PYTHON ?= python3
CORPUS ?= ../shared/corpus
JUDGE ?= ../shared/judge/judge.py
JOBS ?= 2
ARGS ?=

BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: setup demo test test-gpu test-install lint extension judge bench mutants break-proof

setup: .venv/.development

# torch goes in before the rest, so that no other package's range picks a different build.
.venv/.runtime: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) pip
	$(INSTALL) torch==2.13.0
	$(INSTALL) numpy hatchling editables
	$(INSTALL) --no-build-isolation --editable .
	touch $@

.venv/.development: .venv/.runtime
	$(INSTALL) --no-build-isolation --editable '.[dev]'
	touch $@

demo: .venv/.runtime
	@PATH="$$PWD/$(BIN):$$PATH" sh examples/demo.sh

test: setup
	$(BIN)/python -m pytest -n $(JOBS) --dist worksteal --ignore tests/install $(ARGS)

test-gpu: setup
	$(BIN)/python -m pytest -m gpu --device=cuda --ignore tests/install $(ARGS)

test-install: setup
	$(BIN)/python -m pytest tests/install $(ARGS)

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict
	$(BIN)/lint-imports --no-cache

extension:
	cd editors/vscode && npm ci --no-audit --no-fund && npm run package

# One job: the judge's threads race to read a child's exit status, and the loser takes a clean run for a failure.
judge: setup
	$(BIN)/python $(JUDGE) score $(CORPUS) --jobs 1 $(ARGS)

bench: setup
	$(BIN)/python benchmarks/speed.py --corpus $(CORPUS) $(ARGS)

mutants: setup
	$(BIN)/python -m benchmarks.mutants $(ARGS)

break-proof: setup
	$(BIN)/python tools/break_the_proof.py $(ARGS)
