import pytest

from dashboard.setup.apis import ApiForm
from dashboard.setup.limits import LimitForm
from tests.support.recording import T0, add_api

pytestmark = pytest.mark.django_db


@pytest.mark.parametrize(
    ("typed", "saved"),
    [
        ({"slug": "copera"}, ("copera", "https://api.copera.ai/public/v1", "copera", "")),
        (
            {"slug": " Monday ", "plan": "Pro"},
            ("monday", "https://api.monday.com", "monday", "pro"),
        ),
        (
            {"slug": "gh", "base_url": " API.GitHub.com/ "},
            ("gh", "https://api.github.com", "github", ""),
        ),
        (
            {"slug": "x", "base_url": "http://[::1]:81/V1/"},
            ("x", "http://[::1]:81/V1", "generic", ""),
        ),
    ],
)
def test_an_api_as_people_type_it(typed, saved):
    form = ApiForm(typed)
    assert form.is_valid(), form.errors
    api = form.save(T0)
    assert (api.slug, api.base_url, api.provider_name, api.plan) == saved


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ({"slug": "mine"}, "Give the API's base URL"),
        ({"slug": "api", "base_url": "a.test"}, "already an API"),
        ({"slug": "healthz", "base_url": "a.test"}, "uses the name"),
        ({"slug": "a@b", "base_url": "a.test"}, "only letters"),
        ({"slug": "a", "base_url": "ftp://a.test"}, "starts with https"),
        ({"slug": "a", "base_url": "https://u:secret@a.test"}, "no user name"),
        ({"slug": "a", "base_url": "https://a.test?key=secret"}, "query"),
        ({"slug": "a", "base_url": "https://a.test:port"}, "not a URL"),
        ({"slug": "a", "base_url": "a.test", "provider": "nope"}, "no provider named nope"),
        ({"slug": "monday", "plan": "gold"}, "no plan named gold"),
    ],
)
def test_a_bad_api_names_its_cause(typed, cause):
    add_api()
    [[message]] = ApiForm(typed).errors.values()
    assert cause in message
    assert "secret" not in message


@pytest.mark.parametrize(
    ("size", "window", "saved"),
    [
        (" 5,000 ", "Per Hour", (5000, 3600, True)),
        ("5 000", "10s", (5000, 10, True)),
        ("100", "15 min", (100, 900, True)),
        ("100", "a day", (100, 86_400, False)),
        ("100", "month", (100, 30 * 86_400, False)),
        ("100", "30 days", (100, 30 * 86_400, True)),
    ],
)
def test_a_limit_as_people_type_it(size, window, saved):
    form = LimitForm({"size": size, "window": window}, add_api())
    assert form.is_valid(), form.errors
    limit = form.save(T0)
    assert (limit.size, limit.window_s, limit.sliding) == saved


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ({"size": "5.000"}, "no dot"),
        ({"size": "5,5"}, "whole number"),
        ({"window": "year"}, "Write the window"),
        ({"window": "100ms"}, "Write the window"),
        ({"window": "2 months"}, "second to a month"),
        ({"zone": "Mars/Base"}, "no time zone"),
        ({"reset_time": "00:07"}, "quarter-hour"),
        ({"window": "7 hours", "reset_time": "00:00"}, "divides a day"),
    ],
)
def test_a_bad_limit_names_its_cause(typed, cause):
    [[message]] = LimitForm({"size": "5", "window": "day", **typed}, add_api()).errors.values()
    assert cause in message
