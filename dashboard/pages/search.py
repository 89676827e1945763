"""The results of the search box, which finds APIs, endpoints, clients and accounts."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_GET

from dashboard.models import Account, Api, Client, Endpoint, Role
from dashboard.ui.lists import matching, query_listing
from dashboard.users.roles import requires

RESULTS_A_PAGE = 10  # of each kind


@requires(Role.VIEWER)
@require_GET
def search_page(request: HttpRequest) -> HttpResponse:
    search = request.GET.get("q", "").strip()
    kinds = {"apis": (Api.objects.all(), ("slug", "base_url", "provider_name"))} | {
        f"{model.__name__.lower()}s": (
            model._default_manager.prefetch_related("api").order_by("-last_at", "pk"),
            (*model.SEARCHED, "api__slug"),
        )
        for model in (Client, Endpoint, Account)
    }
    found = (
        query_listing(request, kind, matching(rows, fields, search), fields, RESULTS_A_PAGE)
        for kind, (rows, fields) in kinds.items()
    )
    results = [one for one in found if one.count] if search else []
    return render(request, "pages/search.html", {"search": search, "results": results})
