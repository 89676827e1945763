import os
import re
import signal
import subprocess
import threading
import time
from bisect import bisect
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import requests

from collector.spool import Spool, decode_batch
from dashboard.core.jobs import LEASE_S
from tests.faults.inspecting import (
    catches_up,
    configure,
    database_locked,
    final_counts,
    process_of,
    query,
    recorded,
)
from tests.faults.machines import Cluster
from tests.faults.traffic import Load
from tests.support.installation import READY, WAIT_S, Installation, eventually
from tests.support.wire import OK, response

pytestmark = pytest.mark.faults

OUTAGE_S = 60


def test_killing_the_web_process_and_the_recorder_loses_no_call(installation, api):
    configure(installation, api, "shop")
    installation.serve()
    with Load(f"{installation.proxy_url}/shop/a") as load:
        for role in ("worker", "web", "worker", "worker"):
            load.more()
            catches_up(installation, load)
            os.kill(process_of(installation, role), signal.SIGKILL)
        load.more()
        catches_up(installation, load)
    assert requests.get(f"{installation.web_url}/healthz").status_code == 200
    assert final_counts(installation) == {"shop": load.all_served()}


def test_a_stopped_worker_is_replaced_on_either_database(tmp_path, api):
    api.scripts["/refuse"] = lambda peer: peer.send(response("429 No", ["Retry-After: 3000"]))

    def stop_the_worker(slug, url):
        with Installation(tmp_path / slug, url) as one:
            configure(one, api, slug)
            one.serve()
            with Load(f"{one.proxy_url}/{slug}/a") as load:
                load.more()
                catches_up(one, load)
                os.kill(process_of(one, "worker"), signal.SIGSTOP)
                stopped_at = time.time()
                with Load(f"{one.proxy_url}/{slug}/refuse", connections=1) as refused:
                    refused.more(1)
                eventually(lambda: slug in told_of(), wait_s=LEASE_S + WAIT_S)
                print(f"on {slug}, an alert came {time.time() - stopped_at:.0f} s after the stop")
            assert one.log().count("has been frozen") == 1
            assert final_counts(one) == {slug: load.all_served() + len(refused.answered)}

    def told_of():
        return [alert["api"] for message in api.messages for alert in message["alerts"]]

    with Cluster() as cluster, ThreadPoolExecutor() as pool:
        list(pool.map(stop_the_worker, ("sqlite", "postgresql"), ("", cluster.url)))


def test_a_recorder_killed_between_its_commit_and_the_spool_counts_nothing_twice(installation, api):
    """Few kills land there, so the spool is put back as it was before the commit."""
    configure(installation, api, "shop")
    installation.serve()
    with closing(Spool(installation.data_dir)) as reader:
        with database_locked(installation):
            with Load(f"{installation.proxy_url}/shop/a") as load:
                load.more()
            batches = [decode_batch(encoded) for _, encoded in reader.oldest(10_000)]
        assert any(batch.calls for batch in batches)
        catches_up(installation, load)
        for batch in reversed(batches):
            reader.put(batch)
    assert final_counts(installation) == {"shop": load.all_served()}


def test_a_minute_without_the_database_loses_no_call(tmp_path, api):
    """SQLite is locked and PostgreSQL has crashed, in the same minute."""
    with (
        Cluster() as cluster,
        Installation(tmp_path / "sqlite") as locked,
        Installation(tmp_path / "postgresql", cluster.url) as stopped,
    ):
        for one in (locked, stopped):
            configure(one, api, "shop")
            one.serve()
        with (
            Load(f"{locked.proxy_url}/shop/a") as first,
            Load(f"{stopped.proxy_url}/shop/a") as second,
        ):
            loads = {locked: first, stopped: second}
            eventually(lambda: recorded(locked) and recorded(stopped))
            with database_locked(locked):
                cluster.crash()
                before = recorded(locked)
                time.sleep(OUTAGE_S / 2)
                for one in loads:  # the new one has to start with no database
                    os.kill(process_of(one, "worker"), signal.SIGKILL)
                time.sleep(OUTAGE_S / 2)
                for load in loads.values():
                    load.more()
                assert recorded(locked) == before
                cluster.start()
            back_at = time.time()
            for one, load in loads.items():
                catches_up(one, load)
            print(
                f"both caught up in {time.time() - back_at:.1f} s, at {len(first.answered)} calls"
            )
        assert requests.get(f"{stopped.web_url}/sign-in").status_code == 200
        for one, load in loads.items():
            assert final_counts(one) == {"shop": load.all_served()}
            assert query(one, "SELECT count(*) FROM dashboard_coverage") == [(1,)]  # no gap


@pytest.mark.parametrize("command", ["collect", "serve"])
def test_the_proxy_starts_and_is_kept_running_without_the_database(tmp_path, api, command):
    with Cluster() as cluster, Installation(tmp_path, cluster.url) as installation:
        configure(installation, api, "shop")
        cluster.crash()
        ports = ["--proxy-port", "0", *["--port", "0"] * (command == "serve")]
        with (tmp_path / "serve.log").open("w") as log:
            words = [*installation.program, command, *ports]
            installation.process = subprocess.Popen(words, env=installation.env, stderr=log)
        said = eventually(lambda: re.search(r"forwards at (\S+)\.|quotamark: ", installation.log()))
        assert said[1], installation.log()
        [proxy] = installation.children()
        os.kill(proxy, signal.SIGKILL)
        with Load(f"{said[1]}/shop/a") as load:
            load.more()
            cluster.start()
            eventually(lambda: READY.search(installation.log()))
            catches_up(installation, load)
        assert final_counts(installation) == {"shop": load.all_served()}


@pytest.mark.parametrize(("how", "stopped"), [(signal.SIGTERM, 1), (signal.SIGKILL, 0)])
def test_a_proxy_whose_supervisor_died_was_not_told_to_stop(installation, api, how, stopped):
    configure(installation, api, "shop")
    proxy = process_of(installation.serve(command="collect"), "proxy")
    eventually(lambda: query(installation, "SELECT 1 FROM dashboard_sender"))
    installation.stop(how)
    eventually(lambda: not Path(f"/proc/{proxy}/exe").exists())
    installation.serve(command="work").stop()
    assert query(installation, "SELECT stopped FROM dashboard_sender") == [(stopped,)]


def test_on_sigterm_calls_in_flight_finish_and_are_recorded(installation, api):
    gate = threading.Event()
    api.scripts["/slow"] = lambda peer: (gate.wait(), peer.send(OK))
    configure(installation, api, "shop")
    url = f"{installation.serve().proxy_url}/shop"
    with ThreadPoolExecutor(20) as pool, Load(f"{url}/a") as load:
        try:
            slow = [pool.submit(requests.get, f"{url}/slow") for _ in range(20)]
            load.more()
            eventually(lambda: api.seen("/slow") == 20)
            installation.process.terminate()
            eventually(lambda: load.broken)  # it has begun to close idle connections
        finally:
            gate.set()
        assert [(one.result().status_code, one.result().text) for one in slow] == [(200, "ok")] * 20
        assert installation.process.wait(90) == 0
    assert len(load.answered) == api.seen("/a")  # what was turned away never reached the API
    assert final_counts(installation) == {"shop": len(load.answered) + 20}


def test_a_killed_proxy_comes_back_and_only_its_last_calls_are_unrecorded(installation, api):
    configure(installation, api, "shop")
    proxy = process_of(installation.serve(), "proxy")
    with Load(f"{installation.proxy_url}/shop/a", connections=1, pause_s=0.002) as load:
        load.more(600)
        catches_up(installation, load)
        killed_at = time.time()
        os.kill(proxy, signal.SIGKILL)
        eventually(lambda: load.broken)
        load.more()
    assert len(load.broken) == 1  # the port stayed open, so only the open connection broke
    final_counts(installation)

    # With one connection, each stored call began within exactly one of the client's.
    began = [began for began, _, _ in load.answered]
    stored = query(installation, "SELECT started_at FROM dashboard_storedcall ORDER BY 1")
    places = [bisect(began, at) - 1 for (at,) in stored]
    first_after = load.answered_before_break
    kept = len(places) - (len(began) - first_after)
    assert places == [*range(kept), *range(first_after, len(began))]
    assert 600 <= kept <= first_after
    lost_s = killed_at - began[kept] if kept < first_after else 0
    back_s = load.answered[first_after][1] - killed_at
    print(f"back in {back_s:.2f} s, with the last {lost_s:.2f} s unrecorded")
