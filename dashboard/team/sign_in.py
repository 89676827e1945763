"""The links that let someone in without a password: the first run's, and the demo's."""

from django.conf import settings
from django.contrib.auth import login
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.forms import BaseUserCreationForm
from django.contrib.auth.models import User
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.crypto import constant_time_compare
from django.views.decorators.http import require_GET, require_http_methods

from dashboard.setup.people import first_run_token
from dashboard.storage.models import Installation


@login_not_required
@require_http_methods(["GET", "POST"])
@transaction.atomic
def first_run(request: HttpRequest, token: str) -> HttpResponse:
    if not constant_time_compare(token, first_run_token()):
        raise Http404
    list(Installation.objects.select_for_update())  # two visitors at once must not both get in
    if User.objects.exists():
        return redirect("overview")
    form: BaseUserCreationForm[User] = BaseUserCreationForm(request.POST or None)
    form.fields["username"].help_text = form.fields["password2"].help_text = ""
    form.fields["password1"].help_text = "At least 8 characters, and not a common one."
    if not form.is_valid():
        return render(request, "first_run.html", {"form": form})
    form.instance.is_superuser = True
    login(request, form.save())
    return redirect("overview")


@login_not_required
@require_GET
def demo(request: HttpRequest, token: str) -> HttpResponse:
    if not (settings.DEMO and constant_time_compare(token, first_run_token())):
        raise Http404
    login(request, User.objects.get(username="demo"), "django.contrib.auth.backends.ModelBackend")
    return redirect("overview")
