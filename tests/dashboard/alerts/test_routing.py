import pytest

from dashboard.catalog.teams import NO_TEAM
from dashboard.models import Channel, Client, Team
from tests.support.alerts import HOUR, add_channel, check, queued, refuse, send, told
from tests.support.recording import T0, add_api, quota_headers

pytestmark = pytest.mark.django_db


@pytest.fixture
def api():
    for team in ("payments", "data", "search"):
        Team.objects.create(name=team, clients=[f"{team}-*"])
        add_channel(team, team=team)
    add_channel("general")
    add_channel("rest", team=NO_TEAM)
    return add_api()


def reached():
    return {channel.name for channel in Channel.objects.all() if told(channel.name)}


def spend(api, second, client, remaining, status=200, **more):
    headers = quota_headers(100, remaining, T0 + HOUR)
    send(api, second, "/items", status, headers, client=client, **more)


def test_the_team_that_spends_and_the_team_that_is_refused_are_told_and_no_other(api):
    spend(api, 0, "search-ui", 99, token="another")
    spend(api, 1, "data-sync", 1)
    spend(api, 2, "data-sync", 0)
    spend(api, 3, "payments-web", 0, 429)
    check(4, 15)
    assert reached() == {"data", "payments", "general"}


def test_a_team_is_told_of_a_warning_once_it_spends_and_hears_of_its_end(api):
    spend(api, 0, "data-sync", 10)
    check(1, 125, 140)
    assert reached() == {"data", "general"}
    spend(api, 150, "search-ui", 9)
    check(171)
    send(api, HOUR + 1, headers=quota_headers(100, 99, T0 + 2 * HOUR), client="payments-web")
    check(HOUR + 2)
    assert reached() == {"data", "search", "general"}
    assert told("data") == told("search") == told("general") == ["warning", "resolved"]


@pytest.mark.parametrize(
    ("client", "channel"),
    [
        pytest.param("stray", {}, id="a client with no team"),
        pytest.param("data-sync", {"critical_only": True}, id="too mild for its team"),
        pytest.param("data-sync", {"apis": ["other"]}, id="not an API of its team"),
        pytest.param("data-sync", {"team": "search"}, id="a team with no channel"),
    ],
)
def test_an_alert_that_no_team_takes_goes_to_the_general_channels(api, client, channel):
    Channel.objects.filter(name="data").update(**channel)
    refuse(api, 0, client=client)
    check(1, 12)
    assert reached() == {"general", "rest"}


def test_an_alert_about_no_quota_goes_to_the_general_channels(api):
    send(api, 0, "/items", 500, times=20, client="data-sync")
    check(1, 125, 140)
    assert reached() == {"general", "rest"}


@pytest.mark.parametrize("earlier_token", ["A", "B"], ids=["its own alert", "another alert"])
def test_a_critical_clients_first_refusal_pages_at_once(api, admin_client, earlier_token):
    add_channel("pager", team="payments", critical_only=True)
    send(api, -60, client="payments-web")
    admin_client.post(f"/settings/clients/{Client.objects.get().pk}", {"critical": "on"})
    refuse(api, 0, client="data-sync", token="C")
    check(1, 12)
    refuse(api, 13, client="data-sync", token=earlier_token)  # which waits for a minute
    check(14)
    assert told("pager") == []
    api.thresholds.create(refusals=50)
    refuse(api, 15, client="payments-web")
    check(16, 26)
    assert told("pager") == ["critical"]
    assert "api is refusing calls from payments-web" in queued("pager")[0]["title"]
