import pytest

from tests.support.hooks import Receiver


@pytest.fixture
def receiver():
    with Receiver() as made:
        yield made
