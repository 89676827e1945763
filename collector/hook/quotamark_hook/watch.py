"""One call as it goes by. This runs in the program's own threads, so it only keeps references."""

from __future__ import annotations

import socket
import ssl
import time
from collections.abc import Callable, Iterable
from typing import Any

from quotamark_hook.guard import guarded

MAX_HEAD_BYTES = 64 * 1024
MAX_TAIL_BYTES = 16 * 1024
UNREAD_WAIT_S = 2  # for the program to begin reading a body
CLOSED_WAIT_S = 1  # for the last bytes of a closed response to pass
MAX_READING_S = 900
HUNG_UP = "caller hung up"

_MAX_WHOLE_BYTES = MAX_HEAD_BYTES + MAX_TAIL_BYTES
_CAUSES_DEEP = 5

Pairs = Iterable[tuple[Any, Any]]  # of headers, as text or as bytes


class Ends:
    """A body: all of it in `head`, or its two ends where it is long."""

    __slots__ = ("head", "tail")

    def __init__(self) -> None:
        self.head: bytes | bytearray = b""
        self.tail = b""

    def add(self, chunk: bytes | bytearray | str) -> None:
        if isinstance(chunk, str):
            if len(chunk) > _MAX_WHOLE_BYTES:
                chunk = chunk[: MAX_HEAD_BYTES + 1] + chunk[-MAX_TAIL_BYTES:]
            chunk = chunk.encode(errors="replace")
        head = self.head
        if not self.tail and len(head) + len(chunk) <= _MAX_WHOLE_BYTES:
            if not head:
                self.head = bytes(chunk)
            elif isinstance(head, bytearray):
                head += chunk
            else:
                self.head = bytearray(head) + chunk
            return
        last = (self.tail or head[-MAX_TAIL_BYTES:]) + chunk[-MAX_TAIL_BYTES:]
        if not self.tail:
            self.head = (head + chunk[:MAX_HEAD_BYTES])[:MAX_HEAD_BYTES]
        self.tail = bytes(last[-MAX_TAIL_BYTES:])


class Watch:
    """Takes no lock, since a signal handler or the garbage collector may end it at any point."""

    status: int | None = None
    response_headers: Pairs = ()
    headers_s: float | None = None
    total_s: float | None = None
    fault: str | None = None
    sent = True
    due_at: float | None = None  # when it is reported as it stands, on the clock of `began_at`

    def __init__(
        self, report: Callable[[Watch], None], method: str, url: str, headers: Pairs, body: object
    ) -> None:
        self.started_at = time.time()
        self.began_at = time.perf_counter()
        self.method = method
        self.url = url
        self.request_headers = headers
        self.request_body = Ends()
        self.response_body = Ends()
        self._report = report
        if isinstance(body, (bytes, bytearray, str)):  # a stream is the program's alone to read
            self.request_body.add(body)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copied or pickled response takes nothing of the hook along."""
        return type(None), ()

    def respond(self, status: int, headers: Pairs) -> None:
        now = time.perf_counter()
        self.headers_s = now - self.began_at
        self.status, self.response_headers = status, headers
        self.due_at = now + UNREAD_WAIT_S

    def begin_reading(self) -> None:
        self.due_at = time.perf_counter() + MAX_READING_S

    @guarded
    def see(self, chunk: bytes | bytearray | str) -> None:
        self.response_body.add(chunk)

    def close(self) -> None:
        self.due_at = time.perf_counter() + CLOSED_WAIT_S

    @guarded
    def end(self, error: BaseException | None = None) -> None:
        """Only its first end counts."""
        if self.total_s is None:
            self.total_s = time.perf_counter() - self.began_at
            if error is not None:
                self._fail(error)
            self._report(self)

    def _fail(self, error: BaseException) -> None:
        if not isinstance(error, Exception):  # cancelled or interrupted
            self.fault = None if self.status else HUNG_UP
            return
        # Each library has its own classes, but they are named alike and wrap the same causes.
        causes = [error]
        while len(causes) < _CAUSES_DEEP and causes[-1].__cause__:
            causes.append(causes[-1].__cause__)
        names = " ".join(type(cause).__name__ for cause in causes)
        if self.status is None and any(map(_never_left, causes)):
            self.sent = False
        if "Timeout" in names or isinstance(error, socket.timeout):
            self.fault = "timeout"
        elif self.sent:
            self.fault = "cut off"
        else:
            self.fault = "tls" if _is_tls(causes, names) else "unreachable"


def _never_left(error: BaseException) -> bool:
    names = ("NewConnection", "NameResolution", "ConnectError", "ConnectTimeout", "PoolTimeout")
    return type(error).__name__.startswith((*names, "ProxyError", "SSLCertVerification"))


def _is_tls(causes: list[BaseException], names: str) -> bool:
    wrapped = (part for cause in causes for part in (cause, cause.__context__, *cause.args))
    return "SSL" in names or any(isinstance(part, ssl.SSLError) for part in wrapped)
