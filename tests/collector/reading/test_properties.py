"""Real responses, damaged at random. The guard is taken away, so that any reader's fault shows."""

import json
import math

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from collector.call import Call
from collector.exchange import Body
from collector.providers import PROVIDERS
from collector.reading import calls, describe, failures, read_call
from collector.settings import WatchedApi
from tests.cases import CASES, KEY, body_of, exchange_of

SHORT_CASES = [case for case in CASES if len(case["response"]["body"]) < 2000]
HEADERS = sorted({name.lower() for case in CASES for name, _ in case["response"]["headers"]})
ODD = [
    *("", " ", "-1", "0", "0.0", "1e999", "1e-320", "nan", "inf", "9" * 400, "9" * 5000, "٣", "²"),
    *(
        ",",
        ";",
        "/",
        "0/0",
        "1,2,3",
        "\x00",
        "\udcff",
        "a\ud800",
        "İ",
        "%",
        "%ff",
        "&#" + "9" * 5000,
    ),
    *("9999-12-31T23:59:59-23:59", "0001-01-01T00:00:00+23:59", "Mon, 99 Jan 99999 10:00 +9999"),
    *('"a";r=@1;t=?1', '"a";r=1;t=:YQ==:;c=-1', "(1 2);r=1", '%"%ff";r=1', "@99999999999999"),
    *("limit=(1), remaining=1", '"";r=1', '{"1":[{"type":"\\ud800","call_count":1e999}]}'),
    *("[" * 5000, '{"a":' * 5000),
]
text = st.sampled_from(ODD) | st.text(st.characters(exclude_categories=()), max_size=20)
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.just(10**400) | text,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(text, inner, max_size=2),
    max_leaves=3,
)


@pytest.fixture(autouse=True, scope="module")
def unguarded():
    with pytest.MonkeyPatch.context() as patch:
        for module in (calls, failures):
            patch.setattr(module, "attempt", lambda fallback, part, *args: part(*args))
        yield


def damaged_json(draw, value):
    if not value or not isinstance(value, dict | list) or not draw(st.integers(0, 5)):
        return draw(anything)
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    value[key] = damaged_json(draw, value[key])
    return value


def damaged_text(draw, value):
    start = draw(st.integers(0, len(value)))
    spliced = value[:start] + draw(text) + value[draw(st.integers(start, len(value))) :]
    return draw(st.just(spliced) | text)


def damaged_body(draw, body):
    if body.head.startswith((b"{", b"[")) and draw(st.integers(0, 3)):
        return body_of(json.dumps(damaged_json(draw, json.loads(body.head))))
    content = damaged_text(draw, body.head.decode()).encode(errors="surrogatepass")
    cut = draw(st.integers(0, len(content)))
    return draw(st.sampled_from([Body(content), Body(content[:cut], content[cut + 1 :])]))


@st.composite
def damaged_exchanges(draw):
    case = draw(st.sampled_from(SHORT_CASES))
    seen = exchange_of(case)
    parts = ["header", "new header", "request header", "body", "request body", "url", "status"]
    for part in draw(st.lists(st.sampled_from(parts), min_size=1, unique=True)):
        headers = seen.response_headers
        if part == "header" and headers:
            name = draw(st.sampled_from(list(headers)))
            headers[name] = damaged_text(draw, headers[name])
        elif part == "new header":
            name = draw(st.sampled_from([*HEADERS, "age"]))
            headers[draw(st.sampled_from([name, name + "\udcff\x00"]))] = draw(text)
        elif part == "request header":
            names = [
                "authorization",
                "user-agent",
                "cookie",
                "x-quotamark-client",
                "xero-tenant-id",
            ]
            value = draw(st.sampled_from(["", "Basic "])) + draw(text)
            seen.request_headers[draw(st.sampled_from(names))] = value
        elif part == "body":
            seen.response_body = damaged_body(draw, seen.response_body)
        elif part == "request body":
            seen.request_body = damaged_body(draw, seen.request_body)
        elif part == "url":
            seen.url = damaged_text(draw, seen.url)
        elif part == "status":
            seen.status = draw(st.sampled_from([None, 101, 200, 304, 400, 403, 429, 503, 999]))
    return seen, draw(st.just(case["provider"]) | st.sampled_from(list(PROVIDERS)))


def assert_storable(value):
    if isinstance(value, tuple | list):
        for item in value:
            assert_storable(item)
    elif isinstance(value, str):
        assert "\x00" not in value
        assert len(value.encode()) <= 1500
    elif isinstance(value, float):
        assert math.isfinite(value)
        assert 0 <= value <= 2e15


@settings(derandomize=True, max_examples=1500, deadline=None)
@given(damaged_exchanges())
def test_no_header_or_body_makes_a_reader_raise(damaged):
    seen, provider = damaged
    call = read_call(seen, WatchedApi("api", "https://api.example.test/v1", provider), KEY)
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(call), type=Call) == call
    assert_storable(msgspec.to_builtins(call))
    assert all(each.limit is None or each.remaining <= each.limit for each in call.readings)
    assert describe(seen, provider).encode()
