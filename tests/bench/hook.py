"""What the Python hook, and OpenTelemetry's instrumentation, add to a loopback `requests` call.

Each of three programs keeps one session open to a server that answers at once, which is the worst
case. They take turns in short rounds, so that a change in the machine's load falls on all alike.
A round ends when the program's calls are reported, so the work of its threads is counted too.
"""

import gzip
import json
import multiprocessing
import os
import statistics
import time
from contextlib import ExitStack
from importlib.metadata import version

from tests.bench.load import LOAD_CORE, PROXY_CORE, pin
from tests.bench.table import Row
from tests.support.wire import ScriptedServer, response

ROUNDS = 21
CALLS = 500  # in a round
WAYS = ("plain", "hook", "otel")

HEADERS = [
    "Content-Type: application/json",
    "Date: Mon, 01 Mar 2027 10:00:00 GMT",
    "Cache-Control: no-store",
    "X-Request-Id: 4f1c2a9e",
    "X-RateLimit-Limit: 5000",
    "X-RateLimit-Remaining: 4999",
    "X-RateLimit-Reset: 60",
]
ANSWER = response(headers=HEADERS, body=json.dumps([{"id": n} for n in range(100)]).encode())


def serve(pipe):
    """The API, and a quotamark that only counts the calls in the hook's batches."""
    reported = []

    def answer(peer):
        while True:
            peer.read_head()
            peer.send(ANSWER)

    def receive(peer):
        while True:
            request = peer.read_message()
            if request.target == "/ingest":
                reported.append(gzip.decompress(request.body).count(b'"started_at"'))
            peer.send(response(body=b'{"apis": []}' if request.target == "/ingest" else b""))

    with ScriptedServer(answer) as api, ScriptedServer(receive) as receiver:
        pipe.send((api.url, receiver.url))
        pipe.recv()
        pipe.send(sum(reported))


def instrument(way, receiver_url):
    """Gives what sends all that waits."""
    if way == "hook":
        import quotamark_hook

        quotamark_hook.install(receiver_url, "qm_bench", "bench")
        return quotamark_hook.flush
    if way == "otel":
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.instrumentation.requests import RequestsInstrumentor
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        os.environ["OTEL_INSTRUMENTATION_HTTP_CAPTURE_HEADERS_CLIENT_RESPONSE"] = "x-ratelimit-.*"
        provider = TracerProvider()
        exporter = OTLPSpanExporter(f"{receiver_url}/v1/traces")
        provider.add_span_processor(BatchSpanProcessor(exporter))
        RequestsInstrumentor().instrument(tracer_provider=provider)
        return provider.force_flush
    return lambda: None


def call(pipe, way, api_url, receiver_url):
    import requests

    # requests reads the whole environment on each call, so a large one would flatter the hook.
    os.environ.clear()
    flush = instrument(way, receiver_url)
    session = requests.Session()
    while calls := pipe.recv():
        began_at, times = time.perf_counter(), []
        for n in range(calls):
            at = time.perf_counter()
            session.get(f"{api_url}/boards/{n}?page=2", headers={"Authorization": "Bearer abc"})
            times.append(time.perf_counter() - at)
        flush()
        pipe.send((statistics.median(times), (time.perf_counter() - began_at) / calls))


def time_rounds():
    """By way, each round's median call and mean time for a call."""
    with ExitStack() as stack:

        def start(core, target, *args):
            pipe, theirs = multiprocessing.Pipe()
            process = multiprocessing.get_context("spawn").Process(
                target=target, args=(theirs, *args)
            )
            process.start()
            stack.callback(process.kill)
            pin(process.pid, core)
            return pipe

        server = start(LOAD_CORE, serve)
        urls = server.recv()
        programs = {way: start(PROXY_CORE, call, way, *urls) for way in WAYS}
        results = {way: [] for way in WAYS}
        for n in range(ROUNDS + 1):
            for way in WAYS[n % 3 :] + WAYS[: n % 3]:
                programs[way].send(CALLS)
                results[way].append(programs[way].recv())
        server.send(None)
        assert server.recv() == (ROUNDS + 1) * CALLS, "the hook did not report every call"

    return {way: rounds[1:] for way, rounds in results.items()}  # the first warms up


def measure():
    results = time_rounds()
    rows = []
    for at, what in enumerate(("the median call", "all time, with background work")):
        plain = [times[at] for times in results["plain"]]
        hook, otel = (
            [100 * (own[at] / usual - 1) for own, usual in zip(results[way], plain, strict=True)]
            for way in ("hook", "otel")
        )
        added = statistics.median(hook)
        rows.append(
            Row(
                f"hook, added to {what}",
                f"{_percent(hook)} of {statistics.median(plain) * 1e6:,.0f} µs",
                f"OpenTelemetry {version('opentelemetry-sdk')}: {_percent(otel)}",
                "5%, and less than OpenTelemetry",
                added <= 5 and added < statistics.median(otel),
            )
        )
    return rows


def _percent(rounds):
    low, middle, high = statistics.quantiles(rounds)
    return f"{middle:.1f}% (quartiles {low:.1f} and {high:.1f})"
