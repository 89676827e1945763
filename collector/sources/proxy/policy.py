"""What the proxy asks of the code that starts it: what to forward, and where calls go."""

import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, Protocol

from yarl import URL

from collector.call import Call
from collector.exchange import Exchange
from collector.settings import WatchedApi

# The client offered only HTTP/2, or it rejected the TLS handshake.
Unread = Literal["http2", "handshake"]


@dataclass(frozen=True, slots=True, repr=False)
class Watch:
    """How a forwarded request is recorded."""

    api: WatchedApi
    client: str | None
    read: Callable[[Exchange], Call]


class ForwardPolicy(Protocol):
    """The decisions of a forward proxy. A method refuses by raising `ProxyError`.

    `proxy_headers` are those of the CONNECT request, or of the request itself outside a tunnel.
    """

    def admit(self, peer: tuple[str, int], proxy_headers: Mapping[str, str]) -> None:
        """Refuse a caller that may not use the proxy. Each request outside a tunnel begins here."""

    def reads_tunnel(self, host: str, port: int) -> bool:
        """Return whether to read the HTTP inside a tunnel, or else pass its bytes unread."""

    def tls_context(self, host: str) -> ssl.SSLContext:
        """Return the server context that stands in for the host inside a tunnel."""

    def watch(
        self, origin: URL, target: str, headers: Mapping[str, str], proxy_headers: Mapping[str, str]
    ) -> Watch | None:
        """Return how to record a request, or None to forward it unrecorded."""

    def not_read(self, host: str, port: int, reason: Unread) -> None:
        """Note that a tunnel which was to be read could not be."""


class CallSink(Protocol):
    """A receiver of calls, such as the outbox."""

    def begin(self, slug: str) -> None: ...

    def end(self, slug: str, call: Call | None, booted_at: float) -> None: ...
