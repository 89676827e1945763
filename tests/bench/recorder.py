"""How many calls a second go from the spool into each database, and whether pruning stalls them.

Run from the checkout: python -m tests.bench.recorder
PostgreSQL is measured if QUOTAMARK_TEST_POSTGRES_URL names a server on this machine.
"""

import gc
import os
import threading
import time
from pathlib import Path

from collector.spool import Spool, SpoolReader
from dashboard.core.grains import DAY
from dashboard.ops.processes import WORKER_GC_OBJECTS
from tests.bench.table import Row, print_table
from tests.bench.workload import (
    DATABASES,
    END,
    RUNAWAY_S,
    Traffic,
    apart,
    empty,
    open_installation,
    pin,
    record,
)

PROXY_RATE = int(os.environ.get("QUOTAMARK_BENCH_PROXY_RATE", "6000"))  # calls a second, at most
TIMES_THE_PROXY = 4
SPOOLED_S = 60
FLUSH_S = 0.25
PRUNED = 100_000
LONGEST_WRITE_S = 1  # half of the time that a response has to reach the page
START = END // DAY * DAY + RUNAWAY_S - 10


def measure():
    pin()
    rows = []
    for database in DATABASES:
        with empty(database) as place:
            rate, own_rate = apart(drain_a_backlog, *place)
        rows.append(
            Row(
                f"recorder on {database}",
                f"{rate:,.0f} calls/s ({own_rate:,.0f} by processor time)",
                f"the proxy: about {PROXY_RATE:,} calls/s",
                f"{TIMES_THE_PROXY}× the proxy",
                rate >= TIMES_THE_PROXY * PROXY_RATE,
            )
        )
    for database in DATABASES:
        with empty(database) as place:
            alone_s, beside_s, prune_s = apart(record_while_pruning, *place)
        rows.append(
            Row(
                f"longest write on {database}, while pruning {PRUNED:,} calls in {prune_s:.0f} s",
                f"{beside_s * 1000:,.0f} ms",
                f"with no pruning: {alone_s * 1000:,.0f} ms",
                f"no stall: under {LONGEST_WRITE_S} s",
                beside_s < LONGEST_WRITE_S,
            )
        )
    return rows


def drain_a_backlog(folder, url):
    """Calls a second by the clock, and by the processor, with the watcher's and server's work."""
    open_installation(folder, url)
    from dashboard.models import StoredCall
    from dashboard.ops.deriving import Deriver
    from dashboard.recording.draining import drain
    from tests.support.recording import derive

    count, now = PROXY_RATE * SPOOLED_S, START + SPOOLED_S
    spool = Spool(Path(folder))
    for batch in Traffic(count, START, now).batches(FLUSH_S):
        spool.put(batch)
    reader = SpoolReader(Path(folder))
    began, began_own = time.perf_counter(), _processor_s()
    gc.set_threshold(WORKER_GC_OBJECTS)  # as in the worker
    workers_job = Deriver()
    while drain(reader, at := now + time.perf_counter() - began):
        workers_job(at)
    derive(at)  # whatever the worker's pacing has put off
    took, took_own = time.perf_counter() - began, _processor_s() - began_own
    assert StoredCall.objects.count() == count
    return count / took, count / took_own


def _processor_s():
    from django.db import connection

    if connection.vendor == "sqlite":
        return time.process_time()
    server = Path(f"/proc/{connection.connection.info.backend_pid}/schedstat")
    return time.process_time() + int(server.read_text().split()[0]) / 1e9


def record_while_pruning(folder, url):
    """The longest write of a batch alone and beside pruning, and how long the pruning took."""
    open_installation(folder, url)
    from dashboard.models import StoredCall
    from dashboard.recording.recorder import record_batches
    from dashboard.recording.retention import REFUSALS_KEPT_S, prune

    old = START - REFUSALS_KEPT_S - 2 * DAY
    record(PRUNED, old, old + DAY)
    batches = Traffic(PROXY_RATE * 600, START, START + 600).batches(FLUSH_S)

    def write():
        batch = next(batches)
        began = time.perf_counter()
        record_batches([batch], batch.end)
        took = time.perf_counter() - began
        time.sleep(max(0, FLUSH_S - took))
        return took

    write()  # it also adds the names
    alone = [write() for _ in range(20)]
    pruning = threading.Thread(target=prune, args=[START])  # as in the worker
    began, beside = time.perf_counter(), []
    pruning.start()
    while pruning.is_alive():
        beside.append(write())
    took = time.perf_counter() - began
    assert not StoredCall.objects.filter(started_at__lt=START).exists()
    return max(alone), max(beside), took


if __name__ == "__main__":
    print_table(measure())
