import time

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_GET

from dashboard.catalog.dimensions import Dimensions
from dashboard.ingest.listing import span_notes
from dashboard.ingest.polls.summary import is_only_polled, summaries
from dashboard.models import Api, Name, Role
from dashboard.pages.gauges import gauge_lists
from dashboard.pages.spend import spend_section
from dashboard.pages.tables import breakdown_of, errors_by_code, joined_counts, usage_table
from dashboard.pages.traffic import traffic
from dashboard.pages.warnings import open_incidents, warnings_of
from dashboard.quotas.gauge import gauges_of
from dashboard.quotas.history import peak_shares
from dashboard.usage.ranges import read_range
from dashboard.users.roles import requires

INCIDENTS_SHOWN = 5
WARNINGS_SHOWN = 3


@requires(Role.VIEWER)
@require_GET
def api_page(request: HttpRequest, slug: str) -> HttpResponse:
    api, now = get_object_or_404(Api, slug=slug), time.time()
    dimensions = Dimensions(api)
    shown = read_range(request, [api], now)
    period = shown.period
    gauges = gauges_of(dimensions, now)
    peaks = peak_shares(dimensions.api, gauges, period.start, period.end)
    counted_peaks: dict[Name, float] = {}
    for gauge, share in peaks.items():
        if gauge.state.count and gauge.endpoint:
            endpoint = dimensions.endpoints[gauge.endpoint.pk]
            counted_peaks[endpoint] = max(share, counted_peaks.get(endpoint, 0))
    breakdown = breakdown_of(dimensions, period)
    incidents = open_incidents(api, now)
    context = {
        **traffic(dimensions, shown, now, breakdown),
        **gauge_lists(request, gauges, peaks, period),
        "incidents": incidents[:INCIDENTS_SHOWN],
        "open_count": len(incidents),
        "warnings": warnings_of(gauges, incidents)[:WARNINGS_SHOWN],
        "spend": spend_section(request, api, period),
        "endpoints": usage_table(request, breakdown, "endpoint", peaks=counted_peaks),
        "clients": usage_table(request, breakdown, "client"),
        "accounts": usage_table(request, breakdown, "account", joined=joined_counts(dimensions)),
        "errors": errors_by_code(request, dimensions, period, None),
        "spans": span_notes(api, period.start),
        "polls": summaries(api),
        "only_polled": is_only_polled(api),
    }
    return render(request, "pages/api.html", context)
