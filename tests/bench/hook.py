"""What the Python hook, and OpenTelemetry's instrumentation, add to a loopback `requests` call.

    python -m tests.bench.hook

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

from tests.support.wire import ScriptedServer, response

ROUNDS = 41
CALLS = 1000  # in a round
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


def measure(rounds=ROUNDS, calls=CALLS):
    """By way: `call_us`, the median call, and `all_us`, all time over all calls; and the share
    that each adds to the plain program's, as `call_added` and `all_added`. Medians of rounds."""
    with ExitStack() as stack:

        def start(target, *args):
            pipe, theirs = multiprocessing.Pipe()
            process = multiprocessing.get_context("spawn").Process(
                target=target, args=(theirs, *args)
            )
            process.start()
            stack.callback(process.kill)
            return pipe

        server = start(serve)
        urls = server.recv()
        programs = {way: start(call, way, *urls) for way in WAYS}
        results = {way: [] for way in WAYS}
        for n in range(rounds + 1):
            for way in WAYS[n % 3 :] + WAYS[: n % 3]:
                programs[way].send(calls)
                results[way].append(programs[way].recv())
        server.send(None)
        assert server.recv() == (rounds + 1) * calls, "the hook did not report every call"

    def figures(way):
        pairs = list(zip(results[way], results["plain"], strict=True))[1:]  # the first warms up
        for at, name in enumerate(("call", "all")):
            yield f"{name}_us", statistics.median(own[at] for own, _ in pairs) * 1e6
            yield (
                f"{name}_added",
                statistics.median(own[at] / plain[at] for own, plain in pairs) - 1,
            )

    return {way: dict(figures(way)) for way in WAYS}


if __name__ == "__main__":
    for way, got in measure().items():
        print(
            f"{way:6} median call {got['call_us']:5.0f} µs ({got['call_added']:+.1%})"
            f"   with background work {got['all_us']:5.0f} µs ({got['all_added']:+.1%})"
        )
