PYTHON ?= python3

.PHONY: run demo test bench

run: .venv/ready
	.venv/bin/quotamark serve $(ARGS)

demo: .venv/ready
	.venv/bin/quotamark demo $(ARGS)

test: .venv-test/ready
	.venv-test/bin/ruff check
	.venv-test/bin/ruff format --check
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports
	.venv-test/bin/pytest --numprocesses auto --dist worksteal $(ARGS)

bench: .venv-test/ready .venv-mitmproxy/ready
	MITMDUMP=.venv-mitmproxy/bin/mitmdump .venv-test/bin/python -m tests.bench $(ARGS)

# mitmproxy pins its dependencies to versions that clash with ours.
.venv-mitmproxy/ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet mitmproxy
	@touch $@

.venv/ready: EXTRAS =
.venv-test/ready: EXTRAS = [test]
.venv/ready .venv-test/ready: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit("quotamark needs Python 3.11 or later: make PYTHON=python3.12" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile --constraint constraints.txt --editable '.$(EXTRAS)'
	@touch $@
