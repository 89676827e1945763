"""Counts of refusals and errors, from the coarsest rows that fit."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from django.db.models import Count, F, Max, Q, Sum
from django.db.models.functions import Floor

from dashboard.core.grains import MINUTE, QUARTER, cover
from dashboard.core.period import Period
from dashboard.models import Api, FailedCall, FailureCount
from dashboard.usage.totals import Filters, apply_filters


def refusals_by_time(
    apis: Sequence[Api], kinds: Sequence[str], period: Period, filters: Filters | None
) -> Iterator[tuple[int, str, int]]:
    """Yields times, kinds and counts. Each count is of one bar, and at most a quarter-hour."""
    theirs = Q(api__in=apis, kind__in=kinds)
    grains = [QUARTER] if period.step >= QUARTER else []
    for grain, start, end in cover(period.start, period.end, grains):
        if grain:
            rollups = FailureCount.objects.filter(theirs, grain=grain, at__gte=start, at__lt=end)
            rows = apply_filters(rollups, filters).values_list("at", "kind").annotate(Sum("calls"))
        else:
            calls = FailedCall.objects.filter(theirs, started_at__gte=start, started_at__lt=end)
            minute = Floor(F("started_at") / MINUTE) * MINUTE
            rows = apply_filters(calls, filters).values_list(minute, "kind").annotate(Count("pk"))
        yield from ((int(max(at, start)), kind, int(count)) for at, kind, count in rows)


def error_codes(
    api: Api, start: float, end: float, filters: Filters | None
) -> list[dict[str, Any]]:
    """Each status and code, with its calls and one of its messages. The commonest comes first."""
    calls: Counter[tuple[int | None, str]] = Counter()
    examples: dict[tuple[int | None, str], str] = {}
    for status, code, count, message in _error_counts(api, start, end, filters):
        key = status or None, code
        calls[key] += int(count)
        examples[key] = max(message, examples.get(key, ""))
    return [
        {"status": status, "code": code, "calls": count, "example": examples[status, code]}
        for (status, code), count in calls.most_common()
    ]


def _error_counts(api: Api, start: float, end: float, filters: Filters | None) -> Iterator[Any]:
    errors = Q(api=api, kind="")
    for grain, first, last in cover(start, end):
        rows = (
            FailureCount.objects.filter(errors, grain=grain, at__gte=first, at__lt=last)
            if grain
            else FailedCall.objects.filter(errors, started_at__gte=first, started_at__lt=last)
        )
        codes = apply_filters(rows, filters).values_list("status", "code")
        yield from codes.annotate(count=Sum("calls") if grain else Count("pk"), said=Max("message"))
