"""What counts against a budget: a declared limit of tokens or dollars, which refuses no call."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from django.db.models import Q

from collector.limit import Limit
from dashboard.catalog.counting import counting_grain, window_at
from dashboard.catalog.dimensions import Dimensions
from dashboard.core.grains import MINUTE, QUARTER, SECOND, floor_to
from dashboard.models import ModelUsage
from dashboard.quotas.identity import Owner, calls_under
from dashboard.quotas.level import CountedUse
from dashboard.usage.spend import priced
from dashboard.usage.totals import apply_filters, buckets_between


class Charge(NamedTuple):
    """What some calls add to a budget."""

    key: tuple[Any, ...]
    calls: int  # those that are billed
    amount: float
    unknown: int  # the calls that are not in the amount, or not wholly


def charges_between(
    dimensions: Dimensions, limit: Limit, start: float, end: float, by: Sequence[str] = ()
) -> Iterator[Charge]:
    """Yields a budget's charges between two times. One key may come several times."""
    return charges_in(dimensions, limit, buckets_between(dimensions.api, start, end, SECOND), by)


def charges_in_order(
    dimensions: Dimensions, limit: Limit, start: float, end: float
) -> list[tuple[Any, ...]]:
    """Returns each time, account, endpoint and amount of a span and of the window before it."""
    first, caller = window_at(limit, start)[0], ("account", "endpoint")
    earlier = []
    if not limit.sliding:  # nothing leaves it, so totals stand for what came before
        found = charges_between(dimensions, limit, first, start, caller)
        earlier, first = [(first, *one.key, one.amount) for one in found], start
    later = charges_in(dimensions, limit, _finest(dimensions, limit, first, end), ("at", *caller))
    return sorted([*earlier, *((*one.key, one.amount) for one in later)])


def budget_use(
    dimensions: Dimensions, limit: Limit, last_at: float, now: float, end: float
) -> CountedUse:
    """Returns the use of a budget's present window, by calls that began before `end`."""
    start, reset_at = window_at(limit, now)
    if reset_at is None:
        buckets = _finest(dimensions, limit, start, end)
        found = list(charges_in(dimensions, limit, buckets, ("at", "grain")))
    else:
        found = list(charges_between(dimensions, limit, start, end))
    spent: dict[float, float] = {}
    for one in found:
        leaves_at = reset_at or sum(one.key) + limit.window_s
        spent[leaves_at] = spent.get(leaves_at, 0) + one.amount
    return CountedUse(
        spent=tuple(sorted(spent.items())),
        reset_at=reset_at,
        last_at=last_at,
        calls=sum(one.calls for one in found),
        left_out=sum(one.unknown for one in found),
    )


def _finest(dimensions: Dimensions, limit: Limit, start: float, end: float) -> Q:
    grain = SECOND if counting_grain(limit) == MINUTE else QUARTER
    return Q(api=dimensions.api, grain=grain, at__gte=floor_to(start, grain), at__lt=end)


def charges_in(
    dimensions: Dimensions, limit: Limit, rows: Q, by: Sequence[str]
) -> Iterator[Charge]:
    """Yields a budget's charges in some of the rollups."""
    filters = calls_under(dimensions, Owner(None, None), limit)
    for key, one in priced(
        dimensions.api, apply_filters(ModelUsage.objects.filter(rows), filters), by
    ):
        if limit.counts == "dollars":
            yield Charge(key, one.billed, float(one.priced_usd), one.unpriced_calls)
        else:
            tokens = (one.input_tokens or 0) + (one.output_tokens or 0)
            yield Charge(key, one.billed, tokens, one.uncounted)
