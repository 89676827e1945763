"""Where messages end, and that no response's bytes reach another call."""

import http.client
import random
import socket
import time

import pytest

from tests.support.wire import OK, Peer, chunk, response

STRAY = response(body=b"another call's")
CHUNKS = chunk(b"hi") + chunk(b"")


@pytest.mark.parametrize(
    ("lines", "body"),
    [
        ("Content-Length: 2\r\nContent-Length: 3", b"hi!"),
        ("Content-Length: 2, 3", b"hi!"),
        ("Content-Length: +2", b"hi"),
        ("Content-Length : 2", b"hi"),
        ("Content-Length: 2\r\nTransfer-Encoding: chunked", CHUNKS),
        ("Transfer-Encoding: chunked\r\nContent-Length: 2", CHUNKS),
        ("Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked", CHUNKS),
        ("Transfer-Encoding: chunked, gzip", CHUNKS),
        ("Transfer-Encoding: chun\xe2\x84\xaaed", CHUNKS),
        ("Transfer-Encoding: \r\nContent-Length: 2", b"hi"),
        ("Transfer-Encoding:\r\n chunked", CHUNKS),
        ("X-A: 1\nContent-Length: 2", b"hi"),
        ("X-A: 1\rContent-Length: 2", b"hi"),
        ("Host: another", b""),
        ("Transfer-Encoding: chunked", b"2\nhi\n0\n\n"),
        ("Transfer-Encoding: chunked", b"1\r\nhi\r\n0\r\n\r\n"),
    ],
)
def test_an_ambiguous_request_is_rejected_with_all_that_follows_it(proxy, watch, lines, body):
    api = watch()
    with proxy.connect() as caller:
        request = proxy.request(f"/{api.slug}/a", lines, method="POST")
        caller.send(request + body + proxy.request(f"/{api.slug}/b"))
        assert caller.read_message().header("x-quotamark-problem") == "bad-request"
        assert caller.read_to_end() == b""
    assert api.connections == 0


def test_a_request_that_states_its_length_twice_is_sent_with_it_once(proxy, watch):
    api = watch()
    assert proxy.ask(f"/{api.slug}/a", "Content-Length: 2", method="PUT", body=b"hi").status == 200
    assert (api.requests[0].head.count(b"Content-Length"), api.requests[0].body) == (1, b"hi")


@pytest.mark.parametrize(
    ("sent", "received"),
    [
        (b"Content-Length: 2\r\ncontent-length: 2\r\n\r\nhi", b"Content-Length: 2\r\n\r\nhi"),
        (b"Content-Length: 2, 2\r\n\r\nhi", b"Content-Length: 2\r\n\r\nhi"),
        (b"Content-Length : 2\r\n\r\nhi", b"Content-Length: 2\r\n\r\nhi"),
        (b"X-A : a\r\nContent-Length: 0\r\n\r\n", b"X-A: a\r\nContent-Length: 0\r\n\r\n"),
        (b"A: 1\r\n 2\nContent-Length: 2\n\nhi", b"A: 1 2\r\nContent-Length: 2\r\n\r\nhi"),
        (b"Content-Length: 2\r\n\r\nhi" + STRAY, b"Content-Length: 2\r\n\r\nhi"),
        (
            b"Content-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n" + CHUNKS + STRAY,
            b"Transfer-Encoding: chunked\r\n\r\n" + CHUNKS,
        ),
    ],
)
def test_a_response_that_clients_accept_arrives_with_one_framing(proxy, watch, sent, received):
    api, line = watch(), b"HTTP/1.1 200 OK\r\n"
    api.script = line + sent
    with proxy.connect() as caller:
        for _ in range(2):
            caller.send(proxy.request(f"/{api.slug}/a"))
            assert caller.read(len(line + received)) == line + received


def test_a_response_with_two_lengths_is_a_problem(proxy, watch):
    api = watch(response(headers=["Content-Length: 1"], body=b"hi"))
    assert proxy.ask(f"/{api.slug}/a").header("x-quotamark-problem") == "bad-response"


@pytest.mark.parametrize("late", [False, True], ids=["with the head", "after the next request"])
@pytest.mark.parametrize(("method", "status"), [("HEAD", 200), ("DELETE", 204)])
def test_a_body_where_none_may_be_reaches_no_call(proxy, watch, method, status, late):
    def script(peer):
        if peer.read_message().target == "/first":
            whole = response(f"{status} Fine", body=STRAY)
            peer.send(whole.removesuffix(STRAY) if late else whole)
            peer.read_message()
            peer.send(STRAY)
        peer.send(OK)

    api = watch(script)
    with proxy.connect() as caller:
        caller.send(proxy.request(f"/{api.slug}/first", method=method))
        head = caller.read_head()
        caller.send(proxy.request(f"/{api.slug}/second"))
        assert caller.read(len(OK)) == OK
    length = str(len(STRAY)) if method == "HEAD" else None
    assert (head.status, head.header("content-length")) == (status, length)


@pytest.mark.parametrize("told_by", ["a hint", "an idle close", "a lost call"])
def test_no_request_is_sent_on_a_connection_that_the_api_is_about_to_close(proxy, watch, told_by):
    def script(peer):
        """Every request after a connection's first crosses the API's close."""
        api.requests.append(peer.read_message())
        peer.send(response(headers=["Keep-Alive: timeout=1, max=9"] * (told_by == "a hint")))
        if told_by == "an idle close" and api.connections == 1:
            peer.socket.shutdown(socket.SHUT_WR)
        api.requests.append(peer.read_message())

    api = watch(script)
    if told_by != "a hint":
        assert proxy.ask(f"/{api.slug}/a").status == 200
        if told_by == "a lost call":
            assert proxy.ask(f"/{api.slug}/lost").status == 502
        api.result()
    assert proxy.ask(f"/{api.slug}/b").status == 200
    time.sleep(0.8)
    assert proxy.ask(f"/{api.slug}/c").status == 200
    targets = [request.target for request in api.requests]
    assert len(targets) == len(set(targets))


def some_headers(chance):
    names = ["Accept", "x-id", "X-ID", "Cookie", "Set-Cookie", "X-RateLimit-Remaining", "a!#$%&'*"]
    values = ["", "1", "a, b", "a\tb  c", "caf\xc3\xa9 \xff", '"; =', "v" * 9000]
    return [f"{chance.choice(names)}: {chance.choice(values)}" for _ in range(chance.randrange(6))]


def some_message(chance, line, framing, *headers):
    """A message's bytes, with a body that looks like framing itself."""
    words = [b"\r\n", b"\n", b"0\r\n\r\n", b"a", b"\x00\xff", STRAY, bytes(70_000)]
    pieces = chance.choices(words, k=chance.randrange(7) if framing else 0)
    headers, body = [*headers, *some_headers(chance)], b"".join(pieces)
    if framing == "length":
        headers.append(f"{chance.choice(['Content-Length', 'content-length'])}: {len(body)}")
    elif framing == "chunks":
        headers.append("Transfer-Encoding: chunked")
        body = b"".join(map(chunk, [*pieces, b""]))
    chance.shuffle(headers)
    return "\r\n".join([line, *headers, "", ""]).encode("latin-1") + body


def send_in_pieces(peer, data, chance):
    peer.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    near_ends = [*range(min(len(data), 200)), *range(max(len(data) - 8, 0), len(data))]
    cuts = sorted(chance.choices(near_ends, k=chance.randrange(4)))
    for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True):
        peer.send(data[start:end])
        time.sleep(0.0005)


def test_generated_calls_are_the_same_through_the_proxy_as_directly(proxy, watch):
    def script(peer):
        while True:
            api.requests.append(peer.read_message())
            send_in_pieces(peer, answer, random.Random(seed))

    def call(caller, prefix):
        """What the API and Python's own client each saw."""
        send_in_pieces(caller, request.replace(b" ", b" " + prefix, 1), random.Random(seed))
        with http.client.HTTPResponse(caller.socket, method=method) as got:
            got.begin()
            return got.status, got.reason, got.getheaders(), got.read(), api.requests.pop()

    api = watch(script)
    with Peer.connect(api.port) as direct, proxy.connect() as proxied:
        for seed in range(150):
            chance = random.Random(seed)
            method = chance.choice(["GET", "POST", "HEAD", "LIST", "M-SEARCH", "get"])
            path = "".join(chance.choices(["/", "a", "%2f", "?", "#", "\xc3\xa9", "{", "."], k=5))
            line, framings = f"{method} /{path} HTTP/1.1", ["length", "chunks"]
            host = f"Host: 127.0.0.1:{api.port}"
            request = some_message(chance, line, chance.choice([None, *framings]), host)
            status = chance.choice(
                ["200 OK", "201 ", "204 None", "304 Same", "429 Tr\xe8s", "599 ?"]
            )
            framing = None if status[:3] in ("204", "304") else chance.choice(framings)
            answer = some_message(chance, f"HTTP/1.1 {status}", framing)
            if method == "HEAD":
                answer = answer[: answer.index(b"\r\n\r\n") + 4]
            assert call(proxied, f"/{api.slug}".encode()) == call(direct, b""), seed
    assert len(proxy.calls(api.slug, 150)) == 150
