"""Adds calls to the rollups."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from collector.call import Reading
from dashboard.core.bulk import MergeRule, Rollup, join_rows
from dashboard.core.grains import DAY, GRAINS, HOUR, MINUTE, QUARTER, floor_to
from dashboard.core.latency import LATENCY_COLUMNS, latency_bucket
from dashboard.models import (
    Api,
    FailureCount,
    MinuteTotal,
    Outcome,
    QuotaPeak,
    QuotaSpend,
    RefusalCount,
    Total,
    Usage,
)
from dashboard.recording.placed import (
    TOKEN_COLUMNS,
    PlacedCall,
    place_refusals,
    share_used,
    token_counts,
)
from dashboard.recording.retention import expiry

_COUNTS: dict[str, MergeRule] = {"calls": "sum", "refused": "sum", "errors": "sum"}
_COSTS: dict[str, MergeRule] = {
    "cost": "sum",
    "cost_unit": "max",
    **dict.fromkeys(("uncosted", *TOKEN_COLUMNS), "sum"),
}
_REFUSED, _ERROR = Outcome.REFUSED.value, Outcome.ERROR.value


def write_usage(api: Api, placed: Sequence[PlacedCall], now: int) -> None:
    minutes = Rollup(MinuteTotal, ("at",), {**_COUNTS, "recorded_at": "max"})
    usage = Rollup(
        Usage,
        ("grain", "at", "endpoint_id", "client_id", "account_id"),
        {
            **_COUNTS,
            "ungauged": "sum",
            "weight": "sum",
            **_COSTS,
            "peak": "max",
            **dict.fromkeys(LATENCY_COLUMNS, "sum"),
        },
    )
    callers = defaultdict(list)
    for one in placed:
        minute = one.call.started_at // MINUTE
        callers[minute, one.endpoint_id, one.client_id, one.account_id].append(one)
    for (minute, *caller), own in callers.items():
        at, outcomes = int(minute) * MINUTE, [one.outcome for one in own]
        counts = len(own), outcomes.count(_REFUSED), outcomes.count(_ERROR)
        minutes.add((at,), (*counts, now))
        usage.add((QUARTER, at - at % QUARTER, *caller), (*counts, *_amounts(own)))
    totals = Rollup(Total, ("grain", "at"), _COUNTS)
    for (minute,), values in minutes.rows():
        totals.add((QUARTER, floor_to(minute, QUARTER)), values[: len(_COUNTS)])
    minutes.save(api.pk)
    for rollup in (usage, totals):
        rollup.carry_up((HOUR, DAY))
        rollup.save(api.pk)


def _amounts(placed: Sequence[PlacedCall]) -> tuple[object, ...]:
    """Returns what some calls add to the columns of `Usage` that follow its counts."""
    ungauged, weight, costs, peaks, latency = 0, 0.0, [], [], [0] * len(LATENCY_COLUMNS)
    for one in placed:
        call = one.call
        ungauged += not one.readings and call.weight > 0
        weight += call.weight
        if call.cost is not None or call.cost_unit is not None or call.tokens:
            uncosted = int(call.cost is None) if call.cost_unit else None
            costs.append((call.cost, call.cost_unit, uncosted, *token_counts(call)))
        if one.peak is not None:
            peaks.append(one.peak)
        if one.headers_ms is not None:
            latency[latency_bucket(one.headers_ms)] += 1
    cost = join_rows(_COSTS.values(), costs) if costs else [None] * len(_COSTS)
    return ungauged, weight, *cost, max(peaks, default=None), *latency


def write_failure_counts(api: Api, placed: Sequence[PlacedCall], now: int) -> None:
    failures = Rollup(
        FailureCount,
        ("grain", "at", "endpoint_id", "client_id", "account_id", "kind", "status", "code"),
        {"calls": "sum", "message": "max", "expires_at": "max"},
    )
    for one in placed:
        if failure := one.call.failure:
            caller = one.endpoint_id, one.client_id, one.account_id
            failed = failure.kind or "", one.call.status or 0, failure.code
            failures.add(
                (QUARTER, floor_to(one.call.started_at, QUARTER), *caller, *failed),
                (1, failure.message, expiry(failure, now)),
            )
    failures.carry_up((HOUR, DAY))
    failures.save(api.pk)


def write_quota_use(api: Api, placed: Sequence[PlacedCall], now: int) -> None:
    peaks = Rollup(
        QuotaPeak,
        ("grain", "at", "series_id"),
        {
            **dict.fromkeys(("recorded_at", "used", "share"), "max"),
            **dict.fromkeys(("lowest", "low_limit"), "min"),
            "high_limit": "max",
        },
    )
    spends = Rollup(
        QuotaSpend,
        ("grain", "at", "series_id", "endpoint_id", "client_id"),
        {"calls": "sum", "refused": "sum", "spend": "sum", "uncosted": "sum"},
    )
    lowest: dict[tuple[float, int, float | None], Reading] = {}
    alike = []
    for one in placed:
        call = one.call
        minute = (call.read_at if call.read_at < call.started_at else call.started_at) // MINUTE
        spender = call.started_at // QUARTER, one.endpoint_id, one.client_id
        for each in one.readings:
            series_id, reading = each.series.id, each.reading
            key = minute, series_id, reading.limit
            if reading.remaining <= lowest.get(key, reading).remaining:
                lowest[key] = reading
            if call.source != "poll" or each.cost != 0 or each.refused:  # else it only read it
                alike.append((spender, series_id, each.refused, reading.cost, each.cost is None))
    for (minute, series_id, limit), reading in lowest.items():
        used = None if limit is None else max(0, limit - reading.remaining)
        peaks.add(
            (MINUTE, int(minute) * MINUTE, series_id),
            (now, used, share_used(reading), reading.remaining, limit, limit),
        )
    for ((quarter, *ids), series_id, refused, cost, uncosted), n in Counter(alike).items():
        spends.add(
            (QUARTER, int(quarter) * QUARTER, series_id, *ids),
            (n, n * refused, n * (cost or 0), n * uncosted),
        )
    peaks.carry_up(GRAINS)
    spends.carry_up((HOUR, DAY))
    peaks.save(api.pk)
    spends.save(api.pk)


def write_refusal_counts(api: Api, placed: Sequence[PlacedCall]) -> None:
    counts = Rollup(
        RefusalCount,
        (
            *("minute", "series_id", "kind", "account_id", "endpoint_id", "client_id"),
            *("had_readings", "imported", "misdated"),
        ),
        {
            "refusals": "sum",
            "first_at": "min",
            **dict.fromkeys(("last_at", "answered_at", "wait_s", "wait_until"), "max"),
            "limit": "max",
        },
    )
    for one, series in place_refusals(api, placed):
        call, failure = one.call, one.call.failure
        assert failure is not None
        at, answered_at = call.started_at, call.started_at + (call.headers_s or 0)
        until = None if failure.wait_s is None else answered_at + failure.wait_s
        caller = one.account_id, one.endpoint_id, one.client_id
        marks = bool(one.readings), call.source == "import", one.misdated
        counts.add(
            (floor_to(at, MINUTE), series.id, failure.kind, *caller, *marks),
            (1, at, at, answered_at, failure.wait_s, until, failure.limit),
        )
    counts.save(api.pk)
