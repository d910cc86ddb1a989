PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)

# Most tests wait on a server, so four workers suit two cores.
PYTEST := pytest -n 4 --dist loadfile -q
# The tests that drive commands. They run a second time, through the broker.
COMMAND_TESTS := tests/actions tests/admin tests/agents tests/cli tests/db tests/deploy \
	tests/cluster/test_status.py tests/cluster/test_streams.py \
	tests/health tests/output tests/safety tests/services
# Which statements pass does not depend on the way in, and MariaDB stands for MySQL there.
ONLY_ONCE := --ignore tests/db/guard --ignore tests/db/hidden --ignore tests/db/preview \
	--ignore tests/db/test_guard_cases.py --ignore tests/db/test_lexer.py -k 'not mysql'
# Those of them that use the link in every way, which run a third time, through a team server.
TEAM_TESTS := tests/actions tests/admin tests/cli tests/output tests/safety tests/db/test_query.py \
	tests/db/test_export.py tests/db/test_write.py tests/deploy/test_planning.py \
	tests/services/test_logs.py
NEWEST_PYTHON := /var/tmp/opscli-tests/python-3.14/bin/python
SMOKE_TESTS := tests/cli tests/db/test_query.py tests/agents/test_mcp.py tests/test_readme.py

.PHONY: demo test test-versions test-systemd test-containers test-soak lint format docs bench constraints

demo: .venv/installed
	@sh docs/demo.sh

test: .venv/installed
	sh tests/install-servers.sh
	$(PYTEST)
	OPSCLI_TEST_BROKER=auto $(PYTEST) $(COMMAND_TESTS) $(ONLY_ONCE)
	OPSCLI_TEST_BROKER=server $(PYTEST) $(TEAM_TESTS) -k 'not mysql and not mariadb'

test-versions: .venv/installed
	sh tests/install-servers.sh
	OPSCLI_TEST_SERVERS=oldest $(PYTEST) tests/db -k '(mysql or postgresql) and not mariadb and not sqlite'
	OPSCLI_TEST_SERVERS=newest $(PYTEST) tests/db -k 'postgresql and not mysql and not mariadb and not sqlite'
	$(NEWEST_PYTHON) -m venv .venv-newest
	.venv-newest/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	.venv-newest/bin/$(PYTEST) tests/broker/test_calls.py tests/broker/test_helper.py
	OPSCLI_TEST_BROKER=auto .venv-newest/bin/$(PYTEST) $(SMOKE_TESTS)

test-systemd: .venv/installed
	sh tests/install-servers.sh debootstrap e2fsprogs qemu-system-x86
	pytest -m vm

test-containers: .venv/installed
	WITH_COMPOSE=1 sh tests/install-servers.sh debootstrap e2fsprogs qemu-system-x86
	pytest -m containers

test-soak: .venv/installed
	sh tests/install-servers.sh
	pytest -m soak -s

bench: .venv/installed
	sh tests/install-servers.sh
	python -m benchmarks $(JOBS)

lint: .venv/installed
	ruff check .
	ruff format --check .
	mypy
	lint-imports
	python docs/generate.py --check

format: .venv/installed
	ruff check --fix .
	ruff format .

docs: .venv/installed
	python docs/generate.py

constraints: .venv/installed
	pip list --format freeze --exclude-editable --exclude pip --exclude setuptools >constraints.txt

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	@# An older pip writes a launcher that imports `re`, which takes as long as a warm call.
	$(BIN)/python -m pip install --quiet 'pip>=26'
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q opscli
	touch $@
