"""PostgreSQL's streaming standby is promoted under load, with both hosts in the database URL."""

import time
from types import SimpleNamespace

import pytest

from tests.faults.inspecting import (
    catches_up,
    configure,
    final_counts,
    gaps_in_chart,
    query,
    sign_in,
)
from tests.faults.machines import Cluster
from tests.faults.traffic import Load
from tests.support.installation import Installation, eventually
from tests.support.wire import response

pytestmark = pytest.mark.faults

RELOAD = "SELECT pg_reload_conf()"
LAG_S = 10


@pytest.fixture
def site(tmp_path, api):
    api.usual = response(headers=["X-RateLimit-Limit: 1000", "X-RateLimit-Remaining: 900"])
    api.scripts["/refuse"] = lambda peer: peer.send(response("429 No", ["Retry-After: 3000"]))
    with Cluster() as primary, Cluster(primary=primary) as standby:
        # The standby is named first, as it is after any earlier failover.
        url = f"postgres://postgres@127.0.0.1:{standby.port},127.0.0.1:{primary.port}/postgres"
        with Installation(tmp_path, url) as installation:
            configure(installation, api, "shop", "other")
            page = sign_in(installation)
            installation.serve()
            assert "shop" in page("/")  # so that the pages have a connection to lose
            yield SimpleNamespace(
                primary=primary, standby=standby, installation=installation, page=page
            )


def calls_in(cluster):
    return cluster.execute("SELECT count(*) FROM dashboard_storedcall")[0][0]


def refuse_until_told(installation, api):
    """Returns how many calls that took."""
    with Load(f"{installation.proxy_url}/other/refuse", connections=1) as load:
        load.more(1)
    eventually(lambda: any(one["rule"] == "refused" for m in api.messages for one in m["alerts"]))
    return len(load.answered)


def test_a_synchronous_standby_takes_over_with_every_call(site, api):
    installation, primary = site.installation, site.primary
    primary.execute("ALTER SYSTEM SET synchronous_standby_names = '*'", RELOAD)
    eventually(lambda: primary.execute("SELECT sync_state FROM pg_stat_replication") == [("sync",)])
    with Load(f"{installation.proxy_url}/shop/a") as load:
        load.more(500)
        primary.crash()
        load.more()
        site.standby.promote()
        promoted_at = time.time()
        catches_up(installation, load)
        print(f"recording had caught up {time.time() - promoted_at:.1f} s after the promotion")
        refused = refuse_until_told(installation, api)
    assert gaps_in_chart(site.page, "shop")[1:] == []
    assert final_counts(installation) == {"shop": load.all_served(), "other": refused}


def test_a_standby_that_lags_loses_only_what_it_had_not_received(site, api):
    installation, primary, standby = site.installation, site.primary, site.standby
    with Load(f"{installation.proxy_url}/shop/a", "old") as old:
        eventually(lambda: calls_in(standby) >= 200)
        standby.execute("ALTER SYSTEM SET primary_conninfo = ''", RELOAD)
        eventually(lambda: not primary.execute("SELECT 1 FROM pg_stat_replication"))
        # The standby never hears of this client and endpoint, whose ids the recorder has used.
        with Load(f"{installation.proxy_url}/shop/b", "new") as new:
            time.sleep(LAG_S)
            received, left_the_spool = calls_in(standby), calls_in(primary)
            eventually(lambda: calls_in(primary) > left_the_spool)
            primary.crash()
            standby.promote()
            new.more()
            refused = refuse_until_told(installation, api)
    assert len(gaps_in_chart(site.page, "shop")) == 2  # before the first call, and the lag
    counts = final_counts(installation, "client")
    assert (counts["load"], counts["new"] >= 200) == (refused, True)
    assert query(installation, "SELECT * FROM dashboard_rejectedbatch") == []
    lost = old.all_served() + new.all_served() - counts["old"] - counts["new"]
    primary.start()
    assert 0 < left_the_spool - received <= lost <= calls_in(primary) - received
    print(f"{lost} calls were lost, and the standby lacked {calls_in(primary) - received}")
