PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-engines test-cluster lint format acceptance bench

demo: .venv/installed
	@set -e; out=runs/demo-$$(date +%Y%m%d-%H%M%S); \
	$(BIN)/seatrial demo --out $$out; \
	$(BIN)/seatrial verify $$out > /dev/null; \
	echo "Verified: seatrial verify $$out"

test: .venv/installed
	$(BIN)/pytest -q --numprocesses 3 --dist worksteal

test-cluster: .venv/installed
	$(BIN)/pytest -v tests/cluster

test-engines: .venv/installed $(if $(SEATRIAL_VLLM_PYTHON),,.venv/vllm/installed)
	SEATRIAL_VLLM_PYTHON=$(or $(SEATRIAL_VLLM_PYTHON),$(CURDIR)/.venv/vllm/bin/python) \
	$(BIN)/pytest -v -rs tests/engines

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/installed
	$(BIN)/ruff check --quiet --fix-only .
	$(BIN)/ruff format .

acceptance: .venv/installed
	$(BIN)/pytest -v -s tests/acceptance

bench: .venv/installed
	@set -e; for script in benchmarks/[a-z]*.py; do echo "== $$script"; $(BIN)/python $$script; done

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Seatrial needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable '.[torch,s3,dev]'
	touch $@

.venv/vllm/installed: tests/engines/install-vllm | .venv/installed
	tests/engines/install-vllm $(PYTHON) .venv/vllm
	touch $@
