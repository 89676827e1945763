"""Importing a HAR file or an access log from a page."""

import os
import time

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_GET, require_http_methods

from dashboard.core.grains import MINUTE
from dashboard.core.period import whole_steps
from dashboard.models import Role, Upload
from dashboard.recording.uploads import STALLED_S, start_upload
from dashboard.ui.responses import redirect_page
from dashboard.usage.ranges import range_query
from dashboard.users.roles import requires


class ImportForm(forms.Form):
    file = forms.FileField(
        label="HAR file or access log",
        help_text="A HAR as a browser's network tab, mitmproxy, Charles or Insomnia saves it,"
        " or a log of nginx or Envoy in quotamark's format. Either may be gzipped.",
    )
    take_all = forms.BooleanField(required=False, label="Also take hosts that report no limit")


@requires(Role.ADMIN)
@require_http_methods(["GET", "POST"])
def import_page(request: HttpRequest) -> HttpResponse:
    form = ImportForm(request.POST, request.FILES) if request.method == "POST" else ImportForm()
    if not form.is_valid():
        return render(request, "pages/import.html", {"form": form})
    # The file holds secrets. Its name goes when this request ends, and its bytes when we close it.
    file = os.fdopen(os.dup(form.cleaned_data["file"].fileno()), "rb")
    upload = start_upload(file, take_all=form.cleaned_data["take_all"])
    return redirect_page(request, f"{request.path}/{upload.pk}")


@requires(Role.ADMIN)
@require_GET
def import_progress(request: HttpRequest, pk: int) -> HttpResponse:
    upload = get_object_or_404(Upload, pk=pk)
    if upload.api and upload.first_at and upload.last_at:
        messages.success(request, upload.message)
        minutes = whole_steps((upload.first_at, upload.last_at + 1), MINUTE)
        return redirect_page(
            request,
            f"{upload.api.get_absolute_url()}?{range_query(*minutes)}",
        )
    over = upload.step in (Upload.Step.DONE, Upload.Step.FAILED)
    stalled = not over and upload.updated_at < time.time() - STALLED_S
    return render(
        request,
        "pages/import_progress.html",
        {"upload": upload, "over": over, "stalled": stalled, "refresh_s": 1},
    )
