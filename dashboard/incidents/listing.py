"""The list of incidents, open and past."""

import time
from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_GET

from dashboard.incidents.open import open_incidents, refused_summary
from dashboard.models import Account, Api, Incident, Name, Role
from dashboard.ui.lists import ROWS_A_PAGE, Listing, query_listing
from dashboard.users.roles import requires

REFRESH_S = 5
_SEARCHED = (
    *("api__slug", "limit_title", "which"),
    *(f"account__{field}" for field in Account.SEARCHED),
    *(f"counts__{one}__{field}" for one in ("client", "endpoint") for field in Name.SEARCHED),
)


@requires(Role.VIEWER)
@require_GET
def incidents_page(request: HttpRequest) -> HttpResponse:
    now, apis = time.time(), list(Api.objects.all())
    api = next((one for one in apis if one.slug == request.GET.get("api")), None)
    whose = [api] if api else apis
    past = Incident.objects.filter(api__in=whose, ended_at__isnull=False)
    context = {
        "apis": apis,
        "api": api,
        "refused": api and refused_summary(api, now),
        "open": incident_listing(request, "open", open_incidents(now, api__in=whose)),
        "past": incident_listing(request, "past", past.order_by("-started_at", "-pk")),
        "refresh_s": REFRESH_S,
    }
    return render(request, "incidents/incidents.html", context)


def incident_listing(
    request: HttpRequest, name: str, incidents: QuerySet[Incident], size: int = ROWS_A_PAGE
) -> Listing[Any]:
    """Returns a page of incidents, for `incidents/list.html`."""
    rows = incidents.defer("evidence").prefetch_related("api", "account", "endpoint", "parts")
    return query_listing(request, name, rows, _SEARCHED, size)
