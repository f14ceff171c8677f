PYTHON ?= python3
BIN := .venv/bin
FILES = $(shell find analyze benchmarks bpf cli core flamegraphs jit-dump kernels profile -name '$(1)')
# The reference chain stays as it was recorded.
C_FILES = $(filter-out %/chain.bpf.c,$(call FILES,*.[ch]))

.PHONY: run quick test lint packages bpftool libbpf benchmarks golden
.NOTPARALLEL:

run: .venv/installed
	@$(BIN)/tcprof diff-jit v5.9 v5.10

# The tests that need no guest, root or system package. conftest.py chooses them.
quick: .venv/installed-dev
	$(BIN)/python -m compileall -q $(wildcard */tcprof*/)
	$(BIN)/pytest --quick --numprocesses 2 -rfE $(PYTEST_FLAGS)

# Tests start tcprof hundreds of times, which is slow without bytecode, as under PYTHONDONTWRITEBYTECODE.
test: packages lint bpftool
	$(BIN)/python -m compileall -q $(wildcard */tcprof*/)
	$(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder $(PYTEST_FLAGS)

# tcprof compiles all its C with -Wall -Wextra -Werror, so the tests check that.
lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	shellcheck -x -P SCRIPTDIR .ci/run .ci/install-packages $(call FILES,*.sh)

packages:
	@.ci/install-packages $$(sed 's/#.*//' .ci/packages.txt)

bpftool:
	sh profile/build-bpftool.sh

libbpf:
	sh profile/build-libbpf.sh

benchmarks: .venv/installed
	for script in $(filter-out %/harness.py,$(wildcard benchmarks/*.py)); do $(BIN)/python $$script || exit; done

# Rewrites the expected screens. Read the diff before you commit it.
golden: .venv/installed-dev
	$(BIN)/pytest cli/tests/screens --update-golden

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "tcprof needs Python 3.11: make PYTHON=python3.11")'
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || .ci/install-packages $(notdir $(PYTHON))-venv
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@ .venv/installed
