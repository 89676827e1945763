"""Walks the URLconf as everyone, so that a new view cannot be left open."""

import re
import socket

import pytest
from django.http import HttpResponse
from django.test import Client
from django.urls import path, resolve

from dashboard import urls
from dashboard.models import Endpoint
from dashboard.users.keys import KeyForm
from dashboard.users.people import deactivate
from tests.support.recording import T0, add_api, call, record
from tests.support.team import person, signed_in
from tests.support.urls import routes

pytestmark = pytest.mark.django_db

ROLES = ("viewer", "responder", "admin")
KEYS = [use for use, _ in KeyForm.base_fields["use"].choices]

# Anyone may reach these. Those with a token check it themselves.
OPEN = {
    "healthz",
    "api/v1/",  # its documentation
    "api/v1/openapi.json",  # the shape of the JSON API, and no data
    "sign-in",
    "sign-out",
    "sign-on",
    "sign-on/done",
    "first-run/<token>",
    "demo/<token>",
    "password/<int:pk>/<token>",
}
FOR_RESPONDERS = {
    "alerts/silence",
    "alerts/silences/<int:pk>/end",
    "alerts/<int:pk>/close",
    "incidents/<int:pk>/acknowledge",
    "incidents/<int:pk>/notes",
}
READ_API = ("quotas", "status", "room", "usage", "refusals", "incidents", "alerts")
# These take a key: the method that each serves, and whom it lets in.
KEYED = {
    "ingest": ("post", {"send", "collect"}),
    "ingest/apis": ("get", {"send", "collect"}),
    "v1/traces": ("post", {"send", "collect"}),
    "collector/shipments": ("post", {"collect"}),
    "metrics": ("get", {"read"}),
    **{f"api/v1/{name}": ("get", {"read"}) for name in READ_API},
}


def path_of(route):
    """It names nothing that exists, so that a POST which gets through does no harm."""
    url = "/" + re.sub(r"<[^>]+>", "987654", route)
    assert resolve(url).route == route
    return url


def allowed(route, method):
    if route in KEYED:
        served, callers = KEYED[route]
        return callers if method == served else set()
    if (route, method) == ("incidents/<int:pk>.md", "get"):
        return {*ROLES, "read"}
    if route.startswith("settings/"):
        return {"admin"}
    if route in FOR_RESPONDERS:
        return {"responder", "admin"}
    # A viewer changes nothing but their own password, so any other view of theirs takes no POST.
    return set(ROLES) if method == "get" or route == "password" else set()


def gets_in(caller, route, method):
    response = getattr(caller, method)(path_of(route))
    by_role_alone = route in OPEN | FOR_RESPONDERS or route.startswith("settings/")
    turned_away = (401, 403) if by_role_alone else (401, 403, 405)
    to_sign_in = response.get("Location", "").startswith("/sign-in?next=")
    return not to_sign_in and response.status_code not in turned_away


@pytest.fixture
def callers(settings):
    made = {role: signed_in(person(role, role)) for role in ROLES}
    made["deactivated"] = signed_in(gone := person("gone", "admin"))
    deactivate(gone)
    keys = {"wrong key": "qm_" + "0" * 40}
    for use in KEYS:
        form = KeyForm({"name": use, "use": use})
        assert form.is_valid()
        keys[use] = form.save(T0)
    made |= {use: Client(headers={"Authorization": f"Bearer {key}"}) for use, key in keys.items()}
    with socket.socket() as no_proxy:
        no_proxy.bind(("127.0.0.1", 0))
        settings.PROXY_PORT = no_proxy.getsockname()[1]
        yield made | {"nobody": Client()}


def test_every_url_lets_in_exactly_whom_it_should(callers):
    assert OPEN | KEYED.keys() <= set(routes())
    found, expected = {}, {}
    for route in routes():
        for method in ("get", "post"):
            if route in OPEN:
                assert gets_in(callers["nobody"], route, method), route
                continue
            expected[route, method] = allowed(route, method)
            found[route, method] = {
                name for name, caller in callers.items() if gets_in(caller, route, method)
            }
    assert found == expected


def test_a_view_that_declares_no_role_is_refused_to_everyone(callers, settings):
    class Urls:
        urlpatterns = [path("undeclared", lambda request: HttpResponse()), *urls.urlpatterns]

    settings.ROOT_URLCONF = Urls
    assert {callers[role].get("/undeclared").status_code for role in ROLES} == {403}
    assert not gets_in(callers["nobody"], "undeclared", "get")


def test_an_apis_pages_link_to_settings_only_for_an_admin(callers):
    api = add_api("monday", proxied=False)
    record(api, call(api))
    endpoint = Endpoint.objects.get().get_absolute_url()
    for url in ("/", "/apis/api", "/apis/api/connect", endpoint):
        pages = {role: callers[role].get(url) for role in ROLES}
        assert {page.status_code for page in pages.values()} == {200}
        assert [role for role, page in pages.items() if 'href="/settings/' in page.text] == [
            "admin"
        ]
