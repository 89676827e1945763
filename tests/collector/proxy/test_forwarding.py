"""Neither side can tell that the proxy is there."""

import gzip

import pytest

from tests.support.wire import OK, chunk, response


def test_the_request_arrives_byte_for_byte(proxy, watch):
    api = watch(base_path="/v1")
    headers = [
        "x-LOWER-upper: 1",
        "X-Twice: a",
        "Cookie: a=1",
        "x-twice: b",
        "X-Bytes: caf\xc3\xa9 \xff\xfe",
        "X-Empty: ",
        "Content-Length: 3",
    ]
    with proxy.connect() as caller:
        caller.send(proxy.request(f"/{api.slug}/a", *headers, method="PATCH") + b"\x00\xff\n")
        assert caller.read_message().status == 200
    expected = proxy.request("/v1/a", *headers, method="PATCH", host=f"127.0.0.1:{api.port}")
    assert (api.requests[0].head, api.requests[0].body) == (expected, b"\x00\xff\n")


@pytest.mark.parametrize("method", ["GET", "POST", "PUT", "DELETE", "OPTIONS", "PROPFIND", "QUERY"])
def test_no_header_is_added(proxy, watch, method):
    api = watch()
    assert proxy.ask(f"/{api.slug}/a", method=method).head + b"ok" == OK
    assert api.requests[0].head == proxy.request("/a", method=method, host=f"127.0.0.1:{api.port}")


@pytest.mark.parametrize(
    "rest",
    [
        "",
        "/",
        "?a=1",
        "/a?",
        "/a%2Fb%2f%7E/%zz",
        "//a//b/",
        "/a/./b/../c",
        "/a;v=1?q=a+b%20c&q=&&x[]={|}&u=../../..",
        "/caf\xc3\xa9?q=\xff",
    ],
)
def test_the_path_and_query_stay_raw(proxy, watch, rest):
    api = watch(base_path="/v1")
    assert proxy.ask(f"/{api.slug}{rest}").status == 200
    assert api.requests[0].target == f"/v1{rest}"


@pytest.mark.parametrize("split_at", [b"\xa9?", b"HTTP/1.1", b"\xfe"])
def test_raw_bytes_pass_wherever_the_request_is_split(proxy, watch, split_at):
    api = watch()
    request = b"GET /%b/\xc3\xa9?a HTTP/1.1\r\nX-First: \xff\xfe\r\n\r\n" % api.slug.encode()
    with proxy.connect() as caller:
        caller.send(request[: request.index(split_at)])
        proxy.ask("/healthz")  # by its answer, the first part has been read
        caller.send(request[request.index(split_at) :])
        caller.read_message()
    assert api.requests[0].target == "/\xc3\xa9?a"
    assert api.requests[0].header("x-first") == "\xff\xfe"


@pytest.mark.parametrize(
    "answer",
    [
        b"HTTP/1.1 200 Fine\r\nX-RateLimit-Limit: 5\r\nSet-Cookie: a=1\r\nset-cookie: b=2\r\n"
        b"X-Bytes: \xff\xc3\xa9\r\nCONTENT-LENGTH: 2\r\n\r\nhi",
        b"HTTP/1.1 999 Request denied\r\nContent-Length: 0\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nX-After: 1\r\n\r\n2\r\nhi\r\n0\r\n\r\n",
        b"HTTP/1.1 204 No Content\r\n\r\n",
        b"HTTP/1.1 304 Not Modified\r\nContent-Length: 120\r\n\r\n",
        b"HTTP/1.1 103 Early Hints\r\nX-Hint: 1\r\n\r\n" + OK,
        response("429 Slow", ["Content-Encoding: gzip"], gzip.compress(b" " * 2000, mtime=0)),
        response("429 Slow", ["Content-Encoding: gzip"], b"not gzip"),
        response("429 Slow", ["Content-Encoding: unheard-of"], b"\x01\x02"),
    ],
    ids=[
        "headers",
        "odd status",
        "chunked",
        "204",
        "304 with a length",
        "interim",
        "gzip",
        "broken gzip",
        "unknown coding",
    ],
)
def test_the_response_arrives_byte_for_byte_and_the_connections_live_on(proxy, watch, answer):
    api = watch(answer)
    with proxy.connect() as caller:
        for _ in range(2):
            caller.send(proxy.request(f"/{api.slug}/a"))
            assert caller.read(len(answer)) == answer
    assert len(proxy.calls(api.slug, 2)) == 2
    assert api.connections == 1


@pytest.mark.parametrize(
    "framing", [b"Content-Length: 50\r\n", b"Transfer-Encoding: chunked\r\n", b""]
)
def test_head_has_no_body(proxy, watch, framing):
    answer = b"HTTP/1.1 200 OK\r\n%b\r\n" % framing
    api = watch(answer)
    with proxy.connect() as caller:
        for _ in range(2):
            caller.send(proxy.request(f"/{api.slug}/a", method="HEAD"))
            assert caller.read_head().head == answer


def test_only_hop_by_hop_headers_and_our_own_are_dropped(proxy, watch):
    hops = ["Connection: keep-alive, X-Hop, Content-Length", "X-Hop: 1", "Keep-Alive: timeout=5"]
    api = watch(response(headers=[*hops, "X-Kept: 1"]))
    own = ["X-Quotamark-Client: job", "X-Quotamark-Key: qm_1", "Proxy-Authorization: a", "TE: gzip"]
    answer = proxy.ask(f"/{api.slug}/a", *hops, *own, "X-Kept: 1", method="POST", body=b"x")
    assert answer.head == response(headers=["X-Kept: 1"])
    assert api.requests[0].head.split(b"\r\n")[2:-2] == [b"X-Kept: 1", b"Content-Length: 1"]


def test_no_cookie_is_kept_and_no_redirect_followed(proxy, watch):
    api = watch(response("302 Found", ["Set-Cookie: a=1", "Location: other"]))
    assert [proxy.ask(f"/{api.slug}/a").status for _ in range(2)] == [302, 302]
    assert [(each.target, each.header("cookie")) for each in api.requests] == [("/a", None)] * 2


@pytest.mark.parametrize("body", [chunk(b"ab") + chunk(b"c"), b""])
def test_a_chunked_request_stays_chunked(proxy, watch, body):
    api = watch()
    with proxy.connect() as caller:
        head = proxy.request(f"/{api.slug}/a", "Transfer-Encoding: chunked", method="POST")
        caller.send(head + body + b"0\r\nX-Trailer: 1\r\n\r\n")
        caller.read_message()
    assert api.requests[0].head.split(b"\r\n")[2:-2] == [b"Transfer-Encoding: chunked"]
    assert api.requests[0].body == (b"abc" if body else b"")


def test_a_body_that_ends_with_the_connection_arrives_whole(proxy, watch):
    def script(peer):
        peer.read_message()
        peer.send(b"HTTP/1.0 200 OK\r\n\r\nall of it")

    assert proxy.ask(f"/{watch(script).slug}/a").body == b"all of it"


def test_an_http_10_caller_gets_no_chunks(proxy, watch):
    api = watch(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n")
    with proxy.connect() as caller:
        caller.send(f"GET /{api.slug}/a HTTP/1.0\r\n\r\n".encode())
        assert caller.read_to_end() == b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nhi"
    assert api.requests[0].header("host") == f"127.0.0.1:{api.port}"


def test_pipelined_requests_are_answered_in_order(proxy, watch):
    def script(peer):
        while True:
            peer.send(response(body=peer.read_message().target.encode()))

    api = watch(script)
    with proxy.connect() as caller:
        caller.send(b"".join(proxy.request(f"/{api.slug}/{n}") for n in range(3)))
        assert [caller.read_message().body for _ in range(3)] == [b"/0", b"/1", b"/2"]


def test_large_headers_pass_both_ways(proxy, watch):
    headers = ["X-Long: " + "a" * 100_000, *(f"X-{n}: 1" for n in range(500))]
    api = watch(response(headers=headers))
    assert proxy.ask(f"/{api.slug}/a?q={'b' * 70_000}", *headers).head == api.script
    assert api.requests[0].head.decode().split("\r\n")[2:-2] == headers


def test_an_offer_to_upgrade_is_passed_over_and_the_body_kept(proxy, watch):
    api = watch()
    offer = ["Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMA"]
    with proxy.connect() as caller:
        for _ in range(2):
            head = proxy.request(f"/{api.slug}/a", *offer, "Content-Length: 2", method="POST")
            caller.send(head + b"hi")
            assert caller.read_message().body == b"ok"
    for request in api.requests:
        assert (request.head.split(b"\r\n")[2:-2], request.body) == ([b"Content-Length: 2"], b"hi")


def test_100_continue_comes_from_the_api(proxy, watch):
    def script(peer):
        assert peer.read_head().header("expect") == "100-continue"
        peer.send(b"HTTP/1.1 100 Go on\r\n\r\n")
        peer.send(response(body=peer.read(2)))

    api = watch(script)
    with proxy.connect() as caller:
        headers = ["Expect: 100-continue", "Content-Length: 2"]
        caller.send(proxy.request(f"/{api.slug}/a", *headers, method="PUT"))
        assert caller.read_head().line == b"HTTP/1.1 100 Go on"
        caller.send(b"hi")
        assert caller.read_message().body == b"hi"


def test_an_api_may_refuse_in_place_of_100_continue(proxy, watch):
    def script(peer):
        peer.read_head()
        peer.send(response("429 Too Many Requests"))
        return peer.read_to_end()

    api = watch(script)
    with proxy.connect() as caller:
        headers = ["Expect: 100-continue", "Content-Length: 2"]
        caller.send(proxy.request(f"/{api.slug}/a", *headers, method="PUT"))
        answer = caller.read_message()
        assert (answer.status, answer.header("connection")) == (429, "close")
    assert api.result() == b""
    assert proxy.calls(api.slug)[0].status == 429


def test_an_api_that_ignores_expect_still_gets_the_body(proxy, watch):
    api = watch()
    assert (
        proxy.ask(f"/{api.slug}/a", "Expect: 100-continue", method="PUT", body=b"hi").body == b"ok"
    )
    assert api.requests[0].body == b"hi"


@pytest.mark.parametrize(
    ("sent", "received"),
    [
        ("a=1; quotamark_session=s; b=quotamark_", [b"Cookie: a=1; b=quotamark_"]),
        ("quotamark_session=s; a=1", [b"Cookie: a=1"]),
        ("quotamark_session=s; quotamark_csrf=c", []),
    ],
)
def test_the_dashboards_cookies_do_not_reach_the_api(proxy, watch, sent, received):
    api = watch()
    proxy.ask(f"/{api.slug}/a", f"Cookie: {sent}")
    assert api.requests[0].head.split(b"\r\n")[2:-2] == received
