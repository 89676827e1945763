"""The chart of an incident, on its page and on its card."""

from datetime import UTC
from typing import Any
from urllib.parse import urlencode

from django.urls import reverse
from django.utils import timezone

from dashboard.catalog.dimensions import Dimensions
from dashboard.core.grains import MINUTE, QUARTER, SECOND
from dashboard.core.period import Span, make_period, whole_steps
from dashboard.incidents.diagnosis import Diagnosis
from dashboard.incidents.evidence import Evidence
from dashboard.models import Incident
from dashboard.quotas.charts import gauge_chart, kept_briefly
from dashboard.quotas.gauge import gauge_of
from dashboard.quotas.identity import Owner, calls_under
from dashboard.ui.charts import count_chart, small_chart
from dashboard.usage.calls import are_kept
from dashboard.usage.charts import named_layers, with_refusals
from dashboard.usage.coverage import gaps_between
from dashboard.usage.totals import calls_by_bar, usage_series

MARGIN_S = 10 * MINUTE
CHART_MARGIN_S = 15
# A chart shows the longer of these at most, so that a burst keeps its shape.
MOST_WINDOWS = 4
LONGEST_FINE_S = 20 * MINUTE


def incident_span(incident: Incident, evidence: Evidence, now: float) -> Span:
    """Returns the range of the pages that it links to: all of it, and the time around it."""
    start = min(evidence.first.start or now, incident.started_at - MARGIN_S)
    end = min(now, (incident.ended_at or now) + MARGIN_S)
    return whole_steps((start, max(end, incident.last_refused_at + 1)), MINUTE)


def incident_chart(diagnosis: Diagnosis, now: float) -> dict[str, Any]:
    """Returns what `ui/chart.html` shows: the quota's use, or else the calls, by client."""
    dimensions, incident = diagnosis.dimensions, diagnosis.incident
    api, gauge = dimensions.api, gauge_of(dimensions, incident.quota_id, now)
    span, zone = _chart_span(incident, diagnosis.evidence, now), timezone.get_current_timezone()
    is_kept = are_kept(api, *span, now)
    period = make_period(*span, zone)
    if not is_kept:
        period = make_period(*whole_steps(span, QUARTER), zone, QUARTER)
    owner = {"account": incident.account_id, "endpoint": incident.endpoint_id}
    narrowing = urlencode({dimension: pk for dimension, pk in owner.items() if pk})
    is_concurrent = incident.kind == "concurrency"
    if gauge and (gauge.has_figures or (is_concurrent and is_kept)):
        chart = gauge_chart(dimensions, gauge, period, now)
    else:
        period = make_period(*span, zone, SECOND) if is_kept else period
        filters = calls_under(dimensions, Owner(incident.account, incident.endpoint), None)
        calls = calls_by_bar(dimensions, period, "client", filters)
        gaps = gaps_between(api, period.start, period.end, now)
        chart = count_chart(period, named_layers(dimensions, "client", calls), "calls", gaps, now)
        chart = with_refusals(chart, usage_series(api, period, filters))
        chart["title"] = "Calls by client"
    gauge = gauge if gauge and gauge.has_figures else None
    calls_query = f"quota={gauge.id}" if gauge else narrowing
    return {
        "gauge": gauge,
        "chart": chart,
        "narrowing": narrowing,
        "calls_url": f"{reverse('calls', args=[api.slug])}?{calls_query}",
        "range_url": (gauge or api).get_absolute_url(),  # an incident's own range is fixed
    }


def small_incident_chart(incident: Incident, now: float) -> dict[str, Any] | None:
    def draw() -> dict[str, Any] | None:
        diagnosis = Diagnosis(Dimensions(incident.api), incident)
        return small_chart(incident_chart(diagnosis, now)["chart"])

    return kept_briefly(f"incident-{incident.pk}", now, draw)


def _chart_span(incident: Incident, evidence: Evidence, now: float) -> Span:
    """Returns the window that was used up and what followed.

    Of an incident too long for its bursts to show, that is the start, or the end while it is open.
    """
    opened_at = min(evidence.first.start or now, incident.started_at)
    length_s = max(evidence.window_s or 0, incident.started_at - opened_at)
    margin_s = max(CHART_MARGIN_S, length_s / 20)
    longest_s = max(LONGEST_FINE_S, MOST_WINDOWS * length_s)
    refused_until = max(incident.last_refused_at, incident.resets_at or 0)
    start = opened_at - margin_s
    end = max(min(now, refused_until + 2 * margin_s), incident.last_refused_at) + 1
    if not incident.long and end > start + longest_s:
        if not incident.ended_at:
            start = max(start, min(end, incident.last_refused_at + longest_s / 2) - longest_s)
        end = start + longest_s
    return whole_steps((start, end), min(make_period(start, end, UTC, SECOND).step, QUARTER))
