import random
import time
from contextlib import ExitStack

import pytest

from tests.faults.inspecting import configure, final_counts, peak_mb, process_of
from tests.faults.traffic import Load, StandIn
from tests.support.installation import eventually
from tests.support.wire import Peer, chunk

pytestmark = pytest.mark.faults

HELD = 100  # calls of each kind that never ends
GROWTH_MB = 150
CHUNKED = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nTransfer-Encoding: chunked\r\n\r\n"


def trickle(peer):
    peer.send(CHUNKED)
    while True:
        peer.send(chunk(b" "))
        time.sleep(0.5)


def endless(first, again):
    def script(peer):
        peer.send(first)
        while True:
            peer.send(again)

    return script


def garbage(peer):
    peer.send(random.Random(1).randbytes(5000))
    peer.close()
    raise EOFError


def reset(peer):
    peer.reset()
    raise EOFError


def test_an_api_that_misbehaves_harms_no_other(installation, api):
    with StandIn() as bad, ExitStack() as stack:
        bad.scripts = {
            "/hang": lambda peer: peer.read(1),
            "/trickle": trickle,
            "/flood": endless(CHUNKED, chunk(b"[" * 65536)),  # to a caller that does not read
            "/headers": endless(b"HTTP/1.1 200 OK\r\nX: ", b"x" * 65536),
            "/garbage": garbage,
            "/reset": reset,
        }
        configure(installation, api, "good", more=f'[apis.bad]\nbase_url = "{bad.url}"')
        url = installation.serve().proxy_url
        proxy = process_of(installation, "proxy")
        good = stack.enter_context(Load(f"{url}/good/a"))
        good.more()
        before_mb = peak_mb(proxy)

        held = ("/hang", "/trickle", "/flood")
        for path in held * HELD:
            caller = stack.enter_context(Peer.connect(int(url.rpartition(":")[2])))
            caller.send(f"GET /bad{path} HTTP/1.1\r\nHost: quotamark\r\n\r\n".encode())
        eventually(lambda: all(bad.seen(path) == HELD for path in held))
        failing = [
            stack.enter_context(Load(f"{url}/bad{path}"))
            for path in ("/headers", "/garbage", "/reset")
        ]
        good.more(1000)
        for load in failing:
            load.more()
        print(f"the proxy grew from {before_mb} to {peak_mb(proxy)} MB")
        assert peak_mb(proxy) < before_mb + GROWTH_MB

    assert [({status for *_, status in one.answered}, one.broken) for one in failing] == [
        ({502}, [])
    ] * 3
    bad_calls = HELD * len(held) + sum(len(load.answered) for load in failing)
    assert final_counts(installation) == {"good": good.all_served(), "bad": bad_calls}
