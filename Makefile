# Every target installs what it needs; docs/develop/development.md describes them.

PYTHON ?= $(shell for p in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$p && break; done)
WORKERS ?= 4
FABRIC ?= sample
# Tests start many processes, and each would otherwise compile every library again.
unexport PYTHONDONTWRITEBYTECODE

BIN := .venv/bin
NEED = $(or $(PYTHON),$(error Python 3.11 or later is not on PATH; name it with PYTHON=/path/to/python)) scripts/bootstrap.py
PIN := $(BIN)/uv pip compile --quiet --universal --generate-hashes --python-version 3.11 --custom-compile-command 'make pins'

.PHONY: help demo demo-fabric test test-slow test-browser test-fabric test-consumers test-terraform test-wheel lint format chaos bench soak screenshots schema pins

help:
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-15s %s\n", $$1, $$2 }' Makefile

demo: ## Play the tour on simulated racks and stay up; ARGS=--once exits after it
	@$(NEED) runtime postgres
	@$(BIN)/fabricmgr demo $(ARGS)

demo-fabric: ## Play the tour on real OpenSM; FABRIC names an ibnetdiscover capture
	@$(NEED) runtime postgres infiniband
	@$(BIN)/fabricmgr demo --fabric="$(FABRIC)" $(ARGS)

test: ## Run the tests; ARGS goes to pytest
	@$(NEED) dev postgres
	$(BIN)/pytest -n $(WORKERS) --dist worksteal $(ARGS)

test-slow: ## Run the tests that take too long for every edit
	@$(NEED) dev postgres
	$(BIN)/pytest -m slow -n 2 --dist worksteal $(ARGS)

test-browser: ## Test the web UI in Chromium
	@$(NEED) dev postgres chromium
	$(BIN)/pytest -m browser $(ARGS)

test-fabric: ## Test against real OpenSM on ibsim
	@$(NEED) dev postgres infiniband
	$(BIN)/pytest -m fabric $(ARGS)

test-consumers: ## Test against the real schedulers and deployment tools
	@$(NEED) dev postgres pgbouncer infiniband
	scripts/install-consumers
	scripts/install-deploy-tools
	scripts/install-oidc-provider
	scripts/install-client-generator
	$(BIN)/pytest -m consumers $(ARGS)

test-terraform: export PATH := $(CURDIR)/.tools/terraform/bin:$(PATH)
test-terraform: ## Check the Terraform provider's Go, and run real OpenTofu with it
	@$(NEED) dev postgres
	scripts/install-terraform-tools
	scripts/check-provider
	scripts/build-provider
	$(BIN)/pytest -m terraform $(ARGS)

test-wheel: ## Build the wheel, install it elsewhere and play the tour from it
	@$(NEED) dev postgres
	scripts/check-wheel

lint: ## Check style, types and the direction of imports
	@$(NEED) dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

format: ## Format the code and apply the linter's safe fixes
	@$(NEED) dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

chaos: ## Inject faults while checking isolation
	@$(NEED) dev postgres
	$(BIN)/python -m tests.chaos $(ARGS)

bench: ## Run the benchmarks
	@$(NEED) dev postgres
	$(BIN)/python -m benchmarks $(ARGS)

soak: ## Run under load for a long time
	@$(NEED) dev postgres
	$(BIN)/python -m benchmarks.soak $(ARGS)

screenshots: ## Retake the pictures in the docs
	@$(NEED) dev postgres chromium
	$(BIN)/python -m tests.browser.screenshots

schema: ## Regenerate the protobuf modules
	@$(NEED) dev
	$(BIN)/python -m grpc_tools.protoc -Iadapters --python_out=adapters --pyi_out=adapters \
		adapters/fabricmgr_adapters/schema/nmx_c.proto

pins: ## Bring requirements/ in line with pyproject.toml; ARGS=--upgrade takes newer releases
	@test -x $(BIN)/uv || $(NEED) dev
	$(PIN) $(ARGS) pyproject.toml -o requirements/runtime.txt
	$(PIN) $(ARGS) --group build -c requirements/runtime.txt -o requirements/build.txt
	$(PIN) $(ARGS) --group dev -c requirements/runtime.txt -c requirements/build.txt -o requirements/dev.txt
	$(PIN) $(ARGS) --group generator -o requirements/generator.txt
