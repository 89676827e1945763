"""The processor time that one call takes from its exchange to its spooled bytes.

Run from the checkout: python -m tests.bench.reading
"""

import itertools
import tempfile
import time
from pathlib import Path

from collector.exchange import Exchange
from collector.reading import read_call
from collector.settings import WatchedApi
from collector.spool.outbox import Outbox
from collector.spool.skew import booted_at
from tests.bench.load import HEADERS

BASE_URL = "http://127.0.0.1:8000"
CALLS = 5000
ROUNDS = 7

_ids = itertools.count(1_000_000)


def exchange():
    """A call as the proxy's benchmark makes it, with an id in its path that no cache has seen."""
    n = next(_ids)
    return Exchange(
        source="proxy",
        started_at=1_800_000_000.0,
        headers_s=0.01,
        total_s=0.02,
        method="GET",
        url=f"{BASE_URL}/boards/{n}",
        request_headers={name.lower(): value for name, value in HEADERS.items()}
        | {"host": "127.0.0.1:8000"},
        status=200,
        response_headers={
            "server": "nginx/1.22.1",
            "date": "Fri, 15 Jan 2027 08:00:00 GMT",
            "content-type": "application/json",
            "content-length": "991",
            "connection": "keep-alive",
            "x-request-id": f"{n:032x}",
            "x-ratelimit-limit": "10000000",
            "x-ratelimit-remaining": str(10_000_000 - n),
            "x-ratelimit-reset": "1800003600",
        },
    )


def microseconds(provider):
    """What it takes to read a call, and to spool it."""
    api = WatchedApi(slug="boards", base_url=BASE_URL, provider=provider)
    exchanges = [exchange() for _ in range(CALLS)]
    began = time.process_time()
    calls = [read_call(each, api, b"k" * 32) for each in exchanges]
    read, booted = time.process_time(), booted_at()
    with tempfile.TemporaryDirectory() as folder, Outbox(Path(folder), list) as outbox:
        for call in calls:
            outbox.begin(api.slug)
            outbox.end(api.slug, call, booted)
    spooled = time.process_time()
    assert all(call.readings and call.credential for call in calls)
    return (read - began) / CALLS * 1e6, (spooled - read) / CALLS * 1e6


if __name__ == "__main__":
    for name in ("generic", "github"):
        reading, spooling = map(min, zip(*(microseconds(name) for _ in range(ROUNDS)), strict=True))
        print(f"{name}: {reading:.1f} µs to read a call, and {spooling:.1f} µs to spool it")
