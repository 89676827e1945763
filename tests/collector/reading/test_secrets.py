import base64
import json
from urllib.parse import quote

import pytest

from collector.exchange import Body, Exchange
from collector.providers import GENERAL, find_provider
from collector.reading import paths, read_call
from collector.settings import WatchedApi
from tests.cases import KEY, read
from tests.cases.repeats import FIGURES, LOOK_ALIKES, MARKS, repeating_exchanges

URL = "https://api.example.test/v1/models"
SECRETS = ["FAKE-KEY-0001", "marmalade", "p@ss/wörd+xylo=", "4242424242424242", "quince zebra"]
FILLER = "lorem ipsum " * 10_000

PLACES = {
    "bearer": lambda s: {"request_headers": {"Authorization": f"Bearer {s}"}},
    "basic": lambda s: {"request_headers": {"Authorization": "Basic " + b64(f"user:{s}")}},
    "any header": lambda s: {"request_headers": {"X-Custom": s}},
    "cookie": lambda s: {"request_headers": {"Cookie": f"theme=dark; session={s}"}},
    "query": lambda s: {"url": f"{URL}?page=2&anything={quote(s)}"},
    "user in the URL": lambda s: {"url": f"https://me:{quote(s, safe='')}@api.example.test/"},
    "JSON": lambda s: {"request_body": {"a": [{"b": s}]}},
    "inside a text": lambda s: {"request_body": {"prompt": f"my code is {s} and more"}},
    "GraphQL": lambda s: {"request_body": {"query": f'{{ a(b: "{s}") {{ id }} }}'}},
    "form": lambda s: {"request_body": f"a=1&b={quote(s)}"},
    "XML": lambda s: {"request_body": f"<a><b>{s}</b></a>"},
    "lost middle": lambda s: {"request_body": {"a": FILLER, "b": s, "c": FILLER}},
    "body not kept": lambda s: {"request_headers": {"Content-Length": "40"}},
}
ECHOES = {
    "message": lambda s: {"error": {"message": f"The value '{s}' is not valid"}},
    "capitals": lambda s: {"message": f"The value {s.upper()} is not valid"},
    "escaped": lambda s: {"message": f"The value {quote(s)} is not valid"},
    "code": lambda s: {"code": s, "message": "The value is not valid"},
    "page": lambda s: f"<p>The value {s} is not valid</p>",
}


def b64(text):
    return base64.b64encode(text.encode()).decode()


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("secret", SECRETS)
def test_an_echoed_secret_does_not_survive(secret, place):
    for name, echo in ECHOES.items():
        call = read(status=400, body=echo(secret), **PLACES[place](secret))
        stored = repr(call).lower()
        for part in ("fake-key", "0001", "marmalade", "xylo", "wörd", "4242", "quince", "zebra"):
            assert part not in stored, name
        assert call.failure.message.endswith("is not valid"), name


@pytest.mark.parametrize(
    ("message", "kept"),
    [
        ("Too many calls to /v1/models?key=FAKE-KEY-0001", "Too many calls to /v1/models?…"),
        ("Incorrect key: FAKE-*****0001.", "Incorrect key: …."),
        ("Incorrect key: FAKE-KEY-00", "Incorrect key: …"),
        ("Blocked ann@example.test at 203.0.113.7.", "Blocked {email} at {ip}."),
        ("Blocked 2001:db8::7 until 10:00:05", "Blocked {ip} until 10:00:05"),
        ("Session a8Kq2ZxP0mW4vT9bYc1LrN7d ended", "Session … ended"),
        ("a\x00b\ud800c", "a b c"),
    ],
)
def test_what_is_left_of_a_message(message, kept):
    call = read(f"{URL}?key=FAKE-KEY-0001&page=2", 429, body=json.dumps({"error": message}))
    assert (call.failure.message, call.path) == (kept, "/v1/models")


@pytest.mark.parametrize("code", ["no_marmalade_here", "a8Kq2ZxP0mW4vT9bYc1LrN7d", "203.0.113.7"])
def test_a_code_that_may_be_a_secret_gives_way_to_the_status(code):
    assert read(f"{URL}?a=marmalade", 400, body={"code": code}).failure.code == "400"


@pytest.mark.parametrize(
    "key",
    ["a8Kq2ZxP0mW4vT9bYc1L", "66abc123def456789012abcd", "marmaladeontoastandtea", "k3x9q7z2w5"],
)
def test_a_key_in_the_path_is_in_no_message_or_name(key):
    headers = {"X-RateLimit-Remaining": "0", "X-RateLimit-Bucket": key}
    call = read(f"https://a.test/v2/{key}", 429, headers, f"Too many requests for key {key}")
    assert call.failure.message == "Too many requests for key …"
    assert key not in repr((call.failure, call.readings))


@pytest.mark.parametrize("sent", [{"provider": "anthropic"}, {"user": "org-a8Kq2ZxP0mW4vT9bYc1L"}])
def test_a_request_renames_no_quota_or_account_by_chance(sent):
    headers = {
        "anthropic-ratelimit-requests-remaining": "4",
        "anthropic-organization-id": "org-a8Kq2ZxP0mW4vT9bYc1L",
    }
    call = read(headers=headers, provider="anthropic", method="POST", request_body=sent)
    assert (call.readings[0].quota, call.account) == ("requests", "org-a8Kq2ZxP0mW4vT9bYc1L")


def test_a_fingerprint_is_what_the_first_release_computed():
    call = read(request_headers={"Authorization": "Bearer marmalade"})
    assert call.credential == "6410034b9f45ebbc1ba2e33187eab323894c21c3f39cd2690865069f130f7696"


def test_a_message_is_cut_after_it_is_scrubbed():
    call = read(f"{URL}?a=marmalade", 400, body={"message": "x " * 147 + "marmalade " + "y " * 99})
    assert len(call.failure.message) == 300
    assert "marm" not in call.failure.message


def test_a_refusal_of_a_long_prompt_keeps_its_sense():
    message = "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 31538."
    request = {"model": "gpt-4o", "input": "a request with too many tokens " * 9000}
    call = read(URL, 429, body={"message": message}, request_body=request, provider="openai")
    assert call.failure.message == message


def test_kept_headers_are_scrubbed():
    headers = {
        "X-RateLimit-Key": "marmalade",
        "X-RateLimit-Client": "203.0.113.7",
        "RateLimit-Policy": '"a";q=5;pk=:YW5u:',
    }
    call = read(URL, 429, headers, request_headers={"X-Api-Key": "marmalade"})
    assert [value for _, value in call.failure.headers] == ["{token}", "{ip}", '"a";q=5;pk=…']


@pytest.mark.parametrize(
    ("provider", "path", "stored"),
    [
        ("telegram", "/bot1001:marmalade/sendMessage", "/bot{token}/sendMessage"),
        ("telegram", "/file/bot1001%3Amarmalade/a/b.jpg", "/file/bot{token}/a/b.jpg"),
        ("generic", "/bot1001:marmalade/sendMessage", "/bot{token}/sendMessage"),
        ("slack", "/services/T01/B01/marmalade", "/services/{token}"),
        ("discord", "/api/v10/webhooks/1001/marmalade/slack", "/v10/webhooks/1001/{token}/slack"),
        ("generic", "/reset/a8Kq2ZxP0mW4vT9bYc1LrN7d", "/reset/{id}"),
        ("generic", "/keys/" + "0a1b2c3d" * 4 + ".json", "/keys/{id}.json"),
        ("generic", "/check/eyJhbGciOiJIUzI1NiJ9.e30.marmalade", "/check/{id}"),
        ("generic", "/users/marmalade%40example.test/mail", "/users/{email}/mail"),
        ("generic", "/cart;jsessionid=marmalade", "/cart;jsessionid={token}"),
        ("generic", "/list&key=marmalade&page=2", "/list&key={token}&page={token}"),
        ("generic", "/list%3Fkey%3Dmarmalade", "/list%3Fkey%3D{token}"),
        (
            "generic",
            "/api/webhooks/100100100100100100/marmalade-on-toast",
            "/api/webhooks/100100100100100100/{token}",
        ),
    ],
)
def test_a_secret_in_a_path_is_neither_stored_nor_cached(provider, path, stored):
    echo = {"message": f"Nothing at {path}"}
    call = read(f"https://a.test{path}", 404, body=echo, provider=provider)
    assert call.path == stored
    assert "marmalade" not in repr(call)
    assert path not in repr(paths._locations)


def test_the_credential_reaches_no_name():
    key = "marmalade-on-toast"
    headers = {"X-RateLimit-Remaining": "4", "X-RateLimit-Bucket": f"key:{key}"}
    call = read(f"https://a.test/keys/{key}", 200, headers, request_headers={"X-Api-Key": key})
    assert (call.path, call.readings[0].quota) == ("/keys/{token}", "key:{token}")
    assert call.credential == read(request_headers={"X-Api-Key": key}).credential


def test_a_repeated_credential_is_neither_stored_nor_cached():
    for name, seen in repeating_exchanges().items():
        provider = find_provider(paths.split_url(seen.url)[1]) or GENERAL
        call = read_call(seen, WatchedApi("api", "", provider.name), KEY)
        assert not any(mark in repr(call).lower() for mark in MARKS), name
        assert len(call.readings) == ("ratelimit" in str(seen.response_headers)), name
        assert all(each.unit == "calls" for each in call.readings), name
    assert "/keys/zebra" not in repr(paths._locations).lower()


def test_a_path_that_was_cached_still_loses_a_credential():
    url = "https://a.test/keys/quince"
    assert read(url).path == "/keys/quince"
    assert read(url, request_headers={"X-Api-Key": "quince"}).path == "/keys/{token}"
    assert read(url).path == "/keys/quince"


def test_an_account_named_after_its_key_is_known_by_the_fingerprint():
    sent = {"request_headers": {"X-Api-Key": "quince"}}
    assert read(headers={"OpenAI-Organization": "quince"}, **sent).account is None
    assert read("https://quince.okta.com/", provider="okta", **sent).account is None


def test_a_base_path_is_found_though_it_holds_the_credential():
    base = "https://a.test/quince/v1"
    assert read(f"{base}/orders?key=quince", base_url=base).path == "/orders"


@pytest.mark.parametrize(("path", "sent"), LOOK_ALIKES)
def test_what_only_looks_like_a_repeated_credential_stays(path, sent):
    call = read(f"https://a.test{path}", 429, FIGURES, **sent)
    assert call.path == path.partition("?")[0]
    assert call.readings == read(status=429, headers=FIGURES).readings


def test_a_paths_token_that_is_also_sent_as_a_header_keeps_its_own_account():
    def credential(token, headers):
        url = f"https://api.telegram.org/bot{token}/sendMessage"
        return read(url, provider="telegram", request_headers=headers).credential

    tokens = ("1001:FAKE-BOT-TOKEN-A", "1002:FAKE-BOT-TOKEN-B")
    twice = [credential(token, {"authorization": f"Bearer {token}"}) for token in tokens]
    assert twice == [credential(token, {}) for token in tokens]
    assert twice[0] != twice[1]


def test_a_cookie_being_set_and_a_query_before_a_fragment_are_not_echoed():
    headers = {"Set-Cookie": "a=b; Path=/, sid=marmalade; Secure", "X-Request-Id": "quince"}
    call = read(f"{URL}?a=quince#top", 400, headers, {"message": "No session marmalade"})
    assert call.failure.message == "No session …"
    assert call.failure.headers == (("x-request-id", "…"),)


def test_a_secret_in_the_base_url_is_the_credential():
    base = "https://a.test/bot1001:marmalade"
    call = read(f"{base}/getMe", base_url=base, provider="telegram")
    assert (call.path, call.endpoint) == ("/getMe", "GET /getMe")
    assert call.credential == read(request_headers={"X-Api-Key": "1001:marmalade"}).credential


@pytest.mark.parametrize(
    "segment",
    [
        "66abc123def456789012abcd",
        "3002d31f-1c9c-56b5-ae84-8363d9c3ee05",
        "gemini-2.5-flash-preview-04-17",
        "listOrganizationMembersWithTwoFactorV2",
        "required_pull_request_reviews",
        "@scope",
    ],
)
def test_ordinary_ids_and_words_stay_in_a_path(segment):
    assert read(f"https://a.test/x/{segment}").path == f"/x/{segment}"


def test_a_path_is_bounded():
    assert len(read("https://a.test" + "/a" * 50_000).path) == 300


@pytest.mark.parametrize("key", ["qm_" + "5e" * 20, "qm_" + "OurOwnKey" * 4])
@pytest.mark.parametrize("before", ["", "job:", "job_"])
def test_a_quotamark_key_is_in_no_stored_text(key, before):
    name = before + key
    for given in ({"baggage": f"service.name={name}"}, {"user-agent": name}, {}):
        exchange = Exchange(
            source="proxy",
            started_at=1.8e9,
            method="GET",
            url=f"https://api.example.test/a/{name}",
            request_headers=given,
            status=429,
            response_headers={"ratelimit": f'"{name}";r=0;t=5'},
            response_body=Body(f'{{"message": "{name} is over"}}'.encode()),
            client=None if given else name,
            account=name,
        )
        call = read_call(exchange, WatchedApi("api", "https://api.example.test", "generic"), b"k")
        assert key[3:] not in repr(call)
