"""The tokens and spend of an API's page."""

from typing import Any

from django.http import HttpRequest

from dashboard.core.period import Period
from dashboard.models import Api
from dashboard.reports.usage import Report
from dashboard.ui.lists import listing
from dashboard.usage.spend import total_of

GROUPS = ("model", "client", "team", "day")


def spend_section(request: HttpRequest, api: Api, period: Period) -> dict[str, Any] | None:
    """Returns what `partials/spend.html` shows, or None if no model was called in the period."""
    group = next((one for one in GROUPS if one == request.GET.get("spend")), GROUPS[0])
    lines = Report(period.start, period.end, period.zone, [], [api]).model_lines([group])
    if not lines:
        return None
    if group != "day":
        lines.sort(key=lambda line: -line.spend.priced_usd)
    rows = [(line.names[group], line.spend) for line in lines]
    return {
        "group": group,
        "groups": GROUPS,
        "total": total_of(line.spend for line in lines),
        "rows": listing(request, "spend", rows, lambda row: row[0]),
    }
