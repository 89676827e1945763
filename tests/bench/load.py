"""nginx as an API, and ways to call it: for a rate, and one call at a time for latency."""

import base64
import itertools
import os
import re
import selectors
import socket
import ssl
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.support.proxy import direct_environment, eventually
from tests.support.wire import Peer, free_port

LOAD_CORE, PROXY_CORE = 0, 1
CONNECTIONS = 64
PROXY_KEY = "qm_0123456789abcdef"
BODY = "[" + ",".join(f'{{"id":{n}}}' for n in range(100)) + "]"
HEADERS = {
    "Authorization": "Bearer 7f3a9c1e5b2d4f6a8c0e",
    "User-Agent": "billing-sync/2.4",
    "Accept": "application/json",
}

_NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr error;
events {{ worker_connections 4096; }}
http {{
    access_log off; keepalive_requests 1000000000;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    {beside}
    server {{ listen 127.0.0.1:{port} {ssl}; location / {{ {location} }} }}
}}
"""
_API = f"""
    default_type application/json;
    add_header X-Request-Id $request_id;
    add_header X-RateLimit-Limit 1000000;
    add_header X-RateLimit-Remaining $remaining;
    add_header X-RateLimit-Reset $reset;
    return 200 '{BODY}';
"""
_NEW_IDS = """
local count, rest = os.time() % 1000 * 1000000, nil
init = function() rest = wrk.format(nil, "@"):match("@(.*)") end
request = function() count = count + 1; return "GET " .. wrk.path .. count .. rest end
"""

_ids = itertools.count(1_000_000)


def pin(pid, core):
    for thread in Path(f"/proc/{pid}/task").iterdir():
        os.sched_setaffinity(int(thread.name), {core})


def memory_mb(pid, field):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+) kB", status)[1]) / 1024


@contextmanager
def server(words, port, core):
    def is_listening():
        assert process.poll() is None, f"{words[0]} ended"
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return True

    pinned = ["taskset", "-c", str(core), *words]
    with subprocess.Popen(pinned, env=direct_environment(), stdout=subprocess.DEVNULL) as process:
        try:
            eventually(is_listening)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


@contextmanager
def nginx(location, beside, core, pem=None):
    """It speaks TLS if it is given a file with a key and certificate."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        if pem:
            beside += f"ssl_certificate {pem}; ssl_certificate_key {pem};"
        config = _NGINX.format(port=port, location=location, beside=beside, ssl="ssl" * bool(pem))
        Path(folder, "nginx.conf").write_text(config)
        with server(["nginx", "-p", folder, "-c", "nginx.conf"], port, core) as url:
            yield url.replace("http", "https") if pem else url


def nginx_api(pem=None):
    """Answers 1 KB of JSON and one quota. The query's `remaining` says how much is left."""
    maps = f"""
        map $arg_remaining $remaining {{ "" 999999; default $arg_remaining; }}
        map "" $reset {{ default {time.time() + 3600:.0f}; }}
    """
    return nginx(_API, maps, LOAD_CORE, pem)


def wrk(base_url, seconds, new_ids=True):
    """The calls that were answered, and how many that is a second."""
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(_NEW_IDS if new_ids else "")
        script.flush()
        words = ["taskset", "-c", str(LOAD_CORE), "wrk", "-t1", f"-c{CONNECTIONS}", f"-d{seconds}"]
        words += [f"-H{name}: {value}" for name, value in HEADERS.items()]
        words += ["--timeout", "30", "-s", script.name, f"{base_url}/boards/1"]
        said = subprocess.check_output(words, text=True)
    assert "Non-2xx" not in said, said
    assert "Socket errors" not in said, said
    calls, rate = re.search(r"(\d+) requests in.*Requests/sec: +(\S+)", said, re.DOTALL).groups()
    return int(calls), float(rate)


def tunnelled(proxy_port, api_url, ca_file, seconds):
    """As `wrk`, which cannot do it, but with TLS through CONNECT. Handshakes are not timed."""
    authority, tls = api_url.removeprefix("https://"), ssl.create_default_context(cafile=ca_file)
    headers = "".join(f"{name}: {value}\r\n" for name, value in HEADERS.items())
    rest, body = f"HTTP/1.1\r\nHost: {authority}\r\n{headers}\r\n", BODY.encode()
    connect = f"CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n"
    sign_in = base64.b64encode(f"billing-sync:{PROXY_KEY}".encode()).decode()

    def ask(caller):
        caller.sendall(f"GET /boards/{next(_ids)} {rest}".encode())

    def hear(caller):
        answer = b""
        while not answer.endswith(body):
            answer += (piece := caller.recv(65536))
            assert piece, answer

    with ExitStack() as stack, selectors.DefaultSelector() as waiting:
        for _ in range(CONNECTIONS):
            with Peer.connect(proxy_port) as plain:
                plain.send(f"{connect}Proxy-Authorization: Basic {sign_in}\r\n\r\n".encode())
                assert plain.read_head().status == 200
                caller = tls.wrap_socket(plain.socket, server_hostname="127.0.0.1")
            waiting.register(stack.enter_context(caller), selectors.EVENT_READ)
        callers = [key.fileobj for key in waiting.get_map().values()]
        for step in (ask, hear, ask):  # the first calls make the proxy connect
            for caller in callers:
                step(caller)
        calls, began_at = 0, time.perf_counter()
        while (took_s := time.perf_counter() - began_at) < seconds:
            for key, _ in waiting.select():
                hear(key.fileobj)
                ask(key.fileobj)
                calls += 1
    return calls, calls / took_s


def latencies_us(base_url, seconds):
    """Each call's time on one connection. wrk's own percentiles count calls that it never made."""
    port, path = re.fullmatch(r"http://127.0.0.1:(\d+)(.*)", base_url).groups()
    headers = "".join(f"{name}: {value}\r\n" for name, value in HEADERS.items())
    rest = f"HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\n{headers}\r\n"
    times, body, until = [], BODY.encode(), time.perf_counter() + seconds
    with socket.create_connection(("127.0.0.1", int(port))) as connection:
        while time.perf_counter() < until:
            request, answer = f"GET {path}/boards/{next(_ids)} {rest}".encode(), b""
            began_at = time.perf_counter()
            connection.sendall(request)
            while not answer.endswith(body):
                answer += (piece := connection.recv(65536))
                assert piece, answer
            times.append((time.perf_counter() - began_at) * 1e6)
    return times[1:]  # the first has to connect


def p99(values):
    return statistics.quantiles(values, n=100, method="inclusive")[98]


def spread(values, form=",.0f", unit=""):
    """The median of rounds, with the lowest and the highest."""
    return f"{statistics.median(values):{form}}{unit} ({min(values):{form}}–{max(values):{form}})"
