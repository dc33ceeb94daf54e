PYTHON ?= python3
# Tests spend most of their time waiting for instances and timeouts, so it takes six labs to fill two cores.
PARALLEL ?= -n 6 --dist worksteal
UV_VERSION := 0.14.1
UV := .cache/uv/bin/uv
BIN := $(CURDIR)/.venv/bin
COLLECTION := .cache/collections/ansible_collections/nodeops/aws
COMPILE := $(UV) --directory tests/requirements pip compile --quiet --universal --no-header --no-annotate --upgrade

export PATH := $(BIN):$(PATH)
export ANSIBLE_COLLECTIONS_PATH := $(CURDIR)/.cache/collections
export UV_SYSTEM_CERTS := 1
# ansible-core imports DSA, which cryptography deprecates.
export PYTHONWARNINGS := ignore:DSA is deprecated
# The tests start thousands of interpreters, and each would compile the collection again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo lab test run-pytest test-unit test-extended test-exhaustive lint simulate bench docs lock

demo: .venv/lab.installed $(COLLECTION)
	python -m tests.lab.demo

lab: .venv/lab.installed $(COLLECTION)
	python -m tests.lab $(ARGS)

test: .venv/test.installed $(COLLECTION)
	$(MAKE) --no-print-directory --jobs=2 --keep-going lint run-pytest

run-pytest: .venv/test.compiled
	pytest $(PARALLEL) $(ARGS)

test-unit: .venv/test.installed $(COLLECTION)
	pytest tests/unit -n 2 --dist worksteal $(ARGS)

test-extended: .venv/test.installed $(COLLECTION)
	pytest -m 'extended and not exhaustive' $(PARALLEL) $(ARGS)

test-exhaustive: .venv/test.installed $(COLLECTION) .cache/environments/importer/installed
	pytest -m exhaustive $(PARALLEL) $(ARGS)

lint: .venv/test.installed $(COLLECTION)
	ruff check .
	ruff format --check .
	nice mypy & nice python -m tests.lint; status=$$?; wait $$! && exit $$status

simulate: .venv/test.installed $(COLLECTION)
	PYTHONHASHSEED=0 PYTHONPATH="$(ANSIBLE_COLLECTIONS_PATH)" python -m tests.simulation $(ARGS)

bench: .venv/test.installed $(COLLECTION) $(if $(filter --peer,$(ARGS)),.cache/environments/peer/installed)
	PYTHONPATH="$(ANSIBLE_COLLECTIONS_PATH)" python -m tests.benchmarks $(ARGS)

docs: .venv/test.installed $(COLLECTION)
	PYTHONPATH="$(ANSIBLE_COLLECTIONS_PATH)" python -m tests.reference

lock: $(UV)
	for name in lab test importer peer; do $(COMPILE) --python-version 3.15 $$name.in -o $$name.txt || exit; done

$(UV):
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "This needs Python 3.15 or later. Name one with PYTHON=." or 0)'
	$(PYTHON) -m venv .cache/uv
	.cache/uv/bin/pip install --quiet uv==$(UV_VERSION)

.venv/pyvenv.cfg: | $(UV)
	$(UV) venv --quiet --python .cache/uv/bin/python .venv

.venv/%.installed: tests/requirements/%.txt .venv/pyvenv.cfg
	$(UV) pip install --quiet --python .venv -r $<
	touch $@

# Collection compiles the libraries that the tests import, which every worker would otherwise do at the same time.
.venv/test.compiled: .venv/test.installed | $(COLLECTION)
	-pytest --collect-only >/dev/null
	touch $@

# galaxy-importer and the benchmarks' peer have dependencies that the tests must not see.
.cache/environments/%/installed: tests/requirements/%.txt | $(UV)
	$(UV) venv --quiet --clear --python .cache/uv/bin/python $(@D)
	$(UV) pip install --quiet --compile-bytecode --python $(@D) -r $<
	touch $@

$(COLLECTION):
	mkdir -p $(@D)
	ln -sfn ../../../.. $@
