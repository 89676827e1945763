"""Single calls, newest first."""

import time
from collections.abc import Sequence
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_GET

from dashboard.catalog.dimensions import Dimensions
from dashboard.core.period import Period
from dashboard.models import Api, Role, StoredCall
from dashboard.pages.gauges import calls_spending
from dashboard.pages.tables import (
    chosen_names,
    filters_of,
    id_in,
    name_choices,
    team_choices,
    team_filters,
    with_names,
)
from dashboard.quotas.gauge import gauge_of
from dashboard.quotas.ledger import spending_by_quarter
from dashboard.usage.calls import latest_call_ids
from dashboard.usage.ranges import read_range
from dashboard.usage.totals import Filters
from dashboard.users.roles import requires

CALLS_A_PAGE = 50
MAX_PAGE = 2000


def page_number(request: HttpRequest) -> int:
    text = request.GET.get("page", "")
    return min(max(1, int(text[:9])), MAX_PAGE) if text.isdecimal() else 1


def latest_calls(
    dimensions: Dimensions, period: Period, filters: Filters, count: int, skip: int = 0
) -> Sequence[Any]:
    ids = latest_call_ids(dimensions.api, period.start, period.end, filters, skip + count)[skip:]
    found = StoredCall.objects.in_bulk(ids)
    return with_names(dimensions, [found[pk] for pk in ids if pk in found])


@requires(Role.VIEWER)
@require_GET
def calls_page(request: HttpRequest, slug: str) -> HttpResponse:
    api = get_object_or_404(Api, slug=slug)
    dimensions, page, now = Dimensions(api), page_number(request), time.time()
    shown = read_range(request, [api], now)
    period = shown.period
    chosen = chosen_names(request, dimensions)
    gauge = gauge_of(dimensions, id_in(request, "quota"), now)
    filters = dict(team_filters(request, [dimensions], filters_of(dimensions, chosen)))
    if gauge:
        spent = spending_by_quarter(dimensions, gauge, period.start, period.end, now)
        for dimension, ids in calls_spending(dimensions, gauge, spent).items():
            filters[dimension] = (
                [pk for pk in filters[dimension] if pk in ids] if dimension in filters else ids
            )
    # One more than a page tells whether there is a next one. Counting them all would be slow.
    skip = (page - 1) * CALLS_A_PAGE
    calls = latest_calls(dimensions, period, filters, CALLS_A_PAGE + 1, skip)
    context = {
        "api": api,
        "range": shown,
        "gauge": gauge,
        "names": name_choices(dimensions),
        "teams": team_choices(request),
        "chosen": chosen,
        "calls": calls[:CALLS_A_PAGE],
        "page": page,
        "more": len(calls) > CALLS_A_PAGE,
    }
    return render(request, "pages/calls.html", context)
