"""Single calls, newest first."""

import time
from collections.abc import Sequence
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_GET

from dashboard.analysis.period import Period
from dashboard.pages.ranges import read_range
from dashboard.pages.tables import chosen_names, only_of, with_names
from dashboard.storage.aliases import Names
from dashboard.storage.models import Api
from dashboard.storage.usage import Only, calls_between, narrowed

CALLS_A_PAGE = 50
MAX_PAGE = 2000


def page_number(request: HttpRequest) -> int:
    text = request.GET.get("page", "")
    return min(max(1, int(text[:9])), MAX_PAGE) if text.isdecimal() else 1


def latest_calls(names: Names, period: Period, only: Only, page: int = 1) -> Sequence[Any]:
    """A page of them, and one more if there is a next page. Counting them all would be slow."""
    calls = narrowed(calls_between(names.api, period.start, period.end), only).order_by(
        "-started_at"
    )
    return with_names(names, calls[(page - 1) * CALLS_A_PAGE : page * CALLS_A_PAGE + 1])


@require_GET
def calls_page(request: HttpRequest, slug: str) -> HttpResponse:
    api = get_object_or_404(Api, slug=slug)
    names, page = Names(api), page_number(request)
    shown = read_range(request, [api], time.time())
    chosen = chosen_names(request, names)
    calls = latest_calls(names, shown.period, only_of(names, chosen), page)
    context = {
        "api": api,
        "range": shown,
        "chosen": chosen,
        "calls": calls[:CALLS_A_PAGE],
        "page": page,
        "more": len(calls) > CALLS_A_PAGE,
    }
    return render(request, "calls.html", context)
