import os
from contextlib import ExitStack

import pytest
from hypothesis import settings

from tests.support.browser import Visitor, chromium
from tests.support.installation import Installation
from tests.support.postgres import new_database

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"No test may skip in CI. {report.longrepr[-1]}"
    return report


@pytest.fixture
def installation(tmp_path):
    """The real commands and processes, on SQLite."""
    with Installation(tmp_path) as made:
        yield made


@pytest.fixture(params=["sqlite", "postgresql"])
def installation_on_each_database(request, tmp_path):
    with ExitStack() as stack:
        url = stack.enter_context(new_database()) if request.param == "postgresql" else ""
        yield stack.enter_context(Installation(tmp_path, database_url=url))


@pytest.fixture
def visitor():
    """A real browser. The test fails on a console error, or a request that leaves the machine."""
    with chromium() as browser:
        made = Visitor(browser)
        yield made
        assert made.faults == []
