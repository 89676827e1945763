"""The Settings page, which gathers its sections from several packages."""

import time

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST

from dashboard.alerts.listing import channels_context
from dashboard.catalog.forward_proxy import uncertified_hosts
from dashboard.core.grains import DAY
from dashboard.ingest.listing import sources_context
from dashboard.installation import site_url
from dashboard.models import Api, ForwardProxy, Key, Machine, RejectedBatch, Role
from dashboard.ui.lists import query_listing
from dashboard.ui.responses import show_secret
from dashboard.usage.coverage import calls_dropped_since, is_covered
from dashboard.users.keys import KeyForm, example_call, revoke_key
from dashboard.users.roles import requires

ROWS_A_PAGE = 10
REJECTED_BATCHES_SHOWN = 10


@requires(Role.ADMIN)
@require_http_methods(["GET", "POST"])
def settings_page(request: HttpRequest) -> HttpResponse:
    now = time.time()
    key_form = KeyForm(request.POST or None)
    if key_form.is_valid():
        show_secret(request, "key", key_form.save(now))
        return redirect(f"{request.path}#top")
    apis = query_listing(request, "apis", Api.objects.all(), ("slug", "base_url"), ROWS_A_PAGE)
    forward_proxy = ForwardProxy.current()
    context = {
        "apis": apis,
        "api_rows": [
            (api, is_covered(api, now), calls_dropped_since(api, now - DAY)) for api in apis.page
        ],
        "machines": Machine.objects.filter(seen_at__gt=now - DAY).order_by("name"),
        "keys": query_listing(request, "keys", Key.objects.order_by("name"), ["name"], ROWS_A_PAGE),
        "forward_proxy": forward_proxy,
        "uncertified_hosts": uncertified_hosts(forward_proxy),
        "key_form": key_form,
        "example_call": example_call(site_url(request)),
        "rejected_batches": RejectedBatch.objects.defer("encoded").order_by("-at")[
            :REJECTED_BATCHES_SHOWN
        ],
        **sources_context(request, now),
        **channels_context(),
    }
    return render(request, "pages/settings.html", context)


@requires(Role.ADMIN)
@require_POST
def revoke(request: HttpRequest, pk: int) -> HttpResponse:
    key = get_object_or_404(Key, pk=pk)
    revoke_key(key)
    messages.success(request, f"The key {key.name} no longer works.")
    return redirect("settings")
