"""A port on which the hooks in a run's program report their calls."""

import hmac
import json
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from collector.sources.hook_batches import decode_hook_batch
from collector.sources.payload import IngestError, check_size, unzip
from collector.sources.run.reporting import RunReporter

READ_TIMEOUT_S = 10
RUN_URL_VARIABLE = "_QUOTAMARK_RUN_URL"


class _Server(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128  # a build may start many Node processes at once

    def handle_error(self, request: object, client_address: object) -> None:
        """Prints nothing, as a hook sends its batch again and says why."""


def serve_hooks(reporter: RunReporter, token: str, rule_headers: list[str]) -> dict[str, str]:
    """Starts to listen, and returns the variables that tell a hook where."""

    class Handler(BaseHTTPRequestHandler):
        timeout = READ_TIMEOUT_S

        def do_POST(self) -> None:
            try:
                self._take_batch()
            except IngestError as error:
                self.send_error(error.status)
            else:
                self.send_response(HTTPStatus.OK)
                self.end_headers()
                self.wfile.write(json.dumps({"apis": [], "headers": rule_headers}).encode())

        def _take_batch(self) -> None:
            sent = self.headers.get("Authorization", "").encode()
            if not hmac.compare_digest(sent, f"Bearer {token}".encode()):
                raise IngestError(HTTPStatus.UNAUTHORIZED, "Only the run's program may report.")
            length = int(self.headers["Content-Length"])
            check_size(length)
            body = unzip(self.rfile.read(length), self.headers.get("Content-Encoding", ""))
            reporter.take_batch(decode_hook_batch(body))

        def log_message(self, format: str, *args: object) -> None:
            """Logs nothing, as standard error is the program's."""

    server = _Server(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_address[1]}"
    return {RUN_URL_VARIABLE: url, "_QUOTAMARK_RUN_KEY": token}
