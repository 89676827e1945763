"""A gauge's past: its peaks, its limits and its refusals."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from django.db.models import Count, Exists, F, Max, OuterRef, Q, QuerySet, Sum
from django.db.models.functions import Floor

from dashboard.catalog.dimensions import Dimensions
from dashboard.core.grains import HOUR, MINUTE, QUARTER, ceil_to, coarsest_grain, floor_to
from dashboard.core.period import Period, Span, find_gaps
from dashboard.models import Api, FailedCall, Poll, QuotaPeak, QuotaSpend, RefusalCount, Series
from dashboard.quotas.gauge import Gauge
from dashboard.quotas.identity import owner_of
from dashboard.quotas.level import peak_share
from dashboard.quotas.limit_kinds import KINDS_THAT_COUNT_CALLS
from dashboard.usage.coverage import SILENT_S, gaps_between
from dashboard.usage.totals import (
    Filters,
    apply_filters,
    buckets_between,
    buckets_of_bars,
    usage_by_id,
)

FEW_SERIES = 20  # naming more than this in a query saves little
POLL_GRACE = 1.5  # of its interval, for which a poll's reading stands


@dataclass(slots=True)
class Peak:
    """The extremes of a quota in one bar of a chart."""

    used: float | None = None
    lowest: float | None = None
    low_limit: float | None = None
    high_limit: float | None = None
    refused: int = 0
    emptied: bool = False  # it refused a call for want of room, however little we counted

    @property
    def share(self) -> float | None:
        size = self.low_limit
        share = round(self.used / size, 4) if self.used is not None and size else None
        return max(1, share or 0) if self.emptied else share


def _known(*values: float | None) -> list[float]:
    return [value for value in values if value is not None]


def peaks_by_bar(api: Api, gauges: Collection[Gauge], period: Period) -> dict[Gauge, list[Peak]]:
    """Returns the bars of each gauge that has a peak or a refusal in the period."""
    by_id = {pk: gauge for gauge in gauges for pk in gauge.ids}
    bars: dict[Gauge, list[Peak]] = defaultdict(lambda: [Peak() for _ in range(period.bars)])
    buckets, rest = buckets_of_bars(period)
    # A count over a long window has a peak for each quarter-hour, and none for each minute.
    for grain in {gauge.finest_grain for gauge in gauges}:
        own = [pk for pk, gauge in by_id.items() if gauge.finest_grain == grain]
        ends = (Q(grain=grain, at__gt=start - grain, at__lt=end) for start, end in rest)
        buckets += (one & Q(series__in=own) for one in ends)
    rows = QuotaPeak.objects.filter(api=api)
    rows = rows.filter(series__in=by_id) if len(by_id) <= FEW_SERIES else rows
    columns = ("series", "at", "used", "lowest", "low_limit", "high_limit")
    found = (row for some in buckets for row in rows.filter(some).values_list(*columns))
    for pk, at, used, lowest, low_limit, high_limit in found:
        if gauge := by_id.get(pk):
            bar = bars[gauge][period.bar_of(at)]
            bar.used = max(_known(bar.used, used), default=None)
            bar.lowest = min(_known(bar.lowest, lowest), default=None)
            bar.low_limit = min(_known(bar.low_limit, low_limit), default=None)
            bar.high_limit = max(_known(bar.high_limit, high_limit), default=None)
    for gauge, peaks in bars.items():
        for bar in peaks:
            if bar.used is not None and bar.high_limit is None:  # we counted it
                bar.low_limit = bar.high_limit = gauge.state.size
    refusals = _refusals(api, period.start, period.end)
    refusals = refusals.filter(quota__in=by_id) if len(by_id) <= FEW_SERIES else refusals
    grain = coarsest_grain(period.edges[1:-1] or period.edges)
    by_time = refusals.values_list("quota", F("minute") - F("minute") % grain, "kind")
    for pk, at, kind, calls in by_time.annotate(Sum("refusals")):
        if gauge := by_id.get(pk):
            bar = bars[gauge][period.bar_of(at)]
            bar.refused += int(calls)
            bar.emptied |= kind in KINDS_THAT_COUNT_CALLS and gauge.has_figures
    return dict(bars)


def peak_series(gauge: Gauge, period: Period) -> list[Peak]:
    return peaks_by_bar(gauge.api, [gauge], period).get(gauge) or [Peak()] * period.bars


def _refusals(api: Api, start: float, end: float) -> QuerySet[RefusalCount]:
    return RefusalCount.objects.filter(api=api, minute__gt=start - MINUTE, minute__lt=end)


def refusals_of(gauge: Gauge, start: float, end: float) -> QuerySet[RefusalCount]:
    return _refusals(gauge.api, start, end).filter(quota=gauge.id)


def refusals_by_bar(gauge: Gauge, period: Period) -> list[int]:
    """Returns a quota's refusals in bars that are shorter than the minutes of its counts."""
    caller = ("kind", "account", "endpoint", "client")
    counts = refusals_of(gauge, period.start, period.end)
    own = set(counts.values_list("minute", *caller))
    failed = FailedCall.objects.filter(
        api=gauge.api,
        started_at__gte=period.start,
        started_at__lt=period.end,
        account__in={account for _, _, account, *_ in own},
    )
    bars = [0] * period.bars
    for at, *whose, calls in failed.values_list(Floor("started_at"), *caller).annotate(Count("pk")):
        if (floor_to(at, MINUTE), *whose) in own:
            bars[period.bar_of(at)] += calls
    return bars


def emptying_refusals(api: Api, start: float, end: float) -> QuerySet[RefusalCount]:
    """Returns the refusals that prove a quota of known size used in full, with no reading."""
    refusals = _refusals(api, start, end).filter(last_at__gte=start, first_at__lt=end)
    series = Series.objects.filter(api=api, basis=Series.Basis.REFUSED)
    unread = refusals.filter(kind__in=KINDS_THAT_COUNT_CALLS, series__in=series)
    return unread.exclude(quota=F("series__quota")).exclude(quota=None)


def peak_shares(
    api: Api, gauges: Collection[Gauge], start: float, end: float
) -> dict[Gauge, float]:
    """Returns the largest share of each gauge that was used."""
    by_id = {pk: gauge for gauge in gauges for pk in gauge.ids}
    rows = QuotaPeak.objects.filter(buckets_between(api, start, end))
    rows = rows.filter(series__in=by_id) if len(by_id) <= FEW_SERIES else rows
    peaks: dict[Gauge, float] = {}
    for pk, used, share in rows.values_list("series").annotate(Max("used"), Max("share")):
        gauge = by_id.get(pk)
        if gauge and (share := peak_share(used, share, gauge.state.size)) is not None:
            peaks[gauge] = max(share, peaks.get(gauge, 0))
    for pk in emptying_refusals(api, start, end).values_list("quota", flat=True).distinct():
        if gauge := by_id.get(pk):
            peaks[gauge] = max(1, peaks.get(gauge, 0))
    return peaks


def gaps_in_readings(gauge: Gauge, period: Period, now: float) -> list[Span]:
    """Returns when nothing was watching it. A poll sees no calls, but does watch what it reads."""
    gaps = gaps_between(gauge.api, period.start, period.end, now)
    polls = Poll.objects.filter(api=gauge.api) if gaps and gauge.reading else []
    intervals = [poll.wait_s for poll in polls if poll.may_read(gauge.quota)]
    if not intervals:
        return gaps
    grain = min(coarsest_grain(period.edges[1:-1] or period.edges), HOUR)
    lasts_s = grain + POLL_GRACE * max(0, *intervals)
    peaks = QuotaPeak.objects.filter(
        api=gauge.api,
        grain=grain,
        at__range=(period.start - lasts_s, period.end),
        series__in=gauge.ids,
        lowest__isnull=False,
    )
    polled = [(at, at + lasts_s) for at in peaks.values_list("at", flat=True)]
    return [part for gap in gaps for part in find_gaps(polled, *gap, SILENT_S)]


def gauges_spent(
    dimensions: Dimensions, gauges: Collection[Gauge], filters: Filters, start: float, end: float
) -> list[Gauge]:
    """Returns those that some endpoint's, client's or account's calls spent from in the range."""
    api, start, end = dimensions.api, floor_to(start, QUARTER), ceil_to(end, QUARTER)
    if "account" in filters:
        accounts = {dimensions.accounts[pk] for pk in filters["account"]}
        return [one for one in gauges if one.account in accounts]
    spends = QuotaSpend.objects.filter(buckets_between(api, start, end, series=OuterRef("pk")))
    series = Series.objects.filter(Exists(apply_filters(spends, filters)), api=api)
    reported = set(series.values_list("pk", flat=True))
    limits = {gauge.limit.quota: gauge.limit for gauge in gauges if gauge.limit}
    by = ("account", "endpoint")
    callers = usage_by_id(api, start, end, by, filters, latency=False) if limits else {}
    counted = {(n, owner_of(dimensions, one, *ids)) for n, one in limits.items() for ids in callers}
    return [
        gauge
        for gauge in gauges
        if not reported.isdisjoint(gauge.ids)
        or (gauge.limit and (gauge.limit.quota, (gauge.account, gauge.endpoint)) in counted)
        if "client" not in filters or _has_client(dimensions, gauge, filters["client"])
    ]


def _has_client(dimensions: Dimensions, gauge: Gauge, ids: Collection[int]) -> bool:
    """Returns False if it is the budget of a team that has none of these clients."""
    return not gauge.is_budget or bool({*gauge.calls_under(dimensions).get("client", ids)} & {*ids})
