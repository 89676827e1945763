"""Addresses, keys, links, and the bounds of the base URL."""

import json
import posixpath
from urllib.parse import unquote, urljoin

import pytest
import requests
from hypothesis import given, settings
from hypothesis import strategies as st

from collector.settings import SETTINGS_FILE, Settings, WatchedApi
from collector.sources.proxy.links import rewrite, rewrite_links
from collector.sources.proxy.routing import climbs_out, find_route
from tests.support.proxy import RunningProxy, eventually
from tests.support.wire import response

KEY = "qm_0123456789abcdef"


@pytest.mark.parametrize(
    ("target", "headers", "host", "client"),
    [
        ("/{}@nightly/a", [], None, "nightly"),
        ("/{}%40nightly/a", [], None, "nightly"),
        ("/{}/a", ["X-Quotamark-Client: billing"], None, "billing"),
        ("/{}@nightly/a", ["X-Quotamark-Client: billing"], None, "billing"),
        ("/a", ["X-Quotamark-Client: billing"], "{}.LOCALHOST:8001", "billing"),
        ("/qm_unchecked/{}@nightly/a", [], None, "nightly"),
    ],
)
def test_ways_to_address_an_api(proxy, watch, target, headers, host, client):
    api = watch(base_path="/v1")
    proxy.ask(target.format(api.slug), *headers, host=host and host.format(api.slug))
    assert api.requests[0].target == "/v1/a"
    (call,) = proxy.calls(api.slug)
    assert (call.source, call.method, call.path, call.client) == ("proxy", "GET", "/a", client)


def test_healthz_on_an_apis_host_is_the_apis(proxy, watch):
    api = watch(response("418 Teapot"))
    assert proxy.ask("/healthz", host=f"{api.slug}.localhost").status == 418
    assert proxy.ask("/healthz").status == 200


@pytest.mark.parametrize(
    ("target", "options", "status", "problem"),
    [
        ("/", {}, 404, "unknown-api"),
        ("/botMARKED/a?key=MARKED", {}, 404, "unknown-api"),
        ("/{slug}/a", {"host": "gone.localhost"}, 404, "unknown-api"),
        ("{url}/v1/a", {}, 400, "not-a-path"),
        ("127.0.0.1:{port}", {"method": "CONNECT"}, 400, "not-a-path"),
        ("/{slug}/a MARKED", {}, 400, "bad-request"),
        ("/{slug}/..", {}, 400, "outside-base-url"),
        ("/{slug}/a/../../MARKED", {}, 400, "outside-base-url"),
        ("/{slug}/%2e%2E/MARKED", {}, 400, "outside-base-url"),
    ],
)
def test_own_failures_are_marked_problems(proxy, watch, target, options, status, problem):
    api = watch(base_path="/v1")
    answer = proxy.ask(target.format(**vars(api)), **options)
    assert (answer.status, answer.header("x-quotamark-problem")) == (status, problem)
    assert answer.header("content-type") == "application/problem+json"
    assert json.loads(answer.body)["status"] == status
    assert b"MARKED" not in answer.head + answer.body
    assert api.connections == 0


def test_links_keep_the_scheme_of_a_tls_proxy_in_front(proxy, watch):
    api = watch()
    api.script = response(headers=[f"Location: {api.url}/b"])
    answer = proxy.ask(f"/{api.slug}/a", "X-Forwarded-Proto: https", host="proxy.example.test")
    assert answer.header("location") == f"https://proxy.example.test/{api.slug}/b"


def test_endless_headers_are_refused(proxy):
    with proxy.connect() as caller:
        caller.send(b"GET /a HTTP/1.1\r\nX-Long: ".ljust(256 * 1024 + 1, b"a"))
        assert caller.read_message().status == 431


def test_a_refused_upload_still_gets_its_answer(proxy):
    answer = proxy.ask("/nowhere/a", "Connection: close", method="PUT", body=bytes(16 * 1024**2))
    assert answer.status == 404


@pytest.mark.parametrize(
    "rest",
    [
        "/..",
        "/./..",
        "//..",
        "/a/../..",
        "/.%2e/x",
        "/..%2fx",
        "/..%5cx",
        "/..\\x",
        "/%252e%252e/x",
        "/%25252525252e./x",
        "/..;a/x",
        "/..%00/x",
        "/..%20/x",
        "/..#",
        "/;a/..",
        "/a%2fb/../..",
    ],
)
def test_paths_that_some_server_reads_as_climbing_out(rest):
    assert climbs_out(rest)


@pytest.mark.parametrize(
    "rest", ["/a/..", "/compare/a..b", "/a/.../b", "/files/a%2F..%2Fb", "/a?u=../..", "/100%25"]
)
def test_paths_that_stay_under_the_base(rest):
    assert not climbs_out(rest)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(st.sampled_from(["/", "/", "a", ".", "..", "%2e", "%2f", "%5c", "\\"]), max_size=12)
)
def test_no_accepted_path_resolves_outside_the_base(parts):
    rest = "/" + "".join(parts)
    if not climbs_out(rest):
        for seen in (
            rest,
            rest.replace("%2e", "."),
            unquote(rest),
            unquote(rest).replace("\\", "/"),
        ):
            assert f"{posixpath.normpath('/v1' + seen)}/".startswith("/v1/")


def route_to(target, base_url="https://api.example.test/v1"):
    return find_route(target, {}, Settings(b"k", (WatchedApi("ex", base_url, "generic"),)), False)


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("https://api.example.test/v1/a?b=%2F#c", "http://proxy/ex@job/a?b=%2F#c"),
        ("HTTPS://API.example.test:443/v1/a?", "http://proxy/ex@job/a?"),
        ("https://api.example.test/v1", "http://proxy/ex@job"),
        ("//api.example.test/v1/a", "http://proxy/ex@job/a"),
        ("/v1/a", "/ex@job/a"),
        ("?page=2", "?page=2"),
        ("../b", "../b"),
        ("../../v1/b", "/ex@job/b"),
        ("../../login", "https://api.example.test/login"),
        ("/login", "https://api.example.test/login"),
        ("//files.example.test/f", "https://files.example.test/f"),
        ("https://files.example.test/v1/f?sig=abc", None),
        ("https://api.example.test/v10/a", None),
        ("https://api.example.test/v1/../a", None),
        ("https://api.example.test:8443/v1/a", None),
        ("https://api.example.test.example.org/v1/a", None),
        ("https://api.example.test@example.org/v1/a", None),
        ("https://[broken/v1/a", None),
        (" //[broken/v1/a", None),
        ("urn:example:a", None),
    ],
)
def test_references(reference, expected):
    route = route_to("/ex@job/items/1")
    assert rewrite(reference, route, "http://proxy") == (expected or reference)


def test_a_relative_reference_from_the_base_url_itself():
    route = route_to("/ex", "https://api.example.test")
    assert urljoin("http://proxy/ex", rewrite("a", route, "http://proxy")) == "http://proxy/ex/a"


def test_only_the_targets_in_a_link_header_change():
    link = b'<%b/a,b>; rel="next"; title="\xff \\" <https://api.example.test/v1/x>",<%b/c>;rel=last'
    at_api = [(b"LINK", link % ((b"https://api.example.test/v1",) * 2))]
    on_proxy = [(b"LINK", link % ((b"http://proxy/ex",) * 2))]
    assert rewrite_links(at_api, route_to("/ex/a"), "http://proxy") == on_proxy


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.text('/[]:?#.a%<>" \t\\\xff', max_size=12))
def test_no_link_makes_the_rewriting_fail(text):
    headers = [(b"Link", f"<{text}>".encode("latin-1")), (b"Location", text.encode("latin-1"))]
    assert len(rewrite_links(headers, route_to("/ex/a"), "http://proxy")) == 2


def test_a_caller_that_follows_links_stays_on_the_proxy_with_its_key_and_name(tmp_path, serve):
    def script(peer):
        while True:
            peer.send(pages[peer.read_message().target])

    api = serve(script)
    pages = {
        "/items": response(headers=[f'Link: <{api.url}/items?page=2>; rel="next"']),
        "/items?page=2": response(headers=['Link: </items?page=3>; rel="next"']),
        "/items?page=3": response("301 Moved", [f"Location: {api.url}/new"]),
        "/new": response(body=b"end"),
    }
    with RunningProxy(tmp_path, require_key=True) as proxy, requests.Session() as session:
        session.trust_env = False
        slug = proxy.watch(api.url)
        proxy.add_key(KEY)
        answer = session.get(f"{proxy.url}/{KEY}/{slug}@job/items")
        while "next" in answer.links:
            answer = session.get(urljoin(answer.url, answer.links["next"]["url"]))
        assert answer.text == "end"
        seen = [(call.path, call.client) for call in proxy.calls(slug, 4)]
    assert seen == [("/items", "job")] * 3 + [("/new", "job")]


def test_a_key_is_required_where_the_proxy_is_told_so(tmp_path, serve):
    api = serve()
    with RunningProxy(tmp_path, require_key=True) as proxy:
        slug = proxy.watch(api.url)
        assert proxy.ask("/healthz").status == 200
        for target in (f"/{slug}/a", f"/{KEY}/{slug}/a", "/nowhere/a"):
            answer = proxy.ask(target, f"X-Quotamark-Key: {KEY}")
            assert (answer.status, answer.header("x-quotamark-problem")) == (401, "bad-key")
        proxy.add_key(KEY)
        assert proxy.ask(f"/{slug}/a").status == 401
        assert proxy.ask(f"/qm_other/{slug}/a").status == 401
        assert api.connections == 0
        assert proxy.ask(f"/{slug}/a", f"X-Quotamark-Key: {KEY}").status == 200
        assert proxy.ask(f"/{KEY}/{slug}/a").status == 200
        assert proxy.ask(f"/{KEY}/a", host=f"{slug}.localhost").status == 200
    assert [request.target for request in api.requests] == ["/a"] * 3
    assert not any(KEY.encode() in request.head for request in api.requests)


def test_the_last_good_settings_stay_until_good_ones_replace_them(tmp_path, serve):
    with RunningProxy(tmp_path) as proxy:
        slug = proxy.watch(serve().url)
        assert proxy.ask(f"/{slug}/a").status == 200
        for spoil in (lambda path: path.write_text("{"), lambda path: path.unlink()):
            spoil(tmp_path / SETTINGS_FILE)
            assert proxy.ask("/nowhere").status == 404  # which makes it look again
            assert proxy.ask(f"/{slug}/a").status == 200
        assert proxy.log().count("unreadable") == 1
        (tmp_path / SETTINGS_FILE).write_text('{"installation_key": "aw=="}')
        eventually(lambda: proxy.ask(f"/{slug}/a").status == 404)
