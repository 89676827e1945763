"""Polls and live traffic together."""

import json
from datetime import UTC, datetime

import pytest

from collector.sources.poller import PollRequest
from collector.sources.poller.results import CLIENT, read_result
from dashboard.alerts.jobs import check_alerts
from dashboard.catalog.dimensions import Dimensions
from dashboard.models import Alert, Poll
from dashboard.pages.warnings import warnings_of
from dashboard.quotas.ledger import spending
from tests.cases import KEY, exchange
from tests.support.recording import T0, add_api, call, gauges, levels, quota_headers, record

pytestmark = pytest.mark.django_db

RESET = T0 + 1800
HOUR = 3600


def poll(api, kind, body, at, path="/rate_limit", method="GET", **fields):
    made = exchange(
        api.base_url + path,
        body=json.dumps(body),
        method=method,
        request_headers={"authorization": "Bearer token-A"},
        at=at,
        source="poll",
        client=CLIENT,
    )
    return read_result(made, PollRequest(kind=kind, **fields), api.watched(), KEY).call


def github_poll(api, remaining, at, reset=RESET):
    core = {"limit": 5000, "remaining": remaining, "reset": reset}
    return poll(api, "github", {"resources": {"core": core}}, at)


def monday_poll(api, used, at, lag_s=0):
    updated = None if lag_s is None else datetime.fromtimestamp(at - lag_s, UTC).isoformat()
    analytics = {"last_updated": updated, "by_day": [{"day": "2027-03-01", "usage": used}]}
    platform = {"daily_limit": {"total": 1000}, "daily_analytics": analytics}
    return poll(api, "monday", {"data": {"platform_api": platform}}, at, "/v2", "POST")


def monday_call(api, at, body="{}", status=200):
    headers = {"ratelimit": '"minuteRate";r=900'}
    return call(api, "/v2", status, headers, body, at=at, method="POST")


def daily(api, now):
    [gauge] = [gauge for gauge in gauges(api, now) if gauge.quota == "daily calls"]
    return gauge.level.remaining, gauge.level.state, gauge.basis


def test_a_free_poll_shows_use_by_others_and_is_no_spender():
    api = add_api("github")
    ours = call(api, headers=quota_headers(5000, 4899, RESET), at=T0 + 10)
    record(api, github_poll(api, 4900, T0), ours, github_poll(api, 899, T0 + 30))
    [gauge] = gauges(api, T0 + 31)
    assert (gauge.level.remaining, gauge.level.state) == (899, "near")
    dimensions = Dimensions(api)
    shares = spending(dimensions, gauge, T0, RESET, T0 + 31).by(dimensions, "client")
    assert [(one.name and one.name.name, one.amount) for one in shares] == [
        (None, 4000),
        ("app", 1),
    ]


def test_a_custom_poll_feeds_the_gauge_of_traffic():
    api = add_api()
    fields = {"quota": "requests", "remaining_field": "left", "limit_field": "100"}
    record(api, call(api, headers=quota_headers(100, 60, RESET)))
    record(api, poll(api, "custom", {"left": 15}, T0 + 5, "/usage", **fields))
    assert levels(api, T0 + 6) == [("requests", 15, "near")]


@pytest.mark.parametrize("order", [1, -1])
def test_a_poll_that_reads_full_clears_no_refusal_but_an_accepted_call_does(order):
    api = add_api("github")
    refused = call(api, status=403, headers=quota_headers(5000, 0, RESET))
    for one in [refused, github_poll(api, 5000, T0 + 30, T0 + 30 + HOUR)][::order]:
        record(api, one)
    assert levels(api, T0 + 31) == [("core", 0, "exhausted")]
    assert gauges(api, T0 + 31)[0].level.reset_at == RESET
    record(api, call(api, headers=quota_headers(5000, 4999, T0 + 40 + HOUR), at=T0 + 40))
    assert levels(api, T0 + 41) == [("core", 4999, "ok")]


def test_a_secondary_limit_still_warns_when_a_poll_reads_nearly_full():
    api = add_api("github")
    body = json.dumps({"message": "You have exceeded a secondary rate limit."})
    refused = call(api, status=403, headers={"retry-after": "60"}, body=body)
    record(api, refused, github_poll(api, 4935, T0 + 10))
    found = warnings_of(gauges(api, T0 + 11))
    assert [(warning.tone, warning.gauge.kind) for warning in found] == [("exhausted", "secondary")]


def test_a_polled_daily_figure_replaces_the_count_and_hides_no_later_calls():
    api = add_api("monday", plan="standard")
    record(api, monday_call(api, T0))
    assert daily(api, T0 + 1) == (999, "ok", "counted")
    record(api, monday_poll(api, 100, T0 + 10))
    assert daily(api, T0 + 11) == (900, "ok", "reported")
    record(api, *(monday_call(api, T0 + 20 + n) for n in range(5)))
    assert daily(api, T0 + HOUR)[0] == 895


@pytest.mark.parametrize(("lag_s", "left"), [(540, 849), (None, 849), (11 * HOUR, 848)])
def test_a_daily_figure_that_lags_hides_none_of_our_calls(lag_s, left):
    api = add_api("monday", plan="standard")
    record(api, monday_call(api, T0 - HOUR), *(monday_call(api, T0 + n) for n in range(50)))
    record(api, monday_poll(api, 100, T0 + 60, lag_s))
    assert daily(api, T0 + 61)[0] == left  # the poll itself is a call too


@pytest.mark.parametrize("poll_at", [T0 - 600, T0 + 600])
def test_a_daily_refusal_holds_through_polls_until_a_call_is_accepted(poll_at):
    api = add_api("monday", plan="standard")
    body = json.dumps({"errors": [{"extensions": {"code": "DAILY_LIMIT_EXCEEDED"}}]})
    record(api, monday_call(api, T0, body, 429), monday_poll(api, 100, poll_at))
    assert daily(api, T0 + HOUR)[:2] == (0, "exhausted")
    record(api, monday_call(api, T0 + HOUR))
    assert daily(api, T0 + HOUR + 1)[1] == "ok"


def test_a_polled_balance_of_nothing_is_critical_at_once():
    api, fields = add_api(), {"quota": "credits", "remaining_field": "left", "limit_field": "100"}
    Poll.objects.create(api=api, kind="custom", every_s=60, options=fields)
    record(api, poll(api, "custom", {"left": 0}, T0, "/usage", **fields))
    check_alerts(T0 + 1)
    assert list(Alert.objects.values_list("rule", "state", "critical")) == [
        ("used_up", "firing", True)
    ]
