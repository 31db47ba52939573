PYTHON ?= python3
VENV ?= .venv
HELM ?= helm
UV ?= uv
BIN := $(VENV)/bin
LOCK = $(UV) pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header --no-annotate $(LOCK_FLAGS)
NATIVE := $(wildcard native/*.c native/*.h native/*.py)

.PHONY: help demo test test-cluster test-matrix test-outside test-full lint bench manifest lock release

help:
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/\1|\2/p' Makefile | awk -F'|' '{printf "make %-14s %s\n", $$1, $$2}'

demo: $(VENV)/.installed ## show the main job, with no cluster
	$(BIN)/cgwatch demo

JOBS ?= 6 # more than the CPUs, since the tests on cgroups mostly wait
test: $(VENV)/.installed-dev ## unit tests, and as root those on this machine's cgroups
	$(BIN)/pytest tests/kernel tests/unit -m 'not slow' --numprocesses $(JOBS) --dist loadgroup $(PYTEST_FLAGS)

test-cluster: $(VENV)/.installed-dev ## tests on real Kubernetes; see docs/testing.md
	$(BIN)/pytest tests/cluster -m 'not slow' $(PYTEST_FLAGS)

BY_NODE := $(addprefix tests/cluster/,test_matrix.py test_many_cpus.py test_resize_faults.py)
NODES ?= $(shell $(BIN)/python -m tools.lab nodes) arm64
test-matrix: $(VENV)/.installed-dev ## the checks that differ by node, on each node of the lab; NODES=name picks one
	status=0; for node in $(NODES); do \
		if [ $$node = arm64 ]; then $(BIN)/pytest tests/cluster/test_arm64.py $(PYTEST_FLAGS); \
		else LAB_NODE=$$node $(BIN)/pytest $(BY_NODE) $(PYTEST_FLAGS); \
		fi || status=1; \
	done; exit $$status

test-outside: $(VENV)/.installed-dev ## the installed package, and the report in a browser
	$(BIN)/pytest tests/install tests/browser -m 'not slow' $(PYTEST_FLAGS)

test-full: $(VENV)/.installed-dev ## every test, the long ones too
	$(BIN)/pytest tests $(PYTEST_FLAGS)

lint: $(VENV)/.installed-dev ## style, types, layers and C warnings
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	for source in native/*.c; do $(CC) -O2 -Wall -Wextra -Werror -c $$source -o /dev/null || exit; done

BENCH ?= $(basename $(notdir $(shell grep -l __main__ tools/bench/*.py))) zoo
bench: $(VENV)/.installed-dev ## the benchmarks, as root; BENCH=name picks one
	for name in $(BENCH); do echo "== $$name"; $(BIN)/python -m tools.bench.$$name || failed="$$failed $$name"; done; \
		[ -z "$$failed" ] || { echo "failed:$$failed"; exit 1; }

manifest: ## render daemonset/cgwatch.yaml from the chart
	$(HELM) template cgwatch daemonset/chart --namespace cgwatch >daemonset/cgwatch.yaml

lock: ## pin the dependencies in requirements/, with uv; LOCK_FLAGS=--upgrade moves the pins
	$(LOCK) pyproject.toml --output-file requirements/runtime.txt
	$(LOCK) --group build --constraint requirements/runtime.txt --output-file requirements/build.txt
	$(LOCK) --group release --constraint requirements/build.txt --output-file requirements/release.txt

release: ## build the last commit's wheels, image, chart, krew plugin and SBOM in dist/; PARTS= picks some
	PYTHON='$(PYTHON)' HELM='$(HELM)' release/build $(PARTS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml setup.py $(NATIVE) | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml setup.py $(NATIVE) | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $(VENV)/.installed $@
