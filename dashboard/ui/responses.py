"""What a view does once a form is sent: where it leads, and what it says there."""

from urllib.parse import urlsplit

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.http import url_has_allowed_host_and_scheme
from django_htmx.http import HttpResponseClientRedirect


def redirect_page(request: HttpRequest, url: str) -> HttpResponse:
    """Returns a redirect that replaces the whole page, even if htmx made the request."""
    return HttpResponseClientRedirect(url) if "HX-Request" in request.headers else redirect(url)


def local_path(url: str, otherwise: str = "/") -> str:
    """Returns a path on this site as it is, and `otherwise` for any other URL."""
    return url if url.startswith("/") and url_has_allowed_host_and_scheme(url, None) else otherwise


def form_page(request: HttpRequest) -> str:
    """Returns the path of the page that a form was sent from, or else the Overview's."""
    try:
        parts = urlsplit(request.headers.get("Referer", ""))
    except ValueError:
        return "/"
    return local_path(parts._replace(scheme="", netloc="").geturl())


def show_secret(request: HttpRequest, noun: str, secret: str) -> None:
    """Has the next page show a secret that was just made, with a button that copies it."""
    messages.success(request, f"Copy the {noun} now. It is not shown again.")
    messages.success(request, secret, extra_tags="secret")
