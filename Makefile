# Each target builds its own environment under .venv*/, so Python and make are all that is needed.
PYTHON ?= python3
OLDEST_PYTHON ?= 3.10
UV := .venv-uv/bin/uv

.PHONY: demo test lint test-oldest test-newest test-emitters test-stacks test-hosts bench soak

demo: .venv-demo/ready
	.venv-demo/bin/python examples/demo.py

test: lint
	.venv/bin/pytest -n 2

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# The core on Python 3.10 with the lowest dependency versions, and the oldest supported clients.
test-oldest: $(UV)
	$(UV) venv -q --clear --python $(OLDEST_PYTHON) .venv-oldest
	$(UV) pip install -q --python .venv-oldest --resolution lowest-direct -e . --group core-tests
	.venv-oldest/bin/pytest tests/core
	$(UV) pip install -q --python .venv-oldest --group oldest-clients
	.venv-oldest/bin/pytest tests/clients

# Frameworks in the main environment hold OpenTelemetry and the clients back; this one has none of them.
test-newest: $(UV)
	$(UV) venv -q --clear --python $(PYTHON) .venv-newest
	$(UV) pip install -q --python .venv-newest --upgrade -e . --group core-tests --group clients
	.venv-newest/bin/pytest tests/core tests/clients

# Beside other people's instrumentors, live.
test-emitters: .venv-emitters/ready
	.venv-emitters/bin/pytest -n 2 tests/dialects/test_live.py

# Under LiteLLM, Strands, DSPy and the other clients, and beside OpenTelemetry's HTTP instrumentors.
test-stacks: .venv-stacks/ready
	.venv-stacks/bin/pytest -n 2 tests/stacks

# Under gunicorn, gevent, uvicorn, Celery and joblib.
test-hosts: .venv-hosts/ready
	.venv-hosts/bin/pytest -n 2 --dist loadgroup tests/hosts

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks

soak: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks.soak

$(UV):
	$(PYTHON) -m venv .venv-uv
	.venv-uv/bin/pip install -q uv

.venv/ready: INSTALL = -e '.[cli,s3,gcs,azure,langchain]' --group dev
.venv-emitters/ready: INSTALL = -e '.[cli]' --group dev --group emitters
.venv-stacks/ready: INSTALL = -e . --group stacks
.venv-hosts/ready: INSTALL = -e '.[s3]' --group hosts
.venv-demo/ready: INSTALL = -e '.[cli]' --group demo
.venv-bench/ready: INSTALL = -e '.[cli]' --group bench

%/ready: pyproject.toml | $(UV)
	$(UV) venv -q --allow-existing --python $(PYTHON) $*
	$(UV) pip install -q --compile-bytecode --python $* $(INSTALL)
	touch $@
