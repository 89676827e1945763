"""Why an API can have no all-clear, though none of its gauges shows trouble."""

from collections.abc import Iterable, Iterator

from dashboard.core.grains import HOUR
from dashboard.models import Api
from dashboard.quotas.gauge import Gauge

UNWATCHED_S = HOUR


def has_unwatched(api: Api, now: float) -> bool:
    """Returns whether it has lately had more accounts or quotas than can have gauges."""
    return (api.unwatched_at or 0) > now - UNWATCHED_S


def blind_spots(api: Api, gauges: Iterable[Gauge], now: float) -> Iterator[str]:
    """Yields each reason as a clause."""
    if api.deriving_failed_at:
        yield f"{api.slug}'s quotas cannot be updated"
    if has_unwatched(api, now):
        yield f"{api.slug} has too many accounts or quotas, so some are not watched"
    if any(gauge.api == api and gauge.level.account_unknown for gauge in gauges):
        yield f"{api.slug}'s counts may be too low, as its credentials may share an account"
    if any(g.api == api and g.level.left_out and g.level.state == "unknown" for g in gauges):
        yield f"{api.slug} has a budget that leaves out many calls, whose cost is not known"
    if any(gauge.api == api and gauge.level.endpoints_unknown for gauge in gauges):
        yield f"{api.slug}'s counts may be too low, as a route hides which calls a limit covers"
