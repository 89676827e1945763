"""Adds calls to the rollups."""

from collections.abc import Sequence

from dashboard.analysis.grains import DAY, GRAINS, HOUR, MINUTE, QUARTER, floor_to
from dashboard.analysis.latency import LATENCY_COLUMNS, latency_bucket
from dashboard.recording.calls import milliseconds
from dashboard.recording.placed import PlacedCall, share_used
from dashboard.storage.models import Api, MinuteTotal, Outcome, QuotaPeak, QuotaSpend, Usage
from dashboard.storage.writing import Rollup, Rule

_COUNTS: dict[str, Rule] = {"calls": "sum", "refused": "sum", "errors": "sum"}
_NO_LATENCY = (0,) * len(LATENCY_COLUMNS)
_ONE_IN_BUCKET = [
    tuple(int(column == chosen) for column in LATENCY_COLUMNS) for chosen in LATENCY_COLUMNS
]


def peak_rollup() -> Rollup:
    return Rollup(
        QuotaPeak,
        ("grain", "at", "quota_id"),
        {
            "recorded_at": "max",
            "used": "max",
            "share": "max",
            "lowest": "min",
            "low_limit": "min",
            "high_limit": "max",
            "spend": "sum",
            "refused": "sum",
        },
    )


def write_usage(api: Api, placed: Sequence[PlacedCall], now: int) -> None:
    minutes = Rollup(MinuteTotal, ("at",), {**_COUNTS, "recorded_at": "max"})
    usage = Rollup(
        Usage,
        ("grain", "at", "endpoint_id", "client_id", "account_id"),
        {
            **_COUNTS,
            "ungauged": "sum",
            "weight": "sum",
            "cost": "sum",
            "cost_unit": "max",
            "peak": "max",
            **dict.fromkeys(LATENCY_COLUMNS, "sum"),
        },
    )
    for one in placed:
        call, outcome = one.call, one.outcome
        counts = (1, int(outcome == Outcome.REFUSED), int(outcome == Outcome.ERROR))
        headers_ms = milliseconds(call.headers_s)
        minutes.add((floor_to(call.started_at, MINUTE),), (*counts, now))
        usage.add(
            (
                QUARTER,
                floor_to(call.started_at, QUARTER),
                one.endpoint_id,
                one.client_id,
                one.account_id,
            ),
            (
                *counts,
                int(not one.gauged and call.weight > 0),
                call.weight,
                call.cost,
                call.cost_unit,
                one.peak,
                *(
                    _NO_LATENCY
                    if headers_ms is None
                    else _ONE_IN_BUCKET[latency_bucket(headers_ms)]
                ),
            ),
        )
    usage.carry_up((HOUR, DAY))
    minutes.save(api.pk)
    usage.save(api.pk)


def write_quota_use(api: Api, placed: Sequence[PlacedCall], now: int) -> None:
    peaks = peak_rollup()
    spends = Rollup(
        QuotaSpend,
        ("grain", "at", "quota_id", "endpoint_id", "client_id"),
        {"calls": "sum", "refused": "sum", "spend": "sum", "uncosted": "sum"},
    )
    for one in placed:
        call = one.call
        minute = floor_to(min(call.started_at, call.read_at), MINUTE)
        quarter, spender = floor_to(call.started_at, QUARTER), (one.endpoint_id, one.client_id)
        for quota, reading in one.gauged:
            limit, remaining = reading.limit, reading.remaining
            used = None if limit is None else max(0, limit - remaining)
            refused, cost = int(one.refused_by(reading)), one.cost_of(reading)
            peaks.add(
                (MINUTE, minute, quota.pk),
                (now, used, share_used(reading), remaining, limit, limit, reading.cost, refused),
            )
            if call.way_in != "poll" or cost != 0 or refused:  # else the poll only read it
                spends.add(
                    (QUARTER, quarter, quota.pk, *spender),
                    (1, refused, reading.cost or 0, int(cost is None)),
                )
    peaks.carry_up(GRAINS)
    spends.carry_up((HOUR, DAY))
    peaks.save(api.pk)
    spends.save(api.pk)
