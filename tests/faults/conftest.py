import os

import pytest

from tests.faults.traffic import StandIn


@pytest.fixture(autouse=True)
def _root():
    assert os.geteuid() == 0, "The fault tests mount disks and make networks, so they need root."


@pytest.fixture
def api():
    with StandIn() as made:
        yield made
