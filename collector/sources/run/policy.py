"""The policy of a run's proxy: it serves only the program, and lets it reach any host."""

import hmac
import ssl
from collections.abc import Mapping

from yarl import URL

from collector.call import Call
from collector.hook.quotamark_hook.describing import describe_url
from collector.sources.proxy.authority import Authority
from collector.sources.proxy.policy import Unread, Watch
from collector.sources.proxy.problems import ProxyError, ProxyProblem
from collector.sources.proxy.standing import read_credentials
from collector.sources.run.program import is_programs_socket
from collector.sources.run.reporting import RunReporter
from collector.sources.run.scope import Scope
from collector.sources.run.summary import NOT_AN_API, NOT_TRUSTED, ONLY_HTTP2, Summary


class RunPolicy:
    """Reads the calls that are in the run's scope, and notes the hosts of the rest."""

    def __init__(self, token: str, scope: Scope, reporter: RunReporter, summary: Summary) -> None:
        self.authority = Authority.create()
        self._token, self._scope, self._reporter, self._summary = token, scope, reporter, summary
        self._distrusted: set[tuple[str, int]] = set()

    def admit(self, peer: tuple[str, int], proxy_headers: Mapping[str, str]) -> None:
        _, password = read_credentials(proxy_headers)
        has_token = hmac.compare_digest(password.encode(), self._token.encode())
        if not (has_token or is_programs_socket(peer)):  # Java sends no password
            raise ProxyError(ProxyProblem.PROXY_KEY)

    def reads_tunnel(self, host: str, port: int) -> bool:
        if not self._scope.reads(host, port):
            self._summary.note_unread(host, port, NOT_AN_API)
            return False
        return (host, port) not in self._distrusted

    def tls_context(self, host: str) -> ssl.SSLContext:
        return self.authority.tls_context(host)

    def watch(
        self, origin: URL, target: str, headers: Mapping[str, str], proxy_headers: Mapping[str, str]
    ) -> Watch | None:
        url = describe_url(f"{origin}{target}", headers.items()) or ""
        if api := self._scope.find(url):
            return Watch(api, None, self._reporter.begin(api, url, headers))
        self._reporter.note_out_of_scope(origin)
        return None

    def not_read(self, host: str, port: int, reason: Unread) -> None:
        if reason != "http2":  # so that the program works when it tries again
            self._distrusted.add((host, port))
        self._summary.note_unread(host, port, ONLY_HTTP2 if reason == "http2" else NOT_TRUSTED)

    def begin(self, slug: str) -> None:
        """Takes no calls as the proxy's sink, since the reporter has them already."""

    def end(self, slug: str, call: Call | None, booted_at: float) -> None:
        """See `begin`."""
