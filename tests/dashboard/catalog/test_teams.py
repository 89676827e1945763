import pytest

from dashboard.catalog.dimensions import Dimensions
from dashboard.catalog.teams import NO_TEAM, Teams
from dashboard.models import OTHER, Client, Team
from tests.support.recording import add_api, call, record

pytestmark = pytest.mark.django_db


@pytest.mark.parametrize(
    ("entries", "client", "team"),
    [
        pytest.param({"a": ["pay*"], "b": ["pay"]}, {}, "b", id="a name beats a pattern"),
        pytest.param({"a": ["p*"], "b": ["*ay"]}, {}, "b", id="the longer pattern wins"),
        pytest.param({"b": ["p*"], "a": ["*y"]}, {}, "a", id="then the first team by name"),
        pytest.param({"a": ["PAY"]}, {}, "a", id="case is ignored"),
        pytest.param({"a": ["pa", "pa?", "[p]ay"]}, {}, NO_TEAM, id="only a star is special"),
        pytest.param({"a": ["Checkout"]}, {"label": "Checkout"}, "a", id="a label matches"),
        pytest.param({"a": ["x"]}, {"default_team": "b"}, "b", id="a span gives the default"),
        pytest.param({"a": ["p*"]}, {"default_team": "b"}, "a", id="a setting beats a span"),
        pytest.param({"a": ["*"]}, {"name": OTHER}, NO_TEAM, id="clients past the cap"),
    ],
)
def test_a_client_belongs_to_one_team(entries, client, team):
    for name, clients in entries.items():
        Team.objects.create(name=name, clients=clients)
    assert Teams().of(Client(**{"name": "pay", **client})) == team


def test_a_merged_client_goes_with_the_one_that_it_was_merged_into():
    api = add_api()
    record(api, *(call(api, client=name) for name in ("pay", "curl", "sync")))
    ids = dict(Client.objects.values_list("name", "pk"))
    Client.objects.filter(name="curl").update(merged_into=ids["pay"])
    Team.objects.create(name="payments", clients=["pay"])
    assert set(Teams().client_ids(Dimensions(api), "payments")) == {ids["pay"], ids["curl"]}
