"""The proxy's rate and the latency that it adds, beside mitmproxy, nginx and itself unrecording.

Each has one core. They take turns in short rounds, so that a change in load falls on all alike.
"""

import os
import subprocess
import tempfile
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

from tests.bench import load
from tests.bench.load import PROXY_CORE, p99, spread
from tests.bench.table import Row
from tests.support.proxy import RunningProxy
from tests.support.wire import free_port

MITMDUMP = os.environ.get("MITMDUMP", "mitmdump")
ROUNDS = 7
RATE_S = 2
LATENCY_S = 1

_RECORDING_OFF = """
class Blind(collector.sources.proxy.observer.NoObserver):
    def __init__(self, *_): pass

collector.sources.proxy.connection.Observer = Blind
"""


@contextmanager
def our_proxy(setup=""):
    with (
        tempfile.TemporaryDirectory() as folder,
        RunningProxy(Path(folder), setup=setup) as proxy,
    ):
        load.pin(proxy.process.pid, PROXY_CORE)
        yield proxy


@contextmanager
def mitmproxy(api_url):
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        words = [MITMDUMP, "--quiet", "--mode", f"reverse:{api_url}@127.0.0.1:{port}"]
        with load.server([*words, "--set", f"confdir={folder}"], port, PROXY_CORE) as url:
            yield url


def nginx_proxy(api_url):
    upstream = f"upstream api {{ server {api_url.removeprefix('http://')}; keepalive 128; }}"
    location = 'proxy_pass http://api; proxy_http_version 1.1; proxy_set_header Connection "";'
    return load.nginx(location, upstream, PROXY_CORE)


def in_turns(names):
    for n in range(ROUNDS):
        yield from names[n % len(names) :] + names[: n % len(names)]


def measure():
    load.pin(os.getpid(), load.LOAD_CORE)
    rates, medians, p99s, answered = (*(defaultdict(list) for _ in range(3)), Counter())
    with ExitStack() as stack:
        api_url = stack.enter_context(load.nginx_api())
        ours, off = (stack.enter_context(our_proxy(setup)) for setup in ("", _RECORDING_OFF))
        urls = {
            "ours": f"{ours.url}/{ours.watch(api_url)}",
            "off": f"{off.url}/{off.watch(api_url)}",
            "mitmproxy": stack.enter_context(mitmproxy(api_url)),
            "nginx": stack.enter_context(nginx_proxy(api_url)),
            "direct": api_url,
        }
        for name in in_turns(["ours", "mitmproxy", "direct"]):
            times = load.latencies_us(urls[name], LATENCY_S)
            answered[name] += len(times)
            medians[name].append(median(times))
            p99s[name].append(p99(times))
        for name in in_turns(["ours", "off", "mitmproxy", "nginx"]):
            calls, rate = load.wrk(urls[name], RATE_S)
            answered[name] += calls
            rates[name].append(rate)
        assert ours.stop() == 0
        read = sum(bool(call.readings) for batch in ours.batches() for call in batch.calls)
        assert read >= answered["ours"], "not every call was read and spooled"
        assert not any(batch.calls for batch in off.batches()), "recording was not off"

    peer = f"mitmproxy {subprocess.check_output([MITMDUMP, '--version'], text=True).split()[1]}"
    return [
        *_rate_rows(rates, peer),
        _latency_row("median", medians, peer),
        _latency_row("p99", p99s, peer),
    ]


def _rate_rows(rates, peer):
    def over(name):
        return [ours / theirs for ours, theirs in zip(rates["ours"], rates[name], strict=True)]

    percent = [100 * share for share in over("off")]
    yield Row(
        "proxy, calls a second on one core",
        f"{spread(rates['ours'])}, which is {spread(over('mitmproxy'), '.1f', '×')}",
        f"{peer}: {spread(rates['mitmproxy'])}; nginx, the ceiling: {spread(rates['nginx'])}",
        "5× mitmproxy",
        median(over("mitmproxy")) >= 5,
    )
    yield Row(
        "proxy, share of its rate that recording leaves",
        spread(percent, unit="%"),
        f"recording off: {spread(rates['off'])} calls a second",
        "65%",
        median(percent) >= 65,
    )


def _latency_row(figure, times, peer):
    ours, theirs = (
        [through - direct for through, direct in zip(times[name], times["direct"], strict=True)]
        for name in ("ours", "mitmproxy")
    )
    return Row(
        f"latency added, {figure}",
        spread(ours, unit=" µs"),
        f"{peer}: {spread(theirs, unit=' µs')}",
        "a quarter of mitmproxy's",
        median(ours) <= median(theirs) / 4,
    )
