import os
import subprocess
import sys

import pytest

from tests.support.needs import ROOT
from tests.support.postgres import new_database


@pytest.mark.parametrize(
    "chosen",
    [
        pytest.param(["-m", "django_db and not own_database", "tests/dashboard"], id="database"),
        pytest.param(["-m", "own_database", "tests/browser"], id="browser"),
    ],
)
def test_the_tests_pass_on_postgresql(chosen):
    """Django has one default database a process, so they run again in another."""
    with new_database() as url:
        done = subprocess.run(
            [
                sys.executable,
                "-m",
                "pytest",
                "-q",
                "--numprocesses=auto",
                "-p",
                "no:cacheprovider",
                *chosen,
            ],
            cwd=ROOT,
            env=os.environ | {"_QUOTAMARK_TEST_DATABASE_URL": url},
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stdout[-8000:]
