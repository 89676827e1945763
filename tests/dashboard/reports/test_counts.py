"""A report against a direct count of the calls."""

from bisect import bisect_left
from collections import defaultdict
from datetime import date, datetime, timedelta
from math import ceil
from zoneinfo import ZoneInfo

import pytest
from django.db import transaction
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from dashboard.core.grains import DAY, HOUR, QUARTER
from dashboard.core.latency import BOUNDS_MS
from dashboard.core.period import make_period
from dashboard.models import Coverage, FailedCall, StoredCall, Team
from dashboard.recording.retention import prune
from dashboard.reports.ranges import span_of
from dashboard.reports.usage import GROUPS, Report
from dashboard.usage.totals import usage_series
from tests.support.recording import add_api, call, record

pytestmark = pytest.mark.django_db

# Each zone, with a day on which its clocks change, if they do.
PLACES = [
    ("UTC", "2027-03-01"),
    ("Asia/Kolkata", "2027-03-01"),
    ("Asia/Kathmandu", "2027-03-01"),
    ("Europe/Paris", "2027-03-28"),
    ("America/New_York", "2027-11-07"),
    ("America/Santiago", "2027-09-05"),  # midnight is skipped
    ("America/Havana", "2027-11-07"),  # midnight comes twice
    ("Australia/Lord_Howe", "2027-04-04"),  # by half an hour
    ("Pacific/Chatham", "2027-09-26"),
]
near_midnight = st.builds(
    lambda day, quarters, seconds: day * DAY + quarters * QUARTER + seconds,
    st.integers(-3, 3),
    st.integers(-5, 5),
    st.sampled_from([-0.001, 0, 1, 450]),
)
calls = st.lists(
    st.fixed_dictionaries(
        {
            "offset": near_midnight | st.integers(-4 * DAY, 4 * DAY),
            "api": st.sampled_from(["one", "two"]),
            "path": st.sampled_from(["/items", "/orders"]),
            "client": st.sampled_from(["billing", "search"]),
            "account": st.sampled_from(["acme", "globex"]),
            "status": st.sampled_from([200, 200, 429, 500]),
            "ms": st.sampled_from([1, 40, 100, 900, 9000]),
            "cost": st.none() | st.integers(0, 50),
        }
    ),
    min_size=15,
    max_size=40,
)


def made(api, one):
    read = call(api, one["path"], one["status"], at=one["at"], client=one["client"])
    cost = {"cost": one["cost"], "cost_unit": None if one["cost"] is None else "tokens"}
    return replace(read, account=one["account"], headers_s=one["ms"] / 1000, **cost)


def counted(group):
    times = sorted(one["ms"] for one in group)
    costs = [one["cost"] for one in group if one["cost"] is not None]
    return {
        "calls": len(group),
        "refused": sum(one["status"] == 429 for one in group),
        "errors": sum(one["status"] == 500 for one in group),
        "cost": sum(costs) if costs else None,
        "p50_ms": BOUNDS_MS[bisect_left(BOUNDS_MS, times[ceil(0.5 * len(times)) - 1])],
        "p95_ms": BOUNDS_MS[bisect_left(BOUNDS_MS, times[ceil(0.95 * len(times)) - 1])],
    }


@pytest.mark.parametrize(("zone", "middle"), PLACES)
@settings(max_examples=5)
@given(calls=calls, data=st.data())
def test_a_report_is_a_count_of_the_calls_before_and_after_pruning(zone, middle, calls, data):
    zone, middle = ZoneInfo(zone), date.fromisoformat(middle)
    midnight = datetime(middle.year, middle.month, middle.day, tzinfo=zone).timestamp()
    now = midnight + 6 * DAY
    calls = [one | {"at": midnight + one["offset"]} for one in calls]
    for one in calls:
        one["day"] = str(datetime.fromtimestamp(one["at"], zone).date())
        one["endpoint"] = f"GET {one['path']}"
        one["team"] = "finance" if one["client"] == "billing" else "(no team)"
    with transaction.atomic():
        Team.objects.create(name="finance", clients=["bill*"])
        apis = [add_api(slug=slug) for slug in ("one", "two")]
        for api in apis:
            Coverage.objects.create(api=api, start=midnight - 30 * DAY, end=now)
            record(api, *(made(api, one) for one in calls if one["api"] == api.slug), now=now)
        reports = [check_one(apis, calls, zone, middle, now, data) for _ in range(2)]
        prune(now + 500 * DAY)
        assert not StoredCall.objects.exists()
        assert not FailedCall.objects.exists()
        for asked, rows in reports:
            assert Report(*asked, now + 500 * DAY).rows() == rows
        transaction.set_rollback(True)


def check_one(apis, calls, zone, middle, now, data):
    first = middle + timedelta(days=data.draw(st.integers(-3, 1)))
    days = [str(first + timedelta(days=n)) for n in range(data.draw(st.integers(1, 4)))]
    groups = [one for one in GROUPS if one != "model"]
    by = data.draw(st.lists(st.sampled_from(groups), min_size=1, unique=True))
    sort = data.draw(st.sampled_from([None, "endpoint", "client", "account", "team"]))
    filters = {sort: [calls[0][sort]]} if sort else {}
    kept = [one for one in calls if not sort or one[sort] == calls[0][sort]]
    span = span_of((first, date.fromisoformat(days[-1])), zone)
    asked = (*span, zone, by, apis, filters)
    report = Report(*asked, now)
    rows = report.rows()

    groups, before = defaultdict(list), defaultdict(int)
    for one in kept:
        later = date.fromisoformat(one["day"]) + timedelta(days=1 if "day" in by else len(days))
        if one["day"] in days:
            groups[tuple(one[group] for group in by)].append(one)
        if str(later) in days:
            before[tuple(str(later) if group == "day" else one[group] for group in by)] += 1
    assert [tuple(row[group] for group in by) for row in rows] == sorted(groups)
    everything = sum(map(len, groups.values()))
    for row, (key, group) in zip(rows, sorted(groups.items()), strict=True):
        assert row.items() >= counted(group).items()
        assert row["share"] == round(len(group) / everything, 4)
        assert row["calls_before"] == before[key]

    period = make_period(*span, zone, DAY)
    bars = [
        usage_series(api_usage.api, period, api_usage.id_filters) for api_usage in report.api_usages
    ]
    charted = [sum(bar.calls for bar in day) for day in zip(*bars, strict=True)]
    assert charted == [sum(one["day"] == day for one in kept) for day in days]
    return asked, rows


@settings(max_examples=20)
@given(st.lists(st.integers(0, 3 * DAY), min_size=10), st.integers(0, DAY), st.integers(1, 2 * DAY))
def test_a_range_of_any_seconds_is_a_count_while_the_calls_are_kept(times, start, length):
    base = 500_000 * HOUR
    with transaction.atomic():
        api = add_api()
        record(api, *(call(api, at=base + at) for at in times))
        rows = Report(base + start, base + start + length, ZoneInfo("UTC"), ["day"], [api]).rows()
        transaction.set_rollback(True)
    assert sum(row["calls"] for row in rows) == sum(start <= at < start + length for at in times)
