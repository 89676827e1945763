"""Tells the windows of a quota apart where several fit in one minute of its stored peaks."""

from collections.abc import Iterator

from django.db.models import QuerySet

from dashboard.catalog.counting import window_at
from dashboard.models import StoredCall
from dashboard.quotas.counters import counter_for
from dashboard.quotas.counts import amount_of_call
from dashboard.quotas.gauge import Gauge
from dashboard.quotas.level import NEAR_PEAKS
from dashboard.usage.calls import unpack


def is_near_in_a_row(gauge: Gauge, calls: QuerySet[StoredCall], window_s: float) -> bool:
    """Returns whether these calls brought a quota near its limit in three windows in a row."""
    calls = calls.order_by("started_at")
    times = list(_reported_near(gauge, calls) if gauge.reading else _counted_near(gauge, calls))
    windows = {round((at - times[0]) / window_s) for at in times}
    return any(windows.issuperset(range(first, first + NEAR_PEAKS)) for first in windows)


def _reported_near(gauge: Gauge, calls: QuerySet[StoredCall]) -> Iterator[float]:
    """Yields the reset of each reading that was near the limit, or its time if it has none."""
    for at, readings in calls.filter(peak__gte=gauge.near).values_list("started_at", "readings"):
        for one in unpack(readings):
            if (
                one.series_id in gauge.ids
                and one.limit
                and (one.limit - one.remaining) / one.limit >= gauge.near
            ):
                yield at + (one.reset_s or 0)


def _counted_near(gauge: Gauge, calls: QuerySet[StoredCall]) -> Iterator[float]:
    """Yields the same for each call that our own count puts near the limit."""
    limit, size = gauge.limit, gauge.state.size
    if not (limit and size):
        return
    counter = counter_for(limit)
    for at, amount in calls.values_list("started_at", amount_of_call(limit)):
        used = counter.used(at) + (amount or 0)
        counter.spend(at, amount or 0, 0)
        if used / size >= gauge.near:
            yield window_at(limit, at)[1] or at
