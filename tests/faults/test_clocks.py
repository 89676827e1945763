import os
import re
import signal
import time
from email.utils import formatdate

import pytest

from tests.faults.inspecting import (
    catches_up,
    configure,
    final_counts,
    process_of,
    query,
    sign_in,
)
from tests.faults.machines import Clock, Cluster, named
from tests.faults.traffic import Load
from tests.support.installation import Installation, eventually
from tests.support.wire import response

pytestmark = pytest.mark.faults

HOUR = 3600
WAIT_S = 30


def refuse(peer):
    """With the times that the API's own clock gives, as dates."""
    now = int(time.time())
    headers = [
        f"Date: {formatdate(now, usegmt=True)}",
        f"Retry-After: {formatdate(now + WAIT_S, usegmt=True)}",
        "X-RateLimit-Limit: 100",
        "X-RateLimit-Remaining: 0",
        f"X-RateLimit-Reset: {now + WAIT_S}",
    ]
    peer.send(response("429 Too Many Requests", headers))


def skew_shown(page):
    rows = (row for row in page("/settings/").split("<tr>") if '"grow">far' in row)
    found = re.search(r"([+-]\d+) s off|>Correct<", "".join(rows))
    return int(found[1] or 0) if found else float("inf")


def latest_call(installation):
    sql = "SELECT started_at FROM dashboard_storedcall ORDER BY id DESC LIMIT 1"
    return query(installation, sql)[0][0]


@pytest.mark.parametrize("way", ["main", "postgresql"])
def test_a_collectors_clock_is_off_and_jumps(tmp_path, api, way):
    api.scripts["/a"] = refuse
    with (
        Cluster() as cluster,
        Installation(tmp_path / "main", cluster.url) as main,
        Installation(tmp_path / "far", cluster.url if way == "postgresql" else "") as far,
    ):
        configure(main, api, "shop")
        page = sign_in(main)
        main.serve(command="web")
        far.env["QUOTAMARK_KEY"] = main.run("key", "add", "far", "--collector").stdout
        clock = Clock(far, HOUR)
        options = ("--main", main.web_url) if way == "main" else ()
        started_at = time.time()
        far.serve(*options, command="collect", prefix=named("far"))
        with Load(f"{far.proxy_url}/shop/a") as load:
            for ahead_s in (HOUR, -HOUR, 2 * HOUR, 0):
                clock.set(ahead_s)
                eventually(lambda by=ahead_s: abs(skew_shown(page) - by) <= 2)
                since = time.time()
                load.more()
                catches_up(main, load)
                assert since - WAIT_S < latest_call(main) < time.time() + 3
        assert far.stop() == 0
        assert load.broken == []
        assert final_counts(main) == {"shop": len(load.answered)}

        [(first, last, shortest)] = query(
            main, "SELECT min(started_at), max(started_at), min(total_ms) FROM dashboard_storedcall"
        )
        [(covered_from, covered_to)] = query(
            main, 'SELECT min(start), max("end") FROM dashboard_coverage'
        )
        assert min(first, covered_from) > started_at - 3
        [(read_at,)] = query(main, "SELECT max(read_at) FROM dashboard_series")
        assert max(last, covered_to, read_at) < time.time() + 10
        assert shortest >= 0
        assert query(main, "SELECT DISTINCT wait_s FROM dashboard_failedcall") == [(WAIT_S,)]


def test_a_shipment_that_is_slow_is_not_taken_for_a_wrong_clock(installation, tmp_path, api):
    configure(installation, api, "shop")
    web = process_of(installation.serve(command="web"), "web")
    with Installation(tmp_path / "far") as far:
        far.env["QUOTAMARK_KEY"] = installation.run("key", "add", "far", "--collector").stdout
        far.serve("--main", installation.web_url, command="collect")
        with Load(f"{far.proxy_url}/shop/a", connections=1) as load:
            load.more(50)
            os.kill(web, signal.SIGSTOP)
            time.sleep(5)
            os.kill(web, signal.SIGCONT)
            load.more(50)
    assert final_counts(installation) == {"shop": load.all_served()}
    stored = query(installation, "SELECT started_at FROM dashboard_storedcall ORDER BY 1")
    for (at,), (began, ended, _) in zip(stored, load.answered, strict=True):
        assert began <= at <= ended
