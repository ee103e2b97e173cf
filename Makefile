PYTHON ?= python3
VENV := .venv
READY := $(VENV)/.ready
BENCHMARKS := $(filter-out soak_% %_worker,$(basename $(notdir \
	$(shell grep -l '^if __name__ == "__main__"' benchmarks/*.py))))

# Many tests start Python anew, and would compile every import each time.
unexport PYTHONDONTWRITEBYTECODE
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH):$(CURDIR)/.tools/mailpit/bin
ifneq ($(wildcard .tools/postgres/bin/postgres),)
export PUBLISHRACE_BINDIR ?= $(CURDIR)/.tools/postgres/bin
endif

.PHONY: demo test test-all services bench lint venv postgres

# Each goal runs in a second make, which sees a Postgres that the first one installed.
demo test test-all services bench: postgres
	@$(MAKE) --no-print-directory run-$@

run-demo:
	$(VENV)/bin/publishrace demo

run-test:
	$(VENV)/bin/pytest -n 2 -m "not slow" $(ARGS)

run-test-all:
	$(VENV)/bin/pytest -n 2 --timeout=900 $(ARGS)

run-services:
	cd fixtures/services/drizzle && npm install --no-audit --no-fund && npm run --silent build
	@status=0; for table in fixtures/services/*/publishrace.toml; do \
		$(VENV)/bin/pytest -n 2 --timeout=0 --publishrace-target=$$table publishrace-contract || status=1; \
	done; exit $$status

run-bench:
	@status=0; for name in $(BENCHMARKS); do \
		printf '\n== %s\n' $$name; $(VENV)/bin/python -m benchmarks.$$name || status=1; \
	done; exit $$status

lint: venv
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

postgres: venv
	@.ci/get-postgres

venv: $(READY)

$(READY): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Needs Python 3.11 or newer: make PYTHON=python3.11")'
	test -x $(VENV)/bin/pip || $(PYTHON) -m venv $(VENV)
	test -x $(VENV)/bin/uv || $(VENV)/bin/pip install --quiet uv
	$(VENV)/bin/uv pip install --quiet --compile-bytecode --python $(VENV) --editable '.[dev]'
	touch $@
