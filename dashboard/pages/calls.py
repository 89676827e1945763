"""Single calls, newest first."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_GET

from dashboard.catalog.dimensions import Dimensions
from dashboard.core.period import Period, Span
from dashboard.models import Api, Name, Outcome, Role, StoredCall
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
from dashboard.usage.failures import error_codes
from dashboard.usage.ranges import read_range
from dashboard.usage.totals import Filters, usage_total
from dashboard.users.roles import requires

CALLS_A_PAGE = 50
MAX_PAGE = 2000


class Status(NamedTuple):
    """A choice of the status filter."""

    label: str
    calls: int
    filters: Filters


def page_number(request: HttpRequest) -> int:
    text = request.GET.get("page", "")
    return min(max(1, int(text[:9])), MAX_PAGE) if text.isdecimal() else 1


def latest_calls(
    dimensions: Dimensions, period: Period, filters: Filters, count: int
) -> Sequence[Any]:
    return _named(
        dimensions, latest_call_ids(dimensions.api, period.start, period.end, filters, count)
    )


def _named(dimensions: Dimensions, ids: Sequence[int]) -> Sequence[Any]:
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
    left_out = _left_out(request, dimensions)
    filters = dict(team_filters(request, [dimensions], filters_of(dimensions, chosen)))
    narrowings: list[Filters] = [{one: ids for one, (_, ids) in left_out.items()}]
    if gauge:
        spent = spending_by_quarter(dimensions, gauge, period.start, period.end, now)
        narrowings.append(calls_spending(dimensions, gauge, spent))
    for dimension, ids in (item for one in narrowings for item in one.items()):
        filters[dimension] = sorted({*filters.get(dimension, ids)} & {*ids})
    statuses = _statuses(dimensions, shown.span, filters)
    status = statuses.get(request.GET.get("status", ""), statuses[""])
    skip = (page - 1) * CALLS_A_PAGE
    # One more than a page tells whether there is a next one, as the count has pruned calls too.
    wanted = min(skip + CALLS_A_PAGE + 1, status.calls)
    ids = latest_call_ids(api, *shown.span, {**filters, **status.filters}, wanted)[skip:]
    context = {
        "api": api,
        "range": shown,
        "gauge": gauge,
        "names": name_choices(request, dimensions),
        "teams": team_choices(request),
        "chosen": chosen,
        "left_out": [name for names, _ in left_out.values() for name in names],
        "statuses": statuses,
        "status": status,
        "some_pruned": len(ids) + skip < wanted and (page == 1 or ids),
        "calls": _named(dimensions, ids[:CALLS_A_PAGE]),
        "page": page,
        "more": len(ids) > CALLS_A_PAGE,
    }
    return render(request, "pages/calls.html", context)


def _left_out(
    request: HttpRequest, dimensions: Dimensions
) -> dict[str, tuple[list[Name], list[int]]]:
    """Returns the names that a chart's layer of others leaves out, and the ids of all the rest."""
    found = {}
    for dimension in ("endpoint", "client"):
        names, typed = dimensions.of(dimension), request.GET.getlist(f"not_{dimension}")
        if left_out := {names[pk] for pk in list(names.rows) if str(pk) in typed}:
            rest = [pk for pk in list(names.rows) if names[pk] not in left_out]
            found[dimension] = sorted(left_out, key=str), rest
    return found


def _statuses(dimensions: Dimensions, span: Span, filters: Filters) -> dict[str, Status]:
    """Returns the choices of the status filter, counted from the rollups."""
    totals = usage_total(dimensions, *span, filters)
    accepted, refused, error = [Outcome.OK], [Outcome.REFUSED], [Outcome.ERROR]
    errors: Counter[int] = Counter()
    for one in error_codes(dimensions.api, *span, filters):
        errors[one["status"]] += one["calls"]
    return {
        "": Status("Any status", totals.calls, {}),
        "accepted": Status("Accepted", totals.accepted, {"outcome": accepted}),
        "refused": Status("Refused", totals.refused, {"outcome": refused}),
        "error": Status("Errors", totals.errors, {"outcome": error}),
        "served": Status(
            "Accepted and errors", totals.calls - totals.refused, {"outcome": accepted + error}
        ),
    } | {
        str(code): Status(f"Error {code}", errors[code], {"outcome": error, "status": [code]})
        for code in sorted(filter(None, errors))
    }
