"""Downloading the Node hook, and adopting a host that hooks or spans have seen."""

from importlib.resources import files

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.views.decorators.http import require_GET, require_POST

from collector.finding import guess_api
from dashboard.catalog.discovery import add_found_api
from dashboard.models import Role, UnwatchedHost
from dashboard.users.roles import requires

NODE_HOOK = "quotamark-hook.mjs"


@requires(Role.VIEWER)
@require_GET
def node_hook(request: HttpRequest) -> HttpResponse:
    source = (files("collector") / "hook" / NODE_HOOK).read_bytes()
    headers = {"Content-Disposition": f'attachment; filename="{NODE_HOOK}"'}
    return HttpResponse(source, "text/javascript; charset=utf-8", headers=headers)


@requires(Role.ADMIN)
@require_POST
def adopt(request: HttpRequest, pk: int) -> HttpResponse:
    host = get_object_or_404(UnwatchedHost, pk=pk)
    guess = guess_api(host.origin)
    api = add_found_api(guess.base_url, guess.provider)
    host.delete()
    messages.success(request, f"Calls to {api.base_url} are recorded from now on.")
    return redirect("api-settings", api.slug)
