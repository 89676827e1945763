"""How many calls a second two recorders put into one PostgreSQL, beside one that has them all.

Run from the checkout: python -m tests.bench.two_recorders
QUOTAMARK_TEST_POSTGRES_URL must name a server. No worker derives meanwhile, and no core is pinned.
"""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from msgspec.structs import replace

from collector.spool import Spool, SpoolReader
from dashboard.core.grains import DAY
from tests.bench.recorder import FLUSH_S, PROXY_RATE, START
from tests.bench.table import Row, print_table
from tests.bench.workload import APIS, DATABASES, Traffic, apart, empty, open_installation

SPOOLED_S = 30
CALLS = PROXY_RATE * SPOOLED_S
TIMES_ONE = 0.9  # they take turns at writing an API that they share, so may gain little
# Which of the collectors' spools gets a call, by its API and its place in the batch.
SHARINGS = {
    "an API each": lambda api, _: list(APIS).index(api),
    "the same APIs": lambda _, place: place % 2,
}


def measure():
    if "PostgreSQL" not in DATABASES:
        return []
    alone = rate_of(1, lambda *_: 0)
    rates = {name: rate_of(2, spool_of) for name, spool_of in SHARINGS.items()}
    return [
        Row(
            f"two recorders on PostgreSQL, with {name}",
            f"{rate:,.0f} calls/s ({rate / alone:.2f}×)",
            f"one recorder: {alone:,.0f} calls/s",
            f"{TIMES_ONE}× one recorder",
            rate >= TIMES_ONE * alone,
        )
        for name, rate in rates.items()
    ]


def rate_of(recorders, spool_of):
    context = get_context("spawn")
    with empty("PostgreSQL") as (parent, url), context.Manager() as manager:
        assert apart(recorded, parent, url) == (0, 0, 0)  # which also migrates it
        folders = [Path(parent, str(number)) for number in range(recorders)]
        for number, folder in enumerate(folders):
            folder.mkdir()
            spool = Spool(folder)
            for batch in Traffic(CALLS, START, START + SPOOLED_S).batches(FLUSH_S, folder.name):
                own = (one for n, one in enumerate(batch.calls) if spool_of(one.api, n) == number)
                spool.put(replace(batch, calls=tuple(own)))
        together = manager.Barrier(recorders)
        with ProcessPoolExecutor(recorders, context) as pool:
            running = [pool.submit(drain_all, folder, url, together) for folder in folders]
        assert apart(recorded, parent, url) == (CALLS, CALLS, 0)
        return CALLS / max(one.result() for one in running)


def drain_all(folder, url, together):
    """Returns the seconds that it took. A deadlock would raise."""
    open_installation(folder, url)
    from dashboard.recording.draining import drain

    reader = SpoolReader(folder)
    together.wait()
    began = time.perf_counter()
    while drain(reader, START + SPOOLED_S):
        pass
    return time.perf_counter() - began


def recorded(folder, url):
    """Returns the single calls, the calls in the rollups, and the rejected batches."""
    open_installation(folder, url)
    from dashboard.models import RejectedBatch, StoredCall, Total

    rolled_up = sum(Total.objects.filter(grain=DAY).values_list("calls", flat=True))
    return StoredCall.objects.count(), rolled_up, RejectedBatch.objects.count()


if __name__ == "__main__":
    print_table(measure())
