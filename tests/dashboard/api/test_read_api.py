import json

import pytest
from django.core.management import call_command
from prometheus_client.parser import text_string_to_metric_families

from collector.settings import hash_key
from dashboard.api import client_metrics, metrics
from dashboard.models import Account, Incident, Key
from dashboard.recording.retention import prune
from tests.support.alerts import DAY, HOUR, check, refuse, send
from tests.support.needs import ROOT
from tests.support.recording import T0, add_api, quota_headers

pytestmark = pytest.mark.django_db
LISTS = ("quotas", "status", "room", "usage", "refusals", "incidents", "alerts")
PATHS = ("/metrics", *(f"/api/v1/{name}" for name in LISTS))


def new_key(name, reads):
    Key.objects.create(name=name, hash=hash_key(f"qm_{name}"), reads=reads, created_at=T0)
    return {"Authorization": f"Bearer qm_{name}"}


@pytest.fixture
def get(client, monkeypatch):
    monkeypatch.setattr("time.time", lambda: T0 + 20)
    key = new_key("reader", True)
    return lambda path, **query: client.get(path, query, headers=key)


def samples(get, name):
    families = text_string_to_metric_families(get("/metrics").text)
    return [one for family in families for one in family.samples if one.name == f"quotamark_{name}"]


def test_only_a_read_key_reads_and_it_does_nothing_else(client):
    reader, sender = new_key("reader", True), new_key("sender", False)
    refuse(add_api(), 0)
    summary = f"/incidents/{Incident.objects.get().pk}.md"
    assert client.get(summary, headers=reader).text.startswith("# api: ")
    assert client.get(summary, headers=sender).status_code == 403
    assert client.get(summary).status_code == 302
    for path in PATHS:
        assert client.get(path, {"api": "api", "calls": 1}, headers=reader).status_code == 200
        assert client.get(path).status_code == 401
        assert client.get(path, headers=sender).status_code == 403
        assert client.post(path, headers=reader).status_code == 405
    assert client.get("/alerts", headers=reader).status_code == 302
    assert client.post("/alerts/silence", headers=reader).status_code == 302
    Key.objects.all().delete()
    assert {client.get(path, headers=reader).status_code for path in (*PATHS, summary)} == {401}


def test_the_description_and_the_manual_name_everything(client):
    description = client.get("/api/v1/openapi.json").json()
    manual = "".join((ROOT / "docs" / page).read_text() for page in ("scripts.md", "alerts.md"))
    page = client.get("/api/v1/").text
    assert page.count(", required") == 2  # room's `api` and `calls`
    assert "<code>items[].latest_cause</code>" in page
    assert set(description["paths"]) == set(PATHS[1:])
    for path, methods in description["paths"].items():
        assert list(methods) == ["get"]
        assert methods["get"]["security"] == [{"ReadKey": []}]
        for name in (path, *(parameter["name"] for parameter in methods["get"]["parameters"])):
            assert f"`{name}`" in manual
            assert f"{name}</" in page
    assert [name for name in metrics.METRICS if f"`quotamark_{name}`" not in manual] == []


def test_zero_is_a_value_and_unknown_is_none(get, monkeypatch):
    api = add_api()
    for second, left in ((0, 31000), (4, 0)):
        tokens = {"limit-tokens": 90000, "remaining-tokens": left, "reset-tokens": "50s"}
        send(api, second, headers=quota_headers(None, None, **tokens))
    (quota,) = get("/api/v1/quotas").json()
    assert (quota["remaining"], quota["state"]) == (0, "exhausted")
    assert quota["reset_at"].startswith("2027-03-01T10:00:54")
    assert [one.value for one in samples(get, "quota_remaining")] == [0]

    monkeypatch.setattr("time.time", lambda: T0 + HOUR)
    (quota,) = get("/api/v1/quotas").json()
    assert (quota["remaining"], quota["state"], quota["limit"]) == (None, "unknown", 90000)
    for name in metrics.METRICS:
        if name.startswith("quota_"):
            assert bool(samples(get, name)) == (name == "quota_limit")


def test_series_are_bounded_and_distinct(get, monkeypatch):
    monkeypatch.setattr(metrics, "MAX_QUOTAS", 3)
    api = add_api()
    for left in range(5):
        send(api, 0, headers=quota_headers(100, left, T0 + 60), token=str(left))
    Account.objects.update(label='one "name"\\\n')
    remaining = samples(get, "quota_remaining")
    assert [one.value for one in remaining] == [0, 1, 2]
    assert len({tuple(one.labels.values()) for one in remaining}) == 3
    assert remaining[0].labels["account"] == 'one "name"\\\n'
    assert [one.value for one in samples(get, "quotas_omitted")] == [2]


def test_a_clients_counters_outlast_the_cap_and_pruning(get, monkeypatch):
    def counts(outcome):
        found = samples(get, "client_calls_total")
        return {one.labels["client"]: one.value for one in found if outcome in one.labels.values()}

    monkeypatch.setattr(client_metrics, "MAX_CLIENTS", 2)
    api = add_api()
    send(api, -3 * HOUR, client="a", times=5)
    assert (counts("accepted"), counts("refused")) == ({"a": 5}, {"a": 0})
    send(api, -2 * HOUR, client="b")
    send(api, -HOUR, client="c")
    assert counts("accepted") == {"b": 1, "c": 1}
    assert [one.value for one in samples(get, "clients_omitted")] == [1]
    refuse(api, 0, client="a")
    prune(T0 + 1000 * DAY)
    assert (counts("accepted"), counts("refused")) == ({"a": 5, "c": 1}, {"a": 1, "c": 0})
    assert samples(get, "client_spend_usd_total") == []


def test_usage_is_the_report(get, capsys):
    api = add_api()
    for hours, client in ((-16, "a"), (-15.25, "a"), (0, "a"), (0, "b")):
        send(api, hours * HOUR, client=client, times=3)
    refuse(api, 1, client="a")
    query = {"from": "2027-02-28", "to": "2027-03-01", "tz": "Asia/Kolkata", "by": "day,client"}
    call_command("report", *(f"--{k}={v}" for k, v in query.items()), "--format=json")
    rows = get("/api/v1/usage", **query).json()
    assert rows == json.loads(capsys.readouterr().out)
    assert [row["calls"] for row in rows] == [3, 7, 3]
    assert [row["calls"] for row in get("/api/v1/usage", client="b").json()] == [3]
    totals = {one.labels["outcome"]: one.value for one in samples(get, "calls_total")}
    assert totals == {"accepted": 12, "refused": 1, "error": 0}


def test_pages_of_refusals_hold_each_once_while_more_come(get):
    api = add_api()
    for second in (0.1, 0.1, 0.1, 1 / 3, 2):
        refuse(api, second)
    send(api, 3, "/items", 500)
    page = get("/api/v1/refusals", limit=2).json()
    seen = page["items"]
    while page["next"]:
        refuse(api, 10)
        page = get("/api/v1/refusals", limit=2, cursor=page["next"]).json()
        seen += page["items"]
    assert len({one["id"] for one in seen}) == len(seen) == 5
    assert (seen[0]["wait_s"], seen[0]["headers"]) == (5, [["retry-after", "5"]])
    span = {"since": "2027-03-01T10:00:01Z", "until": "2027-03-01T11:00:05+01:00"}
    assert len(get("/api/v1/refusals", **span).json()["items"]) == 1


def test_incidents_and_alerts_point_at_each_other(get):
    api, other = add_api(), add_api(slug="other")
    refuse(other, -DAY, source="import")
    refuse(other, -1, source="import", token="B")
    refuse(api, 0)
    check(1)
    (incident,) = get("/api/v1/incidents", api="api").json()["items"]
    (alert,) = get("/api/v1/alerts", state="firing").json()["items"]
    assert (alert["incident"], alert["url"]) == (incident["id"], incident["url"])
    assert [one["imported"] for one in get("/api/v1/incidents", open=0).json()["items"]] == [True]
    assert [one.labels["api"] for one in samples(get, "incidents_open")] == ["api"]
    assert [one.labels["severity"] for one in samples(get, "alerts_firing")] == ["warning"]


@pytest.mark.parametrize(
    ("path", "name", "value"),
    [
        ("quotas", "api", "nope"),
        ("usage", "by", "colour"),
        ("usage", "tz", "Mars/Olympus"),
        ("usage", "from", "2030-01-01"),
        ("usage", "to", "0001-01-01"),
        ("refusals", "since", "2027-03-01T10:00"),
        ("refusals", "limit", "100000"),
        ("incidents", "client", "nobody"),
        ("room", "calls", "0"),
        ("room", "before", "2027-03-01T09:00Z"),
        ("room", "before", "2027-03-02T09:00"),
        ("room", "before", "400 days"),
        ("incidents", "cursor", "x"),
        ("alerts", "state", "loud"),
    ],
)
def test_a_bad_query_is_named(get, path, name, value):
    needed = {"api": add_api().slug, "calls": 1}
    response = get(f"/api/v1/{path}", **needed | {name: value})
    assert response.status_code == 422
    assert response.json()["detail"].startswith(name)
