"""Reads the few gauges that matter of an API that may have tens of thousands."""

from collections.abc import Collection
from typing import Any, NamedTuple

from django.db.models import Exists, OuterRef, Q, QuerySet

from dashboard.catalog.dimensions import Dimensions
from dashboard.models import Api, Quota
from dashboard.quotas.gauge import EVERY, Gauge, gauges_of
from dashboard.quotas.ranking import EXHAUSTED, tightness

CANDIDATES = (1, 30)  # for the tightest gauge: at first, and at most


class Riskiest(NamedTuple):
    """Some of an API's gauges, the worst first."""

    gauges: list[Gauge]
    omitted: int  # quotas


def riskiest(dimensions: Dimensions, now: float, most: int, which: Q = EVERY) -> Riskiest:
    """Returns the gauges that a condition picks. Of more than `most`, it returns the tightest."""
    quotas = _quotas(dimensions.api).filter(which)
    if not quotas[most:].exists():
        return Riskiest(gauges_of(dimensions, now, Q(api=dimensions.api) & which), 0)
    ids: dict[int, None] = {}
    for some in (_tight(quotas, now), _peaked(quotas, now), quotas.order_by("-active_until")):
        if len(ids) < most:
            ids |= dict.fromkeys(some.values_list("pk", flat=True)[:most])
    return Riskiest(gauges_by_id(dimensions, list(ids)[:most], now), quotas.count() - most)


def tightest(dimensions: Dimensions, now: float) -> Gauge | None:
    """Returns the worst gauge that says something of now."""
    ranked = _current(dimensions.api, now)
    bounds = list(ranked.values_list("pk", "tightness")[: CANDIDATES[-1] + 1])
    best = None
    for most in CANDIDATES:  # a quota may have got room back since it was ranked
        gauges = gauges_by_id(dimensions, [pk for pk, _ in bounds[:most]], now)
        best = next((gauge for gauge in gauges if gauge.level.state != "unknown"), None)
        if len(bounds) <= most or (best and tightness(best.level) >= bounds[most][1]):
            break
    return best


def notable_ids(api: Api, now: float, near: float, most: int) -> list[int]:
    """Returns the quotas that may need attention: up to `most` for each reason."""
    chosen = (Q(pk__in=some.values("pk")[:most]) for some in _notable(api, now, near))
    return list(Quota.objects.filter(Q(*chosen, _connector=Q.OR)).values_list("pk", flat=True))


def has_notable(now: float, near: float) -> Q:
    """Returns the condition for an API that has any."""
    return Q(*map(Exists, _notable(OuterRef("pk"), now, near)), _connector=Q.OR)


def has_current(now: float) -> Exists:
    """Returns the condition for an API with a gauge that may say something of now."""
    return Exists(_current(OuterRef("pk"), now))


def gauges_by_id(dimensions: Dimensions, ids: Collection[int], now: float) -> list[Gauge]:
    """Returns their gauges, the worst first, read with the quotas that their titles depend on."""
    owners = set(Quota.objects.filter(pk__in=ids).values_list("account", "endpoint"))
    if not owners:
        return []
    accounts, endpoints = map(set, zip(*owners, strict=True))
    labelled = (pk for pk, row in dimensions.endpoints.rows.items() if row.label)
    endpoints.update(labelled)
    theirs = Q(api=dimensions.api, account__in=accounts - {None})
    theirs |= Q(api=dimensions.api, account=None)
    theirs &= Q(endpoint__in=endpoints - {None}) | Q(endpoint=None)
    alike = [
        pk
        for pk, *owner in Quota.objects.filter(theirs).values_list("pk", "account", "endpoint")
        if tuple(owner) in owners or owner[1] is None or dimensions.endpoints.row(owner[1]).label
    ]
    wanted = set(ids)
    return [one for one in gauges_of(dimensions, now, Q(pk__in=alike)) if one.id in wanted]


def _quotas(api: Any) -> QuerySet[Quota]:
    return Quota.objects.filter(api=api, retired=False)


def _tight(quotas: QuerySet[Quota], now: float) -> QuerySet[Quota]:
    return quotas.filter(tight_until__gt=now).order_by("-tightness", "-tight_until")


def _current(api: Any, now: float) -> QuerySet[Quota]:
    return _tight(_quotas(api), now).filter(tightness__gte=0)


def _peaked(quotas: QuerySet[Quota], now: float) -> QuerySet[Quota]:
    return quotas.filter(peak_until__gt=now).order_by("-peak", "-peak_until")


def _notable(api: Any, now: float, near: float) -> list[QuerySet[Quota]]:
    """Keeps the reasons apart, so that a storm of refusals hides no quota that is only near."""
    quotas = _quotas(api)
    return [
        _tight(quotas, now).filter(tightness=EXHAUSTED),
        _tight(quotas, now).filter(tightness__gte=near, tightness__lt=EXHAUSTED),
        _peaked(quotas, now).filter(peak=EXHAUSTED),
        _peaked(quotas, now).filter(peak__gte=near, peak__lt=EXHAUSTED),
        quotas.filter(flagged_until__gt=now),
    ]
