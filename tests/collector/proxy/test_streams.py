"""Bodies flow as they are sent, and a break reaches the other side as a break."""

import socket
import threading

import pytest

from tests.support.proxy import eventually
from tests.support.wire import OK, WAIT_S, chunk, response

EVENTS = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n"
    b"X-RateLimit-Limit: 10\r\nX-RateLimit-Remaining: 7\r\n\r\n"
)
MB = 1024**2
MAX_BUFFERED_MB = 64  # the kernel's four socket buffers take most of this


def test_each_event_arrives_before_the_next_is_sent(proxy, watch):
    received = threading.Semaphore(0)

    def script(peer):
        peer.read_message()
        peer.send(EVENTS)
        for n in range(10):
            assert received.acquire(timeout=WAIT_S)
            peer.send(chunk(b"data: %d\n\n" % n))
        peer.send(chunk(b""))

    api = watch(script)
    with proxy.connect() as caller:
        caller.send(proxy.request(f"/{api.slug}/events"))
        assert caller.read_head().head == EVENTS
        for n in range(10):
            received.release()
            assert caller.read_chunk() == b"data: %d\n\n" % n
        assert caller.read_chunk() == b""
    (call,) = proxy.calls(api.slug)
    assert (call.failure, call.readings[0].remaining) == (None, 7)
    assert call.headers_s < call.total_s


def test_both_ways_flow_at_once(proxy, watch):
    def script(peer):
        peer.read_head()
        peer.send(EVENTS)
        for data in iter(peer.read_chunk, b""):
            peer.send(chunk(data))
        peer.send(chunk(b""))

    api = watch(script)
    with proxy.connect() as caller:
        caller.send(proxy.request(f"/{api.slug}/a", "Transfer-Encoding: chunked", method="POST"))
        caller.read_head()
        for data in (b"one", b"two", b""):
            caller.send(chunk(data))
            assert caller.read_chunk() == data


def megabytes_until_blocked(peer):
    peer.socket.settimeout(0.5)
    for sent in range(2 * MAX_BUFFERED_MB):
        try:
            peer.send(bytes(MB))
        except TimeoutError:
            return sent
    return 2 * MAX_BUFFERED_MB


def test_a_slow_caller_holds_the_api_back(proxy, watch):
    def script(peer):
        peer.read_message()
        peer.send(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (1024 * MB))
        return megabytes_until_blocked(peer)

    api = watch(script)
    with proxy.connect() as caller:
        caller.send(proxy.request(f"/{api.slug}/a"))
        assert api.result() < MAX_BUFFERED_MB


def test_a_slow_api_holds_the_caller_back(proxy, watch):
    done = threading.Event()
    api = watch(lambda _: done.wait(WAIT_S))
    with proxy.connect() as caller:
        caller.send(proxy.request(f"/{api.slug}/a", f"Content-Length: {1024 * MB}", method="PUT"))
        assert megabytes_until_blocked(caller) < MAX_BUFFERED_MB
    done.set()


@pytest.mark.parametrize("closes", [True, False])
@pytest.mark.parametrize("connection", ["keep-alive", "close"])
def test_an_answer_during_an_upload_reaches_a_caller_that_is_still_sending(
    proxy, watch, closes, connection
):
    def script(peer):
        peer.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        peer.read_head()
        peer.read(MB)
        peer.send(response("413 Too Large", body=b"no"))
        return None if closes else len(peer.read(15 * MB))

    api = watch(script)
    for _ in range(5):
        header = f"Connection: {connection}"
        answer = proxy.ask(f"/{api.slug}/a", header, method="PUT", body=bytes(16 * MB))
        assert (answer.status, answer.body) == (413, b"no")
        assert api.result() == (None if closes else 15 * MB)
    assert [call.status for call in proxy.calls(api.slug, 5)] == [413] * 5


@pytest.mark.parametrize(
    ("start", "ending"),
    [
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf", lambda peer: peer.close()),
        (EVENTS + chunk(b"half"), lambda peer: peer.close()),
        (EVENTS + chunk(b"half"), lambda peer: (peer.send(b"junk\r\n"), peer.read_to_end())),
        (b"HTTP/1.1 200 OK\r\n\r\nhalf", lambda peer: peer.reset()),
    ],
    ids=["short of its length", "no last chunk", "garbled chunk", "reset"],
)
def test_a_cut_off_response_is_cut_off_for_the_caller(proxy, watch, start, ending):
    begun = threading.Event()

    def script(peer):
        peer.read_message()
        peer.send(start)
        begun.wait(WAIT_S)
        ending(peer)

    api = watch(script)
    with proxy.connect() as caller:
        caller.send(proxy.request(f"/{api.slug}/a"))
        chunked = caller.read_head().header("transfer-encoding")
        assert (caller.read_chunk() if chunked else caller.read(4)) == b"half"
        begun.set()
        assert caller.read_to_end() == b""
    (call,) = proxy.calls(api.slug)
    assert (call.status, call.failure.code) == (200, "cut off")


def test_a_cut_off_response_is_a_reset_for_an_http_10_caller(proxy, watch):
    def script(peer):
        peer.read_message()
        peer.send(EVENTS + chunk(b"half"))

    with proxy.connect() as caller:
        caller.send(f"GET /{watch(script).slug}/a HTTP/1.0\r\n\r\n".encode())
        with pytest.raises(ConnectionResetError):
            caller.read_to_end()


def test_a_cut_off_upload_is_cut_off_for_the_api(proxy, watch):
    begun = threading.Event()

    def script(peer):
        peer.read_head()
        peer.read_chunk()
        begun.set()
        return peer.read_to_end()

    api = watch(script)
    with proxy.connect() as caller:
        head = proxy.request(f"/{api.slug}/a", "Transfer-Encoding: chunked", method="POST")
        caller.send(head + chunk(b"half"))
        assert begun.wait(WAIT_S)
    assert api.result() == b""
    assert proxy.calls(api.slug)[0].failure.code == "caller hung up"


@pytest.mark.parametrize(
    ("start", "status", "fault"),
    [
        pytest.param(b"", None, "caller hung up", id="while waiting"),
        pytest.param(OK[:-1], 200, "caller hung up", id="in a body"),
        pytest.param(EVENTS + chunk(b"data: [DONE]\n\n"), 200, None, id="after its last event"),
    ],
)
def test_a_hang_up_reaches_the_api(proxy, watch, start, status, fault):
    def script(peer):
        api.requests.append(peer.read_message())
        peer.send(start)
        return peer.read_to_end()

    api = watch(script)
    with proxy.connect() as caller:
        caller.send(proxy.request(f"/{api.slug}/a"))
        eventually(lambda: api.requests)
        assert caller.read(len(start)) == start
    assert api.result() == b""
    (call,) = proxy.calls(api.slug)
    assert (call.status, call.failure and call.failure.code) == (status, fault)


def test_a_caller_that_closes_only_its_sending_half_gets_its_responses(proxy, watch):
    def script(peer):
        for _ in range(2):
            peer.read_message()
            probed.wait(WAIT_S)
            peer.send(OK)

    probed = threading.Event()
    api = watch(script)
    with proxy.connect() as caller:
        caller.send(proxy.request(f"/{api.slug}/a") * 2)
        caller.socket.shutdown(socket.SHUT_WR)
        first = caller.read(1)
        probed.set()
        assert first + caller.read_to_end() == OK * 2
    assert [call.failure for call in proxy.calls(api.slug, 2)] == [None, None]


@pytest.mark.parametrize("method", ["GET", "DELETE", "PUT"])
def test_a_request_is_not_sent_again_when_a_reused_connection_drops(proxy, watch, method):
    def script(peer):
        peer.read_message()
        peer.send(OK)
        peer.read_message()

    api = watch(script)
    assert proxy.ask(f"/{api.slug}/a").status == 200
    answer = proxy.ask(f"/{api.slug}/a", method=method)
    assert (answer.status, answer.header("x-quotamark-problem")) == (502, "cut-off")
    assert api.connections == 1


def test_a_response_that_nobody_asked_for_is_not_given_to_the_next_caller(proxy, watch):
    idle, spoken = threading.Event(), threading.Event()

    def script(peer):
        peer.read_message()
        peer.send(OK)
        idle.wait(WAIT_S)
        peer.send(response("408 Request Timeout"))
        spoken.set()
        peer.read_to_end()

    api = watch(script)
    assert proxy.ask(f"/{api.slug}/a").status == 200
    idle.set()
    assert spoken.wait(WAIT_S)
    proxy.calls(api.slug)
    assert proxy.ask(f"/{api.slug}/a").status == 200


def test_calls_do_not_queue_for_connections(proxy, watch):
    count = 150
    everyone = threading.Barrier(count, timeout=WAIT_S)

    def script(peer):
        peer.read_message()
        everyone.wait()
        peer.send(OK)

    api = watch(script)
    callers = [proxy.connect() for _ in range(count)]
    for caller in callers:
        caller.send(proxy.request(f"/{api.slug}/a"))
    for caller in callers:
        with caller:
            assert caller.read_message().status == 200
