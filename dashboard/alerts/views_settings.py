"""The settings pages for channels, the public URL and thresholds."""

import time

from django.contrib import messages
from django.forms.models import model_to_dict
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_http_methods, require_POST

from dashboard.alerts.channel_form import ChannelForm, PublicUrlForm
from dashboard.alerts.composing import sample_message
from dashboard.alerts.delivering import send_test
from dashboard.alerts.forms import ThresholdsForm, quota_names
from dashboard.installation import public_url, site_url
from dashboard.models import Api, Channel, Role, SavedReport, Thresholds
from dashboard.ui.responses import local_path, show_secret
from dashboard.users.audit import log_change
from dashboard.users.roles import requires

DELIVERIES_SHOWN = 50


@requires(Role.ADMIN)
@require_http_methods(["GET", "POST"])
def add_channel(request: HttpRequest, channel_type: str) -> HttpResponse:
    if channel_type not in Channel.Type.values:
        raise Http404
    return _channel_page(request, Channel(type=channel_type))


@requires(Role.ADMIN)
@require_http_methods(["GET", "POST"])
def edit_channel(request: HttpRequest, pk: int) -> HttpResponse:
    return _channel_page(request, get_object_or_404(Channel, pk=pk))


def _channel_page(request: HttpRequest, channel: Channel) -> HttpResponse:
    form = ChannelForm(request.POST or None, channel, {"public_url": site_url(request)})
    if form.is_valid():
        form.save(time.time())
        messages.success(request, f"{channel.name} is saved. Send a test to be sure of it.")
        if form.made_secret:
            show_secret(request, "signing secret", form.made_secret)
        page = reverse("channel", args=[channel.pk])
        return redirect(local_path(request.GET.get("next", ""), page))
    log = channel.deliveries.order_by("-pk")[:DELIVERIES_SHOWN] if channel.pk else []
    context = {"channel": channel, "form": form, "deliveries": log}
    return render(request, "alerts/channel.html", context)


@requires(Role.ADMIN)
@require_POST
def try_channel(request: HttpRequest, pk: int) -> HttpResponse:
    channel, now = get_object_or_404(Channel, pk=pk), time.time()
    if error := send_test(channel, sample_message(channel, now), now):
        messages.error(request, f"The test failed. {error}")
    else:
        messages.success(request, f"{channel.name} accepted the test.")
    return redirect("channel", pk)


@requires(Role.ADMIN)
@require_POST
def remove_channel(request: HttpRequest, pk: int) -> HttpResponse:
    channel = get_object_or_404(Channel, pk=pk)
    with log_change(channel, *SavedReport.objects.filter(channel=channel)):
        channel.delete()
    messages.success(request, f"The channel {channel.name} is removed.")
    return redirect(f"{reverse('settings')}#channels")


@requires(Role.ADMIN)
@require_http_methods(["GET", "POST"])
def edit_public_url(request: HttpRequest) -> HttpResponse:
    form = PublicUrlForm(request.POST or None, initial={"public_url": site_url(request)})
    if not form.is_valid():
        return render(request, "alerts/public_url.html", {"form": form})
    warnings = form.save_public_url()
    messages.success(request, f"Links in messages lead to {public_url()}.")
    for warning in warnings:
        messages.warning(request, warning)
    return redirect(f"{reverse('settings')}#channels")


@requires(Role.ADMIN)
@require_http_methods(["GET", "POST"])
def edit_thresholds(request: HttpRequest, slug: str) -> HttpResponse:
    api = get_object_or_404(Api, slug=slug)
    stored = api.thresholds.filter(quota=request.GET.get("quota")).first()
    values = model_to_dict(stored) if stored else {}
    initial = {name: f"{v:g}" if isinstance(v, float) else v for name, v in values.items()}
    form = ThresholdsForm(request.POST or None, api, initial)
    names = quota_names(api, time.time())
    if not form.may_save(shown=stored):
        context = {"api": api, "form": form, "quota_names": sorted(names)}
        return render(request, "alerts/thresholds.html", context)
    quota = form.save().quota
    if quota and quota.lower() not in map(str.lower, names):
        messages.warning(request, f"Saved, but {slug} has no quota named {quota} so far.")
    else:
        messages.success(request, "The thresholds are saved.")
    return redirect("api-settings", slug)


@requires(Role.ADMIN)
@require_POST
def remove_thresholds(request: HttpRequest, pk: int) -> HttpResponse:
    row = get_object_or_404(Thresholds, pk=pk)
    with log_change(row):
        row.delete()
    messages.success(request, "Those thresholds are removed.")
    return redirect("api-settings", row.api.slug)
