"""Every quota now, as plain rows."""

from dashboard.reports.usage import Row
from dashboard.storage.aliases import Names
from dashboard.storage.gauges import gauges_of
from dashboard.storage.models import Api

STATUS_COLUMNS = ("api", "account", "quota", "limit", "remaining", "state", "basis")


def status_rows(now: float) -> list[Row]:
    gauges = [gauge for api in Api.objects.all() for gauge in gauges_of(Names(api), now)]
    return [
        {
            "api": gauge.api.slug,
            "account": str(gauge.account or "all accounts"),
            "quota": gauge.title,
            "limit": _tidy(gauge.level.limit),
            "remaining": _tidy(gauge.level.remaining),
            "state": gauge.level.state,
            "basis": gauge.basis,
        }
        for gauge in sorted(gauges, key=lambda gauge: gauge.risk)
    ]


def _tidy(number: float | None) -> float | None:
    return int(number) if number is not None and number % 1 == 0 else number
