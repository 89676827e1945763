import time
from datetime import UTC, datetime

import pytest
from django.db.models import Q
from msgspec.structs import replace

from collector.limit import Limit
from dashboard.api.metrics import snapshot
from dashboard.catalog.admission import Cap
from dashboard.catalog.counting import covers
from dashboard.core.period import make_period
from dashboard.models import Coverage, SpanFeed
from dashboard.quotas.history import peak_series, peak_shares
from dashboard.recording import callers
from tests.support.pages import markup
from tests.support.recording import (
    T0,
    add_api,
    call,
    declare,
    gauges,
    levels,
    quota_headers,
    record,
)

pytestmark = pytest.mark.django_db

MIDNIGHT = T0 + 14 * 3600
QUERY = {"method": "POST", "request_body": {"query": "{ me { id } }"}}


def daily(api, now):
    return next(gauge for gauge in gauges(api, now) if gauge.quota == "daily calls")


def monday_refusal(api, code, wait_s, at):
    error = {"message": "Limit", "extensions": {"code": code, "retry_in_seconds": wait_s}}
    return call(api, "/v2", 429, body={"errors": [error]}, at=at, **QUERY)


@pytest.mark.parametrize(
    ("plan", "calls", "limit", "left", "state"),
    [
        ("", 5, None, None, "unknown"),
        ("trial", 5, 200, 195, "ok"),
        ("trial", 160, 200, 40, "near"),
        ("trial", 200, 200, 0, "exhausted"),
        ("pro", 10_001, 10_000, 0, "near"),
    ],
)
def test_mondays_day_is_counted_against_the_plan(plan, calls, limit, left, state):
    api = add_api("monday", plan=plan)
    record(api, *[call(api, "/v2", **QUERY)] * calls)
    gauge = daily(api, T0 + 3600)
    level = gauge.level
    assert (level.limit, level.remaining, level.state, level.used) == (limit, left, state, calls)
    assert (gauge.basis, level.reset_at) == ("counted", MIDNIGHT)


def test_mondays_calls_are_weighed_and_the_day_ends_at_midnight_utc():
    api = add_api("monday", plan="standard")
    failed = call(api, "/v2", body={"errors": [{"message": "No such board"}]}, **QUERY)
    record(api, failed, *[monday_refusal(api, "MINUTE_RATE_LIMIT_EXCEEDED", 5, T0)] * 3)
    assert daily(api, MIDNIGHT - 1).level.remaining == 998.7
    assert daily(api, MIDNIGHT).level.state == "unknown"  # nothing is collecting
    record(api, call(api, "/v2", at=MIDNIGHT, **QUERY))
    assert daily(api, MIDNIGHT + 1).level.remaining == 999


@pytest.mark.parametrize("plan", ["", "pro"])
def test_a_count_yields_to_a_refusal_until_a_call_is_accepted(plan):
    api = add_api("monday", plan=plan)
    record(api, monday_refusal(api, "DAILY_LIMIT_EXCEEDED", MIDNIGHT - T0, T0))
    record(api, call(api, "/v2", at=T0 - 1, headers_s=3, **QUERY))  # it was in flight
    level = daily(api, T0 + 7200).level
    assert (level.state, level.remaining, level.reset_at) == ("exhausted", 0, MIDNIGHT)
    record(api, call(api, "/v2", at=T0 + 7300, **QUERY))
    assert daily(api, T0 + 7301).level.state != "exhausted"


def test_a_count_that_yields_shows_as_all_used(admin_client):
    api, now = add_api("monday", plan="standard"), time.time()
    record(api, monday_refusal(api, "DAILY_LIMIT_EXCEEDED", 3600, now), now=now)
    assert "100% used" in markup(admin_client.get("/"))
    [used] = (m for m in snapshot(now + 1).collect() if m.name == "quotamark_quota_used_ratio")
    assert {s.labels["quota"]: s.value for s in used.samples}["daily calls"] == 1


def test_coperas_published_limit_stands_in_until_headers_come():
    api = add_api("copera", "https://api.copera.ai/public/v1")
    record(api, *(call(api, "/docs/tree", at=T0 + n) for n in range(25)))
    [gauge] = gauges(api, T0 + 30)
    assert (gauge.basis, gauge.level.limit, gauge.level.remaining) == ("counted", 30, 5)
    record(api, call(api, "/docs/tree", headers=quota_headers(90, 64, 30), at=T0 + 31))
    [gauge] = gauges(api, T0 + 32)
    assert (gauge.basis, gauge.level.limit, gauge.level.remaining) == ("reported", 90, 64)


def test_a_declared_limit_counts_earlier_calls_and_slides():
    api = add_api()
    record(api, *(call(api, at=T0 + n * 10) for n in range(6)))
    declare(api, "7", "minute")
    assert levels(api, T0 + 55) == [("calls a minute", 1, "near")]
    assert levels(api, T0 + 85) == [("calls a minute", 4, "ok")]


def test_a_declared_limit_can_be_for_some_endpoints_each():
    api = add_api()
    declare(api, "10", "hour", endpoints="/orders*", per_endpoint=True, quota="orders")
    record(api, call(api, "/orders"), call(api, "/orders/1"), call(api, "/orders/2"), call(api))
    assert levels(api, T0 + 1) == [
        ("GET /orders/{id}: orders", 8, "ok"),
        ("GET /orders: orders", 9, "ok"),
    ]


def test_a_declared_month_resets_on_its_day_in_its_zone():
    api = add_api()
    declare(
        api, "1,000", "month", zone="asia/kolkata", reset_time="09:00", reset_day="15", shared=True
    )
    reset = datetime(2027, 3, 15, 3, 30, tzinfo=UTC).timestamp()
    record(api, call(api, token="A"), call(api, token="B", at=reset - 1), call(api, at=reset))
    [gauge] = gauges(api, reset - 0.5)
    assert (gauge.level.remaining, gauge.level.reset_at, gauge.account) == (998, reset, None)
    assert gauges(api, reset + 1)[0].level.remaining == 999


def test_a_declared_limit_yields_to_a_plain_429():
    api = add_api()
    declare(api, "5", "hour")
    record(api, *[call(api)] * 4, call(api, status=429, headers={"Retry-After": "30"}, at=T0 + 1))
    assert levels(api, T0 + 2) == [("calls an hour", 0, "exhausted")]
    assert levels(api, T0 + 32) == [("calls an hour", 1, "near")]


def test_a_one_second_spike_shows_in_a_months_chart():
    api = add_api()
    declare(api, "10", "second")
    record(api, *(call(api, at=T0 + n) for n in range(30)))
    record(api, *(call(api, at=T0 + 5.1 + n / 100) for n in range(8)))  # they come late
    [gauge] = gauges(api, T0 + 99)
    month = make_period(T0 - 29 * 86400, T0 + 99, UTC)
    assert peak_series(gauge, month)[-1].used == 9
    assert peak_shares(api, [gauge], month.start, month.end) == {gauge: 0.9}


def test_slacks_methods_are_counted_against_their_tiers_until_one_refuses():
    api = add_api("slack", "https://slack.com/api")
    lists = [call(api, "/users.list", method=method) for method in ["GET", "POST", "GET"] * 7]
    record(api, *lists, call(api, "/users.info", method="POST"))
    assert levels(api, T0 + 1) == [
        ("users.info: calls a minute", 99, "ok"),
        ("users.list: calls a minute", 0, "near"),
    ]
    record(api, call(api, "/users.list", 429, {"Retry-After": "30"}, method="POST", at=T0 + 2))
    assert levels(api, T0 + 3) == [
        ("users.info: calls a minute", 99, "ok"),
        ("users.list: calls a minute", 0, "exhausted"),
    ]


def test_geminis_calls_are_counted_by_model_whatever_their_method():
    api = add_api("google", "https://generativelanguage.googleapis.com")
    paths = ["a:generateContent", "a:streamGenerateContent", "b:generateContent"]
    record(api, *(call(api, f"/v1beta/models/gemini-{path}", method="POST") for path in paths))
    daily = {g.title: g.level.used for g in gauges(api, T0 + 1) if g.kind == "daily"}
    assert sorted(daily.values()) == [1, 2]


def test_sampled_spans_leave_their_count_unknown():
    api = add_api()
    declare(api, "50", "day")
    record(api, call(api), replace(call(api), account="unknown (app)", credential=None))
    SpanFeed.objects.create(api=api, client="app", sampled_at=T0)
    states = {str(gauge.account)[:7]: gauge.level.state for gauge in gauges(api, T0 + 1)}
    assert states == {"unknown": "unknown", "credent": "ok"}


def test_a_declared_week_starts_on_monday():
    api = add_api()
    declare(api, "10", "week")
    record(api, call(api))
    assert gauges(api, T0)[0].level.reset_at == MIDNIGHT + 6 * 86_400


def test_only_a_star_is_special_in_a_limits_endpoints():
    limit = Limit(quota="q", window_s=1, endpoints="/a[1]?*")
    assert [covers(limit, name) for name in ("GET /a[1]?x", "GET /a1x")] == [True, False]


def test_a_call_leaves_a_sliding_window_after_exactly_its_length():
    api = add_api()
    declare(api, "10", "second")
    record(api, *(call(api, at=T0 + n) for n in range(3)))
    assert list(peak_shares(api, gauges(api, T0), T0, T0 + 60).values()) == [0.1]


def test_an_unweighted_limit_counts_a_refused_call_as_one():
    api = add_api("monday", plan="standard")
    record(
        api, call(api, "/v2", **QUERY), monday_refusal(api, "COMPLEXITY_BUDGET_EXHAUSTED", 5, T0)
    )
    used = {gauge.quota: gauge.level.used for gauge in gauges(api, T0 + 1)}
    assert (used["calls a minute"], used["daily calls"]) == (2, 1.1)


def test_accounts_past_the_cap_have_no_count(monkeypatch):
    monkeypatch.setattr(callers, "ACCOUNTS", Cap(1, Q()))
    api = add_api()
    declare(api, "10", "day")
    record(api, *(call(api, token=token, at=T0 + n) for n, token in enumerate("ABC")))
    assert levels(api, T0 + 5) == [("calls a day", 9, "ok")]


def test_no_calls_is_a_count_of_nothing_only_while_something_collects():
    api = add_api()
    declare(api, "10", "minute")
    record(api, call(api))
    assert levels(api, T0 + 99) == [("calls a minute", None, "unknown")]
    Coverage.objects.create(api=api, sender="proxy", start=T0, end=T0 + 99)
    assert levels(api, T0 + 99) == [("calls a minute", 10, "ok")]


def test_a_count_does_not_take_over_just_because_a_reading_has_expired():
    api = add_api("copera", "https://api.copera.ai/public/v1")
    read = call(api, "/docs/tree", headers=quota_headers(30, 9, 5), at=T0 + 1)
    record(api, call(api, "/docs/tree"), read)
    assert levels(api, T0 + 10) == [("GET /docs/tree", None, "unknown")]
