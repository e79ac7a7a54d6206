# Every target sets up what it needs. `make help` lists them.
PYTHON ?= python3
BIN := .venv/bin
JAXSTACK := $(BIN)/jaxstack
INSTALLED := .venv/.installed
READY := .venv/.ready
DEV := .venv/.dev
# STACK reaches the shell as a variable, so it is never read as code; it may hold several names or globs.
override STACK := $(value STACK)
export STACK
WITH_STACKS := set -f; exec $(JAXSTACK)
NEEDS_STACK = $(if $(STACK),,$(error name a stack, as in `make $@ STACK=jax0.7.0-cpu`; `make list` shows them))

.DEFAULT_GOAL := help
.PHONY: help setup list image test-image push lock render test test-unit test-matrix lint bench conda-pins workflows room

help: ## show this list
	@awk -F':.*## ' '/^[a-z-]+:.*## / {printf "  make %-12s %s\n", $$1, $$2}' Makefile

setup: ## make .venv, and install the system tools that are missing
	@rm -f $(INSTALLED) $(READY) && $(MAKE) --no-print-directory $(READY)

list: $(READY) ## show the stacks and their state
	@$(WITH_STACKS) list $$STACK

image: $(READY) ## lock, render, build and check STACK=...
	@$(NEEDS_STACK)$(WITH_STACKS) build $$STACK $(ARGS)

test-image: $(READY) ## run the checks of STACK=... again
	@$(NEEDS_STACK)$(WITH_STACKS) test $$STACK $(ARGS)

push: $(READY) ## publish STACK=..., to REGISTRY=... or the matrix's registry
	@$(NEEDS_STACK)$(WITH_STACKS) push $$STACK $${REGISTRY:+--registry "$$REGISTRY"} $(ARGS)

lock: $(READY) ## write the locks that are missing or stale
	@$(WITH_STACKS) lock $$STACK $(ARGS)

render: $(READY) ## write the Dockerfiles
	@$(WITH_STACKS) render $$STACK $(ARGS)

test: lint ## lint, then run the tests
	@scripts/system-tools.sh test
	$(BIN)/pytest --numprocesses=2 --dist=loadfile $(ARGS)

test-unit: $(DEV) ## the quick tests, which need no root, network or daemon
	$(BIN)/pytest --numprocesses=2 -m 'not integration' $(ARGS)

test-matrix: $(READY) $(DEV) ## the slow tests: every shipped stack and example
	@scripts/system-tools.sh test
	$(BIN)/pytest -m matrix $(ARGS)

lint: $(READY) $(DEV) ## ruff, mypy, the order of imports, and whether images/ is current
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(JAXSTACK) lock --check > /dev/null || $(JAXSTACK) lock --check
	$(JAXSTACK) render --check > /dev/null || $(JAXSTACK) render --check

bench: $(READY) $(DEV) ## time jaxstack beside Docker and the fastest pipeline
	@scripts/system-tools.sh test
	PYTHONPATH=tests $(BIN)/python -m benchmarks $(ARGS)

conda-pins: $(READY) ## pin today's CPython and the host's tools from conda-forge
	$(BIN)/python -m jaxstack.conda

workflows: $(READY) ## write .github's jaxstack-* files from templates/ci
	$(BIN)/python -m jaxstack.api.ci

room: # for CI: empty the folders mounted under SPARE=..., a hosted runner's unused toolchains
	@test "$$GITHUB_ACTIONS" = true || { echo "this deletes files, and is only for GitHub's runners" >&2; exit 1; }
	@find "$${SPARE:?name the folder in SPARE}" -mindepth 2 -delete

$(READY): pyproject.toml
	@scripts/system-tools.sh build $(PYTHON)
	@$(MAKE) --silent --no-print-directory $(INSTALLED)
	@touch $@

# Only .venv, and no system package.
$(INSTALLED): pyproject.toml
	@echo "setting up .venv" >&2
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --disable-pip-version-check --editable . >&2
	@$(BIN)/python -m compileall -q --invalidation-mode timestamp src
	@touch $@

$(DEV): $(INSTALLED)
	@$(BIN)/pip install --quiet --disable-pip-version-check --group dev >&2
	@touch $@
