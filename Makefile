# Needs only Python 3.11+ and make: each target sets up .venv as far as it needs to.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check --quiet
DEV := .[dev,redis]

# The frameworks get an environment of their own: it shows that the core needs none of them,
# and ADK holds websockets at 15.0.1, so the SDK is tested on that and on the latest.
FRAMEWORKS := $(VENV)/frameworks
WITH_FRAMEWORKS := .[dev,redis,frameworks-test]
NODE_MODULES := tests/clients/node_modules

.PHONY: help demo test test-frameworks test-clients lint format constraints clean

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1:/p' Makefile | awk -F: '{ printf "make %-16s %s\n", $$1, $$2 }'

demo: $(VENV)/.runtime ## Stream between two agents, with a key redacted on the way
	@$(BIN)/handoff-gateway demo

test: $(VENV)/.dev ## Run the tests on all cores; ARGS go to pytest
	$(BIN)/pytest -m "not frameworks and not clients" --numprocesses auto $(ARGS)

test-frameworks: $(FRAMEWORKS)/.installed ## Test with the agent frameworks and model clients
	$(FRAMEWORKS)/bin/pytest -m frameworks --numprocesses auto $(ARGS)
	$(FRAMEWORKS)/bin/pytest tests/client --ignore tests/client/scenarios --numprocesses auto $(ARGS)

test-clients: $(FRAMEWORKS)/.installed $(NODE_MODULES)/.installed ## Test with third-party programs; needs Node 20
	$(FRAMEWORKS)/bin/pytest -m clients tests/clients --numprocesses auto $(ARGS)

lint: $(VENV)/.dev $(FRAMEWORKS)/.installed ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(FRAMEWORKS)/bin/mypy
	$(BIN)/lint-imports

format: $(VENV)/.dev ## Fix what the style checks can
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

constraints: $(VENV)/.created ## Pin the newest versions
	$(call pin,$(DEV),constraints.txt)
	$(call pin,$(WITH_FRAMEWORKS),.ci/constraints-frameworks.txt)

# There, pyproject.toml holds cryptography at the last release that has a wheel.
NOT_INTEL_MAC := sys_platform != 'darwin' or platform_machine != 'x86_64'

define pin
$(BIN)/python -m venv --clear $(VENV)/resolve
$(VENV)/resolve/bin/pip --disable-pip-version-check --quiet install '$(1)'
{ echo '# The versions that are tested. Written by `make constraints`.'; \
  $(VENV)/resolve/bin/pip freeze --exclude handoff-gateway; } \
  | sed "s/^cryptography==.*/&; $(NOT_INTEL_MAC)/" > $(2)
rm -rf $(VENV)/resolve
endef

clean: ## Remove the environment and the tools' caches
	rm -rf $(VENV) $(NODE_MODULES) dist .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

$(VENV)/.created:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: name one, as in make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	@touch $@

$(VENV)/.runtime: $(VENV)/.created pyproject.toml constraints.txt
	$(PIP) install --constraint constraints.txt --editable .
	@touch $@

$(VENV)/.dev: $(VENV)/.created pyproject.toml constraints.txt
	$(PIP) install --constraint constraints.txt --editable '$(DEV)'
	@touch $@ $(VENV)/.runtime

$(FRAMEWORKS)/.installed: $(VENV)/.created pyproject.toml .ci/constraints-frameworks.txt
	$(BIN)/python -m venv $(FRAMEWORKS)
	$(FRAMEWORKS)/bin/pip --disable-pip-version-check --quiet install \
	  --constraint .ci/constraints-frameworks.txt --editable '$(WITH_FRAMEWORKS)'
	@touch $@

$(NODE_MODULES)/.installed: tests/clients/package.json
	cd tests/clients && npm install --no-package-lock --no-audit --no-fund --loglevel error
	@touch $@
