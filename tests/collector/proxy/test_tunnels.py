"""Absolute URLs, CONNECT and WebSockets."""

import select
import socket
import ssl

import pytest
import trustme

from tests.support.proxy import eventually
from tests.support.tunnels import ForwardProxy
from tests.support.wire import OK, WAIT_S, Peer, free_port, response

MB = 1024**2
OFFER = ["Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Key: a2V5"]
SWITCH = (
    b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    b"X-RateLimit-Limit: 10\r\nX-RateLimit-Remaining: 7\r\n\r\n"
)


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    with ForwardProxy(tmp_path_factory.mktemp("forward")) as running:
        yield running
        assert "An error" not in running.log()


def tunnel(proxy, port, authority=None, alpn=()):
    """A connection through CONNECT, with TLS if it is given an authority to trust."""
    caller = proxy.connect()
    caller.send(proxy.request(f"127.0.0.1:{port}", "X-Name: job", method="CONNECT"))
    assert caller.read_head().status == 200
    if authority is None:
        return caller
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(context)
    context.set_alpn_protocols(alpn)
    with caller:
        return Peer(context.wrap_socket(caller.socket, server_hostname="127.0.0.1"))


def test_an_absolute_url_is_forwarded_with_nothing_rewritten(proxy, serve):
    api = serve()
    api.script = response("302 Found", [f"Location: {api.url}/v1/b", "Link: </v1/c>; rel=next"])
    slug, kept = proxy.watch(f"{api.url}/v1"), "Cookie: quotamark_a=1"
    own = [
        "Proxy-Authorization: Basic YTpi",
        "Proxy-Connection: Keep-Alive",
        "X-Quotamark-Client: a",
    ]
    assert proxy.ask(f"{api.url}/v1/a?%zz", kept, *own, host="As.Sent").head == api.script
    assert api.requests[0].head == proxy.request("/v1/a?%zz", kept, host="As.Sent")
    assert [(call.path, call.client) for call in proxy.calls(slug)] == [("/a", "a")]


def test_a_call_that_is_not_recorded_keeps_the_headers_for_an_installation(proxy, serve):
    api = serve()
    assert proxy.ask(api.url, "X-Quotamark-Key: qm_a").body == b"ok"
    assert api.requests[0].head == proxy.request("/", "X-Quotamark-Key: qm_a")


@pytest.mark.parametrize(
    ("method", "target"),
    [
        ("GET", "ftp://127.0.0.1:{port}/"),
        ("GET", "http://a@127.0.0.1:{port}/"),
        ("GET", "http://127.0.0.1:99999/"),
        ("GET", "http:///a"),
        ("CONNECT", "127.0.0.1:{port}/a"),
        ("CONNECT", "[::1:{port}"),
    ],
)
def test_a_target_that_names_no_origin_is_rejected(proxy, serve, method, target):
    api = serve()
    answer = proxy.ask(target.format(port=api.port), method=method)
    assert (answer.header("x-quotamark-problem"), api.connections) == ("bad-request", 0)


@pytest.mark.parametrize("alpn", [[], ["h2", "http/1.1"], None], ids=["tls", "alpn", "plain"])
def test_calls_inside_a_tunnel_are_recorded(proxy, serve, alpn):
    secure = alpn is not None
    api = serve(response(body=bytes(3 * MB)), proxy.api_tls if secure else None)
    slug = proxy.watch(api.url)
    with tunnel(proxy, api.port, proxy.own if secure else None, alpn) as caller:
        request = proxy.request("/healthz", f"Content-Length: {MB}", method="PUT")
        for _ in range(2):
            caller.send(request + bytes(MB))
            assert caller.read(len(api.script)) == api.script
        caller.send(proxy.request(f"http://127.0.0.1:{free_port()}/a"))
        assert caller.read_message().header("x-quotamark-problem") == "bad-request"
    assert [(each.head, each.body) for each in api.requests] == [(request, bytes(MB))] * 2
    assert [(call.status, call.client) for call in proxy.calls(slug, 2)] == [(200, "job")] * 2


def test_the_caller_judges_a_certificate_that_the_proxy_does_not_trust(proxy, serve):
    other, untrusted = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    other.issue_cert("127.0.0.1").configure_cert(untrusted)
    api = serve(tls=untrusted)
    proxy.watch(api.url)
    with pytest.raises(ssl.SSLCertVerificationError):
        tunnel(proxy, api.port, proxy.own)
    with tunnel(proxy, api.port, other) as caller:
        caller.send(proxy.request("/a"))
        assert caller.read_message().body == b"ok"
    assert f"{api.port} unverified" in proxy.log()


@pytest.mark.parametrize("secure", [False, True], ids=["plain", "tls"])
@pytest.mark.parametrize("code", ["unreachable", "cut off"])
def test_a_failed_connection_gets_no_response_and_is_recorded(proxy, serve, secure, code):
    api = serve(lambda peer: peer.read_message(), proxy.api_tls if secure else None)
    port = api.port if code == "cut off" else free_port()
    url = f"{'https' if secure else 'http'}://127.0.0.1:{port}"
    slug = proxy.watch(url)
    with tunnel(proxy, port, proxy.own) if secure else proxy.connect() as caller:
        caller.send(proxy.request(f"{url}/a"))
        assert caller.read_to_end() == b""
    assert [(call.path, call.failure.code) for call in proxy.calls(slug)] == [("/a", code)]


@pytest.mark.parametrize(
    "answer",
    [b"", b"\0 no HTTP", b"ICY 200 OK\r\n\r\nhi", response(headers=["Content-Length: 1"])],
)
def test_what_is_no_valid_response_passes_as_it_came(proxy, serve, answer):
    def script(peer):
        peer.read_message()
        peer.send(answer)
        if answer:
            peer.read_to_end()  # as a server that waits for the next request

    with proxy.connect() as caller:
        caller.send(proxy.request(serve(script).url))
        assert caller.read_to_end() == answer


def test_the_policy_learns_of_tunnels_that_could_not_be_read(proxy, serve):
    api = serve(tls=proxy.api_tls)
    proxy.watch(api.url)
    with tunnel(proxy, api.port, proxy.trusted, ["h2"]) as caller:  # it sees the API's certificate
        caller.send(proxy.request("/a"))
        assert caller.read_message().body == b"ok"
    with pytest.raises(ssl.SSLCertVerificationError):
        tunnel(proxy, api.port, proxy.trusted)
    eventually(lambda: f"{api.port} http2\n{api.port} handshake\n" in proxy.log())


def test_a_blind_tunnel_passes_early_bytes_and_a_half_close(proxy, serve):
    sent = bytes(range(256)) * 4096 * 8
    api = serve(lambda peer: peer.send(peer.read_to_end()))
    with proxy.connect() as caller:
        caller.send(proxy.request(f"127.0.0.1:{api.port}", method="CONNECT") + sent)
        caller.socket.shutdown(socket.SHUT_WR)
        assert caller.read_head().status == 200
        assert caller.read_to_end() == sent


def test_a_blind_tunnel_ends_when_its_caller_is_gone(proxy, serve):
    def flood(peer):
        peer.read_to_end()
        while True:
            peer.send(bytes(MB))

    api = serve(flood)
    tunnel(proxy, api.port).close()
    assert isinstance(api.result(), ConnectionError)


def test_a_tunnel_to_a_closed_port_is_a_problem(proxy):
    answer = proxy.ask(f"127.0.0.1:{free_port()}", method="CONNECT")
    assert answer.header("x-quotamark-problem") == "unreachable"


def test_tunnels_go_through_an_outbound_proxy_that_speaks_tls(tmp_path, proxy, serve):
    def front(peer):
        with Peer.connect(proxy.port) as far:
            asked.append(peer.read_head().line)
            far.send(asked[-1] + b"\r\n\r\n")
            other = {peer.socket: far, far.socket: peer}
            while True:
                for source in select.select(other, [], [], WAIT_S)[0]:
                    if not (data := source.recv(MB)):
                        return
                    other[source].send(data)

    asked, outbound = [], serve(front, proxy.api_tls)
    proxy.trusted.cert_pem.write_to_path(tmp_path / "outer.pem")
    env = {"HTTPS_PROXY": outbound.url, "CURL_CA_BUNDLE": str(tmp_path / "outer.pem")}
    read, blind = serve(tls=proxy.api_tls), serve(tls=proxy.api_tls)
    with ForwardProxy(tmp_path, env) as inner:
        inner.watch(read.url)
        for api, authority in ((read, inner.own), (blind, proxy.trusted)):
            with tunnel(inner, api.port, authority) as caller:
                caller.send(proxy.request("/a"))
                assert caller.read(len(OK)) == OK
            assert asked[-1] == b"CONNECT 127.0.0.1:%d HTTP/1.1" % api.port
        with tunnel(inner, blind.port):
            assert inner.stop() == 0  # it does not wait for an open tunnel


@pytest.mark.parametrize("forward", [False, True], ids=["base URL", "CONNECT"])
def test_a_websocket_is_carried_and_its_handshake_recorded(proxy, serve, forward):
    def script(peer):
        api.requests.append(peer.read_head())
        peer.send(SWITCH + b"\x81\x02hi")
        peer.send(peer.read(MB))

    api = serve(script, proxy.api_tls)
    slug = proxy.watch(api.url)
    with tunnel(proxy, api.port, proxy.own) if forward else proxy.connect() as caller:
        caller.send(proxy.request("/a" if forward else f"/{slug}/a", *OFFER))
        assert caller.read(len(SWITCH) + 4) == SWITCH + b"\x81\x02hi"
        (call,) = proxy.calls(slug)  # while it is open
        caller.send(bytes(MB))
        assert caller.read_to_end() == bytes(MB)
    assert api.requests[0].head.decode().split("\r\n")[2:-2] == OFFER
    assert (call.status, call.failure, call.readings[0].remaining) == (101, None, 7)


def test_a_refused_websocket_is_an_ordinary_call(proxy, watch):
    api = watch(response("429 Too Many Requests"))
    with proxy.connect() as caller:
        for _ in range(2):
            caller.send(proxy.request(f"/{api.slug}/a", *OFFER))
            assert caller.read_message().head == api.script
    assert [call.status for call in proxy.calls(api.slug, 2)] == [429, 429]
