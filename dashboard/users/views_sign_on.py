"""The views that lead to the OpenID provider and back, and the page of its settings."""

import logging
from datetime import timedelta
from typing import cast
from urllib.parse import urlencode

from django.contrib import messages
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.models import User
from django.forms import model_to_dict
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_GET, require_http_methods

from dashboard.installation import site_url
from dashboard.models import Role, SignOn
from dashboard.ui.responses import local_path
from dashboard.users.audit import logged_as
from dashboard.users.people import PersonError, role_of, uses_sign_on
from dashboard.users.provider import ProviderError, read_claims, redirect_to_provider
from dashboard.users.roles import requires
from dashboard.users.sign_in import start_session
from dashboard.users.sign_on import SignOnForm, admit, replace_sign_on

SESSION_LASTS = timedelta(hours=12)  # then the provider is asked again, and may say no
_NEXT = "after_sign_on"
_PENDING = "pending_sign_on"  # settings that are saved once their admin has signed in with them

log = logging.getLogger(__name__)


def _redirect_url(request: HttpRequest) -> str:
    return site_url(request) + reverse("sign-on-done")


def _back_to_sign_in(request: HttpRequest, error: ProviderError | PersonError) -> HttpResponse:
    if isinstance(error, ProviderError):
        # Anyone can put text in the provider's answer, so it goes to the log and not on our page.
        log.warning("Single sign-on failed: %r", str(error))
        messages.error(request, "Single sign-on failed. Try again. The server’s log says why.")
    else:
        messages.error(request, str(error))
    query = urlencode({"next": request.session.pop(_NEXT, "/"), "refused": 1})
    return redirect(f"{reverse('sign-in')}?{query}")


@login_not_required
@require_GET
def start(request: HttpRequest) -> HttpResponse:
    sign_on = get_object_or_404(SignOn)
    request.session[_NEXT] = local_path(request.GET.get("next", ""))
    request.session.pop(_PENDING, None)
    try:
        return redirect_to_provider(
            request, sign_on, _redirect_url(request), choose_account="choose" in request.GET
        )
    except ProviderError as error:
        return _back_to_sign_in(request, error)


@login_not_required
@require_GET
def finish(request: HttpRequest) -> HttpResponse:
    sign_on = get_object_or_404(SignOn)
    pending = request.session.pop(_PENDING, None)
    if pending and role_of(request.user) == Role.ADMIN:
        return _save_pending(request, SignOn(**pending))
    try:
        claims = read_claims(request, sign_on)
        with logged_as("single sign-on"):
            user = admit(sign_on, claims)
    except (ProviderError, PersonError) as error:
        return _back_to_sign_in(request, error)
    response = start_session(request, user, request.session.pop(_NEXT, "/"))
    request.session.set_expiry(timezone.now() + SESSION_LASTS)
    return response


def _save_pending(request: HttpRequest, new: SignOn) -> HttpResponse:
    admin = cast(User, request.user)
    try:
        claims = read_claims(request, new)
        with logged_as(admin.username):
            replace_sign_on(new, admin, claims)
    except ProviderError as error:
        log.warning("Single sign-on failed with new settings: %r", str(error))
        cause = "You could not sign in with the new settings. The server’s log says why."
        messages.error(request, f"Nothing was saved. {cause}")
    except PersonError as error:
        messages.error(request, f"Nothing was saved. {error}")
    else:
        messages.success(request, "You signed in with the new settings, and they are saved.")
    return redirect("sign-on-settings")


@requires(Role.ADMIN)
@require_http_methods(["GET", "POST"])
def sign_on_settings(request: HttpRequest) -> HttpResponse:
    admin = cast(User, request.user)
    current, turning_off = SignOn.objects.first(), "off" in request.POST
    redirect_url = _redirect_url(request)
    form = SignOnForm(None if turning_off else request.POST or None, current, redirect_url)
    try:
        if turning_off or form.is_valid():
            new = None if turning_off else form.instance
            # Only a sign-in proves the settings, and this admin has no password to fall back on.
            if new and current and uses_sign_on(admin) and not new.asks_like(current):
                request.session[_PENDING] = model_to_dict(new)
                return redirect_to_provider(request, new, redirect_url)
            replace_sign_on(new, admin)
            messages.success(request, f"Single sign-on is {'off' if turning_off else 'on'}.")
            return redirect("people")
    except PersonError as error:
        messages.error(request, str(error))
    except ProviderError as error:
        messages.error(request, f"Nothing was saved, since the provider failed: {error}")
    context = {"form": form, "current": current, "redirect_url": redirect_url}
    return render(request, "users/sign_on.html", context)
