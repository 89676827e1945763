"""A stand-in API with TLS on loopback, which reports a quota and notes each path."""

import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# Go and Ruby skip any proxy for loopback addresses. This one reaches loopback too.
NOT_LOOPBACK = "0.0.0.0"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.paths.append(self.path)
        if "/users" not in self.path:
            return self._answer(429 if "refused" in self.path else 200, {})
        if "page=2" in self.path:
            return self._answer(200, [{"login": "page-2"}])
        link = f'<{self.server.url}{self.path}?page=2>; rel="next"'
        return self._answer(200, [{"login": "page-1"}], link=link)

    def do_POST(self):
        """Checks an AWS signature, by signing what arrived again."""
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials

        body = self.rfile.read(int(self.headers["Content-Length"]))
        sent = self.headers["Authorization"]
        names = sent.partition("SignedHeaders=")[2].partition(",")[0].split(";")
        headers = {name: self.headers[name] for name in names}
        request = AWSRequest("POST", self.server.url + self.path, headers, body)
        request.context["timestamp"] = self.headers["X-Amz-Date"]
        signer = SigV4Auth(Credentials("AKIDSTANDIN", "stand-in-secret"), "dynamodb", "us-east-1")
        text = signer.string_to_sign(request, signer.canonical_request(request))
        is_signed = sent.endswith(signer.signature(text, request))
        self._answer(200, {"TableNames": ["signed" if is_signed else "forged"]})

    def _answer(self, status, document, **headers):
        body = json.dumps(document).encode()
        self.send_response(status)
        headers |= {
            "X-RateLimit-Limit": 5000,
            "X-RateLimit-Remaining": 0 if status == 429 else 4000,
        }
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def tls_api(authority, host="127.0.0.1"):
    """Yields a server whose certificate is from a trustme authority."""
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(host).configure_cert(tls)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.socket = tls.wrap_socket(server.socket, True, do_handshake_on_connect=False)
        server.handle_error = lambda *_: None  # some clients are meant to reject it
        server.address = f"{host}:{server.server_port}"
        server.url, server.paths = f"https://{server.address}", []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
