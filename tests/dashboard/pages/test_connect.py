"""What the Connect page says of the latest call, and of the proxy's address."""

import pytest

from tests.support.recording import T0, add_api, call, record


@pytest.mark.parametrize(
    ("status", "error", "said"),
    [
        (200, None, "A call arrived"),
        (None, "unreachable", "got no answer from https://api.example.test (unreachable)"),
        (502, None, "failed with status 502"),
        (429, None, "refused because of a limit"),
    ],
)
def test_it_says_how_the_latest_call_ended(admin_client, status, error, said):
    api = add_api()
    record(api, call(api, status=500, at=T0 - 1), call(api, status=status, transfer_error=error))
    assert said in admin_client.get("/apis/api/connect").text


@pytest.mark.parametrize(
    ("given", "address"),
    [
        ({}, "http://127.0.0.1:8001/api"),
        ({"BEYOND_LOOPBACK": True}, "http://quotas.example.test:8001/qm_YOUR_KEY/api"),
        ({"PROXY_PORT": 0}, "http://COLLECTOR_HOST:8001/qm_YOUR_KEY/api"),
        ({"PROXY_URL": "https://proxy.example.test"}, "https://proxy.example.test/api"),
    ],
)
def test_behind_nginx_it_shows_where_the_proxy_answers(admin_client, settings, given, address):
    add_api()
    for name, value in (given | {"ALLOWED_HOSTS": ["*"]}).items():
        setattr(settings, name, value)
    page = admin_client.get("/apis/api/connect", headers={"Host": "quotas.example.test"}).text
    assert f"{address}@my-app" in page
    assert ("only programs on quotamark’s own machine" in page) == (not given)
