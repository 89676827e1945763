"""What a company's size and a storm of refusals cost, each as a ratio in one run.

Run from the checkout: python -m tests.bench.scale [size|rate|storm]
A real worker runs on each database. Costs are processor time, PostgreSQL's included.
"""

import random
import sys
import threading
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from statistics import median

from collector.call import Batch, Call, Failure, Reading
from collector.spool import Spool
from dashboard.core.grains import HOUR, MINUTE
from tests.bench.pages import signed_in
from tests.bench.table import Row, print_table
from tests.bench.workload import DATABASES, apart, empty, open_installation
from tests.support.receiver import webhook_receiver

ENDPOINTS = 40  # of an API
MEASURED_S = 15
RATE = 50  # calls a second
STORM_CALLS, STORM_S, STORM_ACCOUNTS, STORM_ENDPOINTS = 100_000, 60, 200, 100
MAX_COST, MAX_DELAY = 2, 1.5


def measure(parts=("size", "rate", "storm")):
    measurers = {"size": _size_rows, "rate": _rate_rows, "storm": _storm_rows}
    return [row for database in DATABASES for part in parts for row in measurers[part](database)]


def _on(database, function, *arguments):
    with empty(database) as place:
        return apart(function, *place, *arguments)


def _ratio(what, database, ours, base, beside, unit, target=MAX_COST):
    return Row(
        f"{what}, on {database}",
        f"{ours:,.1f} {unit}: {ours / base:.2f}×",
        f"{beside}: {base:,.1f} {unit}",
        f"{target}×",
        ours <= target * base,
    )


def _size_rows(database):
    base_ms, base_idle = _on(database, at_rest, 5, 1)
    for case, sizes in {"50 APIs": (50, 1), "20,000 accounts": (5, 20_000)}.items():
        ms, idle = _on(database, at_rest, *sizes)
        yield _ratio(f"Overview at {case}", database, ms, base_ms, "5 APIs", "ms")
        yield _ratio(f"idle worker at {case}", database, idle, base_idle, "5 APIs", "% of a core")


def _rate_rows(database):
    for case, small, large in (("accounts", (200, 1), (2000, 1)), ("endpoints", (1, 40), (1, 400))):
        base, ours = (_on(database, under_load, *sizes) for sizes in (small, large))
        what = f"worker at {RATE} calls/s over {max(large):,} {case}"
        yield _ratio(what, database, ours, base, f"{max(small)} {case}", "% of a core")


def _storm_rows(database):
    delays, pages, idle, log_mb = _on(database, storm)
    for when in ("during", "after"):
        what = f"another API's message {when} the storm"
        yield _ratio(what, database, delays[when], delays["quiet"], "quiet", "s", MAX_DELAY)
    for page, (quiet_ms, ms) in pages.items():
        yield _ratio(f"{page} after the storm", database, ms, quiet_ms, "quiet", "ms")
    print(f"After the storm the worker used {idle:.0f}% of a core; the log was {log_mb:.0f} MB")


class Customers:
    """Makes an API's calls. Each account has an hourly quota, or one for each endpoint."""

    def __init__(self, slug, per_endpoint):
        from dashboard.models import Api

        provider = "copera" if per_endpoint else "generic"
        self.api = Api.objects.create(
            slug=slug, base_url=f"https://{slug}.example.test", provider_name=provider
        )
        self._per_endpoint, self._used, self._opened = per_endpoint, {}, time.time() - 10 * MINUTE

    def call(self, account, endpoint, at, refused=False):
        counter = account, endpoint if self._per_endpoint else None
        used = self._used[counter] = self._used.get(counter, 0) + 1
        reset_at = float(int(self._opened) + HOUR + account % 600)
        left, cost = (0.0, None) if refused else (5000.0 - used, 1.0)
        reading = Reading(
            *("requests", 5000.0, left, reset_at, HOUR, "fixed"),
            cost=cost,
            per_endpoint=self._per_endpoint,
        )
        return Call(
            api=self.api.slug,
            provider=self.api.provider_name,
            source="proxy",
            started_at=at,
            headers_s=0.02,
            total_s=0.03,
            read_at=at + 0.02,
            method="GET",
            path=f"/things{endpoint}",
            endpoint=f"GET /things{endpoint}",
            client=f"service{(account + endpoint) % 5}",
            client_named=True,
            credential=f"{account:012x}" + "5f" * 10,
            account=None,
            status=429 if refused else 200,
            readings=(reading,),
            failure=Failure("", "Slow down", (), "requests", reset_at - at, "requests")
            if refused
            else None,
        )

    def record_past(self, callers):
        """Records one call by each account and endpoint, a few minutes ago."""
        from dashboard.recording.recorder import record_calls
        from tests.support.recording import derive

        start = time.time() - 5 * MINUTE
        calls = [self.call(*who, start + 60 * n / len(callers)) for n, who in enumerate(callers)]
        record_calls(self.api.pk, calls, time.time())
        derive(time.time())


def _open(folder, url):
    open_installation(folder, url)
    from dashboard.models import Api

    Api.objects.all().delete()


def _usual_apis(how_many):
    apis = [Customers(f"api{n}", per_endpoint=True) for n in range(how_many)]
    for one in apis:
        one.record_past([(0, endpoint) for endpoint in range(ENDPOINTS)])
    return apis


@contextmanager
def worker(folder):
    """Runs the worker, and gives a function that spools calls for it."""
    from dashboard.ops.worker import run_worker

    stop, spool, numbers = threading.Event(), Spool(Path(folder)), count()
    threading.Thread(target=run_worker, args=[stop], kwargs={"jobs": True}, daemon=True).start()

    def put(calls):
        now = time.time()
        span = {"start": now - 0.2, "end": now, "covered": ()}
        spool.put(Batch(sender="bench-1", number=next(numbers), calls=tuple(calls), **span))

    time.sleep(3)
    yield put
    stop.set()


def at_rest(folder, url, apis, accounts):
    """Returns the Overview's milliseconds, and the percent of a core that the idle worker uses."""
    _open(folder, url)
    _usual_apis(apis - (accounts > 1))
    if accounts > 1:
        Customers("customers", False).record_past([(n, n % ENDPOINTS) for n in range(accounts)])
    ms = _page_ms("/")
    with worker(folder):
        return ms, _percent_of_a_core(lambda: time.sleep(MEASURED_S))


def under_load(folder, url, accounts, endpoints):
    """Returns the percent of a core that the worker uses at a steady rate of calls."""
    _open(folder, url)
    customers, pick = Customers("customers", per_endpoint=endpoints > 1), random.Random(1)
    callers = [(a, e) for a in range(accounts) for e in range(endpoints)]
    customers.record_past(callers)

    def send(seconds):
        for _ in _ticks(seconds):
            chosen = pick.choices(callers, k=RATE // 5)
            put(customers.call(*who, time.time() - 0.1) for who in chosen)

    with worker(folder) as put:
        send(MEASURED_S)
        return _percent_of_a_core(lambda: send(MEASURED_S))


def storm(folder, url):
    """Returns the delays of other APIs' messages, pages' times, and what the storm left behind."""
    _open(folder, url)
    from dashboard.models import DirtyRange, Incident, StoredCall
    from tests.support.alerts import add_channel

    others, stormy, pick = _usual_apis(4), Customers("stormy", True), random.Random(1)
    callers = [(a, e) for a in range(STORM_ACCOUNTS) for e in range(STORM_ENDPOINTS)]
    stormy.record_past(callers)
    expected = StoredCall.objects.filter(api=stormy.api).count() + STORM_CALLS + 1

    def delay_s(customers):
        began, slug = time.time(), customers.api.slug
        put([customers.call(0, 0, began - 0.1, refused=True)])
        while not any(one["alerts"][0]["api"] == slug for one in receiver.accepted):
            time.sleep(0.05)
        return time.time() - began

    def refuse():
        for _ in _ticks(STORM_S):
            chosen = pick.choices(callers, k=STORM_CALLS // STORM_S // 5 + 1)
            put(stormy.call(*who, time.time() - 0.1, refused=True) for who in chosen)

    def pages_ms():
        incident = Incident.objects.filter(api=stormy.api).earliest("pk").get_absolute_url()
        paths = {"Overview": "/", "API page": "/apis/stormy", "incident page": incident}
        return {page: _page_ms(path) for page, path in paths.items()}

    with webhook_receiver() as receiver, worker(folder) as put:
        add_channel(url=receiver.url)
        delay_s(stormy)  # so that it has an incident's page before the storm too
        delays, quiet = {"quiet": delay_s(others[0])}, pages_ms()
        refusing = threading.Thread(target=refuse)
        refusing.start()
        time.sleep(STORM_S / 2)
        delays["during"] = delay_s(others[1])
        refusing.join()
        delays["after"] = delay_s(others[2])
        while StoredCall.objects.filter(api=stormy.api).count() < expected or (
            DirtyRange.objects.exists()
        ):
            time.sleep(1)
        after, idle = pages_ms(), _percent_of_a_core(lambda: time.sleep(MEASURED_S))
        log_mb = sum(path.stat().st_size for path in Path(folder).glob("*.sqlite3-wal")) / 1e6
    return delays, {page: (quiet[page], after[page]) for page in quiet}, idle, log_mb


def _ticks(seconds):
    """Yields five times a second."""
    began = time.monotonic()
    for tick in range(5 * seconds):
        time.sleep(max(0, began + tick / 5 - time.monotonic()))
        yield


def _page_ms(path):
    browser, times = signed_in(), []
    for _ in range(8):
        began = time.thread_time() + _server_s("pid = pg_backend_pid()")
        assert browser.get(path).status_code == 200
        times.append(time.thread_time() + _server_s("pid = pg_backend_pid()") - began)
    return 1000 * median(times[1:])


def _percent_of_a_core(wait):
    def others_s():
        theirs = "datname = current_database() AND pid <> pg_backend_pid()"
        return time.process_time() - time.thread_time() + _server_s(theirs)

    began, used_s = time.monotonic(), others_s()
    wait()
    return 100 * (others_s() - used_s) / (time.monotonic() - began)


def _server_s(which):
    from django.db import connection

    if connection.vendor == "sqlite":
        return 0
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT pid FROM pg_stat_activity WHERE usename IS NOT NULL AND {which}")
        files = [Path(f"/proc/{pid}/schedstat") for (pid,) in cursor.fetchall()]
    return sum(int(file.read_text().split()[0]) for file in files if file.exists()) / 1e9


if __name__ == "__main__":
    print_table(measure(*filter(None, [sys.argv[1:]])))
