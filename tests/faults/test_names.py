import hashlib
import time
from contextlib import closing

import pytest
from msgspec.structs import replace

from collector.call import Batch
from collector.exchange import Exchange
from collector.reading import read_call
from collector.settings import read_settings
from collector.spool import Spool
from tests.faults.inspecting import configure, peak_mb, process_of, query, recorded, sign_in
from tests.faults.traffic import Load
from tests.support.installation import eventually
from tests.support.wire import response

pytestmark = pytest.mark.faults

NAMES = 1_000_000
THROUGH_THE_PROXY = 20_000  # the rest go straight into the spool, which is far quicker
FED_AT_ONCE = 100_000
BATCH_CALLS = 5000
MAX_ROWS = {"endpoint": 1500, "client": 101, "account": 30_001, "quota": 30_000, "usage": 100_000}
MAX_PAGE_BYTES = 500_000
QUOTA = {"x-ratelimit-limit": "1000", "x-ratelimit-remaining": "900", "x-ratelimit-reset": "60"}
_LETTERS = str.maketrans("0123456789", "ghiklmnopu")


def word(number):
    """Letters only, since what looks like an id is folded before any cap is reached."""
    return hashlib.sha256(b"%d" % number).hexdigest()[:12].translate(_LETTERS)


def distinct(number):
    name = word(number)
    return name, f"X-Quotamark-Client: {name}\r\nAuthorization: Bearer {name}"


def call_the_proxy(installation):
    url = f"{installation.proxy_url}/shop/"
    with Load(url, connections=64, pause_s=0, vary=distinct) as load:
        load.more(THROUGH_THE_PROXY)
    return load.all_served()


def feed_the_spool(installation, numbers):
    settings = read_settings(installation.data_dir)
    [api] = settings.apis
    exchange = Exchange(
        source="proxy",
        started_at=time.time(),
        method="GET",
        url=f"{api.base_url}/a",
        status=200,
        response_headers=QUOTA,
    )
    one = read_call(exchange, api, settings.installation_key)
    with closing(Spool(installation.data_dir)) as spool:
        for offset in range(0, len(numbers), BATCH_CALLS):
            calls = tuple(
                replace(one, path=f"/{word(n)}", client=word(n), credential=f"{n:012x}")
                for n in numbers[offset : offset + BATCH_CALLS]
            )
            at = one.started_at
            spool.put(
                Batch(
                    sender="a-b", number=numbers[offset], start=at, end=at, covered=(), calls=calls
                )
            )
        eventually(lambda: spool.waiting() < 5, wait_s=300)


def test_a_million_distinct_paths_credentials_and_clients(installation, api):
    api.usual = response(headers=[f"{name}: {value}" for name, value in QUOTA.items()])
    configure(installation, api, "shop")
    page = sign_in(installation)
    installation.serve()
    processes = {role: process_of(installation, role) for role in ("proxy", "worker", "web")}
    for first in range(call_the_proxy(installation), NAMES, FED_AT_ONCE):
        feed_the_spool(installation, range(first, min(first + FED_AT_ONCE, NAMES)))

    rows = {
        table: query(installation, f"SELECT count(*) FROM dashboard_{table}")[0][0]
        for table in MAX_ROWS
    }
    paths = ("/", "/apis/shop", "/apis/shop/calls", "/settings/apis/shop", "/reports")
    sizes = {path: len(page(path)) for path in paths}
    peaks = {role: peak_mb(pid) for role, pid in processes.items()}
    print(f"rows {rows}, page bytes {sizes}, peak MB {peaks}")
    assert {table: count for table, count in rows.items() if count > MAX_ROWS[table]} == {}
    assert max(sizes.values()) < MAX_PAGE_BYTES
    assert max(peaks.values()) < 300
    assert installation.stop() == 0
    # A report would first derive every account's quota, which takes minutes.
    days = "SELECT sum(calls) FROM dashboard_usage WHERE grain = 86400"
    assert query(installation, days) == [(recorded(installation),)] == [(NAMES,)]
