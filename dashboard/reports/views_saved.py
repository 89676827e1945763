"""Saving, changing and sending reports."""

import time

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST

from dashboard.alerts.mail import MailError
from dashboard.reports.saving import DEFAULT_FORMATS, SavedReportForm, values_of
from dashboard.reports.schedule import send_latest
from dashboard.reports.views import asked_form, filled_in, zones
from dashboard.storage.models.alerts import Channel
from dashboard.storage.models.reports import SavedReport


@require_http_methods(["GET", "POST"])
def edit_report(request: HttpRequest, pk: int | None = None) -> HttpResponse:
    saved = None if pk is None else get_object_or_404(SavedReport, pk=pk)
    if saved:
        initial = {"range": "", **values_of(saved)}
    else:
        asked = asked_form(request)
        initial = filled_in(asked) if asked.is_valid() else {}
        initial["formats"] = DEFAULT_FORMATS
    form = SavedReportForm(request.POST or None, time.time(), saved, initial=initial)
    if form.is_valid():
        saved = form.save()
        messages.success(request, f"{saved} is saved.")
        return redirect(saved)
    context = {
        "form": form,
        "saved": saved,
        "zones": zones,
        "can_mail": Channel.objects.filter(type=Channel.Type.EMAIL).exists(),
    }
    return render(request, "reports/edit.html", context)


@require_POST
def send_now(request: HttpRequest, pk: int) -> HttpResponse:
    saved = get_object_or_404(SavedReport.objects.exclude(schedule=""), pk=pk)
    try:
        send_latest(saved, time.time())
    except MailError as fault:
        messages.error(request, f"{saved} was not sent. {fault}")
    else:
        messages.success(request, f"{saved} was sent to {', '.join(saved.recipients)}.")
    return redirect("reports")


@require_POST
def delete_report(request: HttpRequest, pk: int) -> HttpResponse:
    saved = get_object_or_404(SavedReport, pk=pk)
    saved.delete()
    messages.success(request, f"{saved} is deleted.")
    return redirect("reports")
