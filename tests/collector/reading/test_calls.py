import hashlib
import hmac
from math import inf

import msgspec
import pytest

from collector.providers import PROVIDERS, Provider
from collector.reading import describe, explain, needs_request_body, response_bytes_needed
from collector.settings import WatchedApi
from tests.cases import KEY, NOW, exchange, read

URL = "https://api.example.test"


def counts(limit, remaining, reset, **more):
    figures = {"Limit": limit, "Remaining": remaining, "Reset": reset} | more
    return {f"X-RateLimit-{word}": str(value) for word, value in figures.items()}


def test_one_credential_can_have_two_quotas():
    (core,) = read(headers=counts(5000, 4700, 1803898800, Resource="core")).readings
    (search,) = read(headers=counts(30, 28, 1803895260, Resource="search")).readings
    assert (core.quota, core.remaining, core.per_endpoint) == ("core", 4700, False)
    assert (search.quota, search.remaining, search.reset_at) == ("search", 28, NOW + 60)


def test_zero_is_a_reading():
    headers = {"x-ratelimit-limit-tokens": "90000", "x-ratelimit-remaining-tokens": "0"}
    call = read(headers=headers | {"x-ratelimit-reset-tokens": "50s"})
    assert [(each.remaining, each.reset_at) for each in call.readings] == [(0, NOW + 50)]
    assert call.failure is None


def test_a_header_without_a_number_is_no_reading():
    good = read(headers={"RateLimit-Limit": "200;w=21600", "RateLimit-Remaining": "150;w=21600"})
    bad = read(headers={"RateLimit-Limit": ";w=21600", "RateLimit-Remaining": ";w=21600"})
    assert [(r.limit, r.remaining, r.window_s) for r in good.readings] == [(200, 150, 21600)]
    assert (bad.status, bad.readings) == (200, ())


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("You have exceeded a secondary rate limit. Slow down and try later.", "secondary"),
        ("This token may not read that project.", None),
    ],
)
def test_a_403_may_be_a_limit(message, kind):
    call = read(URL, 403, counts(5000, 4100, 60), {"message": message})
    assert (call.failure.kind, call.failure.wait_s, call.failure.message) == (kind, None, message)
    assert call.readings[0].remaining == 4100


def test_a_refusal_may_have_status_200():
    body = {"errors": [{"type": "RATE_LIMITED", "message": "Rate limit exceeded."}]}
    failure = read(f"{URL}/graphql", 200, counts(5000, 0, 1803895800), body, method="POST").failure
    assert (failure.kind, failure.wait_s, failure.code) == ("requests", 600, "RATE_LIMITED")


def test_a_429_may_mean_billing():
    body = {"error": {"code": "insufficient_quota", "message": "No credit is left."}}
    assert read(URL, 429, body=body).failure.kind == "billing"
    assert read(URL, 429, counts(5, 0, 60), body).failure.wait_s is None
    assert "Add credit" in describe(exchange(URL, 429, body=body), None)


def test_a_failure_keeps_its_limit_and_request_id_headers():
    kept = {"retry-after": "5", "x-ratelimit-limit": "100", "x-request-id": "a1B2c3D4" * 4}
    call = read(f"{URL}?size=100", 429, kept | {"Set-Cookie": "a=b", "Server": "x"})
    assert dict(call.failure.headers) == kept


@pytest.mark.parametrize(
    ("fields", "code", "weight"),
    [
        ({"status": None, "transfer_error": "refused", "sent": False}, "refused", 0),
        ({"status": None}, "no_response", 1),
        ({"status": 200, "transfer_error": "cut_off"}, "cut_off", 1),
        ({"status": 502}, "502", 1),
        ({"url": f"{URL}/graphql", "body": {"errors": [{}]}}, "error", 1),
    ],
)
def test_an_error_is_a_failure_with_no_kind(fields, code, weight):
    call = read(**fields)
    assert (call.failure.code, call.failure.kind, call.weight) == (code, None, weight)


def test_an_empty_list_of_errors_is_a_success():
    assert read(f"{URL}/graphql", body={"data": {}, "errors": []}, method="POST").failure is None


@pytest.mark.parametrize(
    ("reset", "headers", "source", "read_at", "reset_at"),
    [
        pytest.param(60, {"Age": "40"}, "proxy", -40, 20, id="cached"),
        pytest.param(NOW + 60, {"Date": "09:59:58"}, "proxy", 0, 60, id="latency"),
        pytest.param(NOW - 240, {"Date": "09:55:00"}, "proxy", 0, 60, id="its clock is behind"),
        pytest.param(NOW + 360, {"Date": "10:05:00"}, "proxy", 0, 60, id="its clock is ahead"),
        pytest.param(NOW + 60, {"Date": "09:55:00", "X-Cache": "HIT"}, "proxy", -300, 60, id="hit"),
        pytest.param(
            NOW + 60,
            {"Date": "09:59:20", "Cache-Control": "private, max-age=60"},
            "import",
            -40,
            60,
            id="a browser's cache",
        ),
    ],
)
def test_times_are_put_on_our_clock(reset, headers, source, read_at, reset_at):
    if "Date" in headers:
        headers = headers | {"Date": f"Mon, 01 Mar 2027 {headers['Date']} GMT"}
    call = read(headers=counts(9, 5, reset) | headers, source=source)
    assert (call.read_at - NOW, call.readings[0].reset_at - NOW) == (read_at, reset_at)
    assert call.readings[0].cost == (None if read_at else 1)


@pytest.mark.parametrize(
    ("headers", "query", "credential"),
    [
        ({"Authorization": "Bearer abc"}, "key=other", "abc"),
        ({"Authorization": "token  abc"}, "", "abc"),
        ({"Authorization": "abc"}, "", "abc"),
        ({"X-Api-Key": "abc"}, "", "abc"),
        ({}, "page=2&KEY=a%2Bc", "a+c"),
        ({"Authorization": 'OAuth oauth_nonce="1", oauth_token="abc"'}, "", "abc"),
        ({"Authorization": "AWS4-HMAC-SHA256 Credential=abc/20270301/s3, Signature=1"}, "", "abc"),
        ({}, "X-Amz-Credential=abc%2F20270301&X-Amz-Signature=1", "abc"),
    ],
)
def test_a_credential_is_hashed_and_then_keyed(headers, query, credential):
    expected = hmac.new(KEY, hashlib.sha256(credential.encode()).digest(), "sha256").hexdigest()
    assert read(f"{URL}/?{query}", request_headers=headers).credential == expected


def test_a_call_may_have_no_credential():
    assert read(f"{URL}/?monkey=1", request_headers={"Authorization": " "}).credential is None


@pytest.mark.parametrize(
    ("agent", "client", "named"),
    [
        ("", "unknown", False),
        ("python-requests/2.32.3", "python-requests", False),
        ("curl/8.5.0", "curl", False),
        ("Go-http-client/1.1", "Go-http-client", False),
        ("OpenAI/Python 2.32.0", "OpenAI/Python", False),
        ("Stripe/v1 PythonBindings/7.0.0", "Stripe PythonBindings", False),
        (
            "Boto3/1.34.0 md/Botocore#1.34.0 ua/2.0 os/linux#6.1 Botocore/1.34",
            "Boto3 Botocore",
            False,
        ),
        ("billing-sync/3.1 (ops@example.test)", "billing-sync", True),
        ("s3-backup-1.2.3", "s3-backup", True),
        ("Mozilla/5.0 (X11) AppleWebKit/537.36 Chrome/120.0 Safari/537.36", "Chrome", True),
        ("Mozilla/5.0 (compatible; StockBot/2.1)", "StockBot", True),
    ],
)
def test_a_user_agent_names_the_client(agent, client, named):
    call = read(request_headers={"User-Agent": agent})
    assert (call.client, call.client_named) == (client, named)


@pytest.mark.parametrize(
    ("baggage", "client"),
    [
        ("service.name=billing", "billing"),
        ("user.id=7, service.name = nightly%20sync;ttl=1 ,tier=gold", "nightly sync"),
        ("service.name=job-open-sesame", "job-{token}"),
        ("service.name=ada%40example.com", "{email}"),
        ("service.name=unknown_service:go", "Go-http-client"),
        ("peer.service.name=a,b=c;service.name=d,service.name=", "Go-http-client"),
    ],
)
def test_baggage_names_the_client_before_its_user_agent(baggage, client):
    headers = {"Baggage": baggage, "User-Agent": "Go-http-client/1.1", "X-Api-Key": "open-sesame"}
    assert read(request_headers=headers).client == client
    assert read(request_headers=headers | {"X-Quotamark-Client": "given"}).client == "given"


def test_a_client_can_name_itself():
    headers = {"X-Quotamark-Client": "by header", "User-Agent": "curl/8"}
    assert read(request_headers=headers).client == "by header"
    assert read(request_headers=headers, client="by URL").client == "by URL"


@pytest.mark.parametrize(
    ("provider", "base", "path", "stored", "endpoint"),
    [
        ("generic", "/v1", "/v1/orders/17?a=b", "/orders/17", None),
        ("generic", "/v1", "/v10/orders", "/v10/orders", None),
        ("generic", "/v1", "/v1", "/", None),
        ("copera", "", "/public/v1/docs/tree", "/docs/tree", "GET /docs/tree"),
        ("copera", "/public/v1/docs", "/public/v1/docs/tree", "/docs/tree", "GET /docs/tree"),
        ("datadog", "/api/v1", "/api/v1/monitor", "/monitor", "GET /api/v1/monitor"),
        ("slack", "", "/api/users.list", "/users.list", "GET /users.list"),
        ("google", "", "/v1/models/a-2.5:go", "/v1/models/a-2.5:go", "GET /v1/models/a-2.5:go"),
    ],
)
def test_path_and_endpoint(provider, base, path, stored, endpoint):
    call = read(URL + path, provider=provider, base_url=URL + base)
    assert (call.path, call.endpoint) == (stored, endpoint)


def test_explain_infers_an_endpoint_and_gives_whole_numbers_as_such():
    result = explain(exchange(f"{URL}/orders/17", 429, counts(30, 0, 27)), None)
    assert msgspec.json.encode(result) == (
        b'{"endpoint":"GET /orders/{id}","refused":true,"kind":"requests","retry_after_s":27,'
        b'"quotas":[{"limit":30,"remaining":0,"reset_in_s":27}]}'
    )


def test_describe_gives_the_meaning_and_the_advice():
    seen = exchange("https://api.copera.ai/public/v1/docs/tree", 429, counts(30, 0, 27))
    assert describe(seen, None).splitlines()[:-1] == [
        "Copera: GET /docs/tree",
        "Refused, with status 429: too many calls.",
        "The error: Too Many Requests",
        "Wait 27 s before trying again.",
        "Quota requests: 0 of 30 calls left; resets in 27 s.",
        PROVIDERS["copera"].advice("requests").text,
    ]


@pytest.mark.parametrize(
    ("provider", "method", "path", "status", "media_type", "needed"),
    [
        ("generic", "GET", "/items", 200, "application/json", 1024),
        ("generic", "GET", "/items", 200, "text/html", 0),
        ("generic", "GET", "/items", 404, "text/html", inf),
        ("generic", "POST", "/graphql", 200, "application/json", inf),
        ("generic", "POST", "/chat", 200, "text/event-stream", inf),
        ("aws", "POST", "/converse-stream", 200, "application/vnd.amazon.eventstream", inf),
        ("monday", "POST", "/v2", 200, "application/json", inf),
        ("slack", "GET", "/users.list", 200, "application/json", inf),
        ("openai", "GET", "/files/a/content", 200, "application/json", 1024),
    ],
)
def test_which_response_bodies_are_needed(provider, method, path, status, media_type, needed):
    api, headers = WatchedApi("api", URL, provider), {"content-type": media_type}
    assert response_bytes_needed(api, method, path, status, headers) == needed
    longer = headers | {"content-length": "1025"}
    assert response_bytes_needed(api, method, path, status, longer) == (inf if needed == inf else 0)


@pytest.mark.parametrize(
    ("method", "media_type", "needed"),
    [("GET", "", False), ("POST", "application/json", True), ("PUT", "image/png", False)],
)
def test_which_request_bodies_are_needed(method, media_type, needed):
    api = WatchedApi("api", URL, "generic")
    assert needs_request_body(api, method, "/items", {"content-type": media_type}) is needed


def test_a_failing_part_costs_only_that_part(monkeypatch, caplog):
    def broken(response):
        raise ValueError(response.exchange.url)

    quotas = (broken, *PROVIDERS["generic"].quotas)
    provider = Provider(name="broken", title="", quotas=quotas, rules=(broken,), account=broken)
    monkeypatch.setitem(PROVIDERS, "broken", provider)
    call = read(f"{URL}/a?key=MARKED", 429, counts(9, 0, 5), provider="broken")
    assert (call.failure.kind, call.failure.wait_s, call.readings[0].limit) == ("requests", 5, 9)
    assert "ValueError" in caplog.text
    assert "MARKED" not in caplog.text
