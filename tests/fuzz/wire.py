"""What decides where the proxy's messages end."""

import asyncio
from contextlib import suppress

import h11

from collector.sources.proxy.framing import (
    BodyReader,
    FramingError,
    frame,
    read_request,
    read_response,
)
from collector.sources.proxy.headers import serialize
from collector.sources.proxy.wire import Wire
from tests.fuzz.target import target

CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n2;a=b\r\nhi\r\n4\r\n\r\n\r\n\r\n0\r\nA: b\r\n\r\n"


class _Memory(asyncio.Transport):
    def set_write_buffer_limits(self, *_): ...

    pause_reading = resume_reading = set_write_buffer_limits

    def is_closing(self):
        return False


async def _messages(data, step, read_head):
    """The whole messages in the bytes, when these arrive `step` at a time."""

    async def read():
        with suppress(EOFError, FramingError):
            while True:
                head = await read_head(wire)
                reader, body = BodyReader(wire, head), b""
                while not reader.done:
                    body += await reader.read()
                found.append((head, body))

    wire, found = Wire(), []
    wire.connection_made(_Memory())
    reading = asyncio.create_task(read())
    for at in range(0, len(data), step):
        wire.data_received(data[at : at + step])
        await asyncio.sleep(0)
    wire.eof_received()
    await reading
    return found


def _check_forwarded(head, body):
    """Another parser either refuses the message as it is forwarded, or ends it where we do."""
    if hasattr(head, "method"):
        other = h11.Connection(h11.SERVER)
        line = f"{head.method} {head.target} HTTP/1.0".encode("latin-1")  # which needs no Host
    else:
        other = h11.Connection(h11.CLIENT)
        other.send(h11.Request(method="GET", target="/", headers=[("Host", "a")]))
        line = b"HTTP/1.1 %d %b" % (head.status, head.reason)
    sent = serialize(line, head.headers)
    assert sent.count(b"\r") == sent.count(b"\n") == len(head.headers) + 2, sent
    other.receive_data(sent + frame(body, head.framing == "chunked", last=True))
    if head.framing == "until close":
        other.receive_data(b"")
    seen = b""
    with suppress(h11.RemoteProtocolError):
        while not isinstance(
            event := other.next_event(), h11.EndOfMessage | h11.InformationalResponse
        ):
            assert event is not h11.NEED_DATA, sent
            seen += getattr(event, "data", b"")
        assert (seen, other.trailing_data[0]) == (body, b""), sent


@target(
    b"\1LIST /\xc3\xa9 HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\nContent-Length: 2\r\n\r\nhi" * 2,
    b"\2POST / HTTP/1.1\r\n" + CHUNKED + b"\r\nGET / HTTP/1.0\r\n\r\n",
    b"\3GET / HTTP/1.1\r\nConnection: upgrade, close\r\nUpgrade: websocket\r\n" + CHUNKED,
    b"\1HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 9\r\n" + CHUNKED,
    b"\2HTTP/1.1 204\nA: b\n c\nContent-Length : 2\n\nHTTP/1.0 200 OK\r\n\r\nthe rest",
)
def framing(data):
    """The bytes as requests and as responses. How they are split makes no difference."""
    if data:
        step, sent = data[0] + 1, data[1:]
        for read_head in (read_request, lambda wire: read_response(wire, "GET")):
            found = asyncio.run(_messages(sent, len(data), read_head))
            assert asyncio.run(_messages(sent, step, read_head)) == found
            for head, body in found:
                _check_forwarded(head, body)
