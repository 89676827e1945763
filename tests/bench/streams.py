"""The proxy's memory with many slow event streams open, and what they do to other calls."""

import asyncio
import multiprocessing
import os
import resource
import time
from statistics import median

import uvloop

from tests.bench import load
from tests.bench.load import p99, spread
from tests.bench.proxy import our_proxy
from tests.bench.table import Row
from tests.support.wire import chunk

STREAMS = 2000
EVENT_EVERY_S = 1
ROUNDS = 5
LATENCY_S = 3
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
EVENT = b'data: {"text": "%b"}\n\n' % (b"word " * 30)


async def _send_events(reader, writer):
    number = int((await reader.readuntil(b"\r\n\r\n")).split()[1].rpartition(b"/")[2])
    writer.write(HEAD + chunk(EVENT))
    await asyncio.sleep(EVENT_EVERY_S * number / STREAMS)  # so that they do not all come at once
    while not reader.at_eof() and not writer.is_closing():
        writer.write(chunk(EVENT))
        await asyncio.sleep(EVENT_EVERY_S)
    writer.close()


class _Listener(asyncio.Protocol):
    heard_at = 0

    def data_received(self, data):
        if EVENT in data:
            self.heard_at = time.monotonic()


async def _hold_streams(pipe):
    """Both ends of the streams. Opens them on one message, and closes them on the next."""
    loop = asyncio.get_running_loop()
    api = await asyncio.start_server(_send_events, "127.0.0.1", 0, backlog=STREAMS)
    pipe.send(f"http://127.0.0.1:{api.sockets[0].getsockname()[1]}")
    while True:
        port, slug = await asyncio.to_thread(pipe.recv)
        streams = []
        for n in range(STREAMS):
            streams.append(await loop.create_connection(_Listener, "127.0.0.1", port))
            streams[-1][0].write(f"GET /{slug}/events/{n} HTTP/1.1\r\nHost: a\r\n\r\n".encode())
        await asyncio.sleep(2 * EVENT_EVERY_S)
        pipe.send(None)
        await asyncio.to_thread(pipe.recv)
        lately = time.monotonic() - 2 * EVENT_EVERY_S
        flowing = sum(listener.heard_at > lately for _, listener in streams)
        for transport, _ in streams:
            transport.close()
        await asyncio.sleep(EVENT_EVERY_S)
        pipe.send(flowing)


def hold_streams(pipe):
    uvloop.run(_hold_streams(pipe))


def measure():
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    load.pin(os.getpid(), load.LOAD_CORE)
    pipe, theirs = multiprocessing.Pipe()
    holder = multiprocessing.Process(target=hold_streams, args=[theirs], daemon=True)
    holder.start()
    theirs.close()  # so that a holder that dies ends the wait for it
    alone, beside = [], []
    with load.nginx_api() as api_url, our_proxy() as proxy:
        url, slug = f"{proxy.url}/{proxy.watch(api_url)}", proxy.watch(pipe.recv())
        idle_mb = load.memory_mb(proxy.process.pid, "VmRSS")
        for _ in range(ROUNDS):
            alone.append(load.latencies_us(url, LATENCY_S))
            pipe.send((proxy.port, slug))
            pipe.recv()
            beside.append(load.latencies_us(url, LATENCY_S))
            pipe.send(None)
            assert pipe.recv() == STREAMS, "some streams had stopped"
        peak_mb = load.memory_mb(proxy.process.pid, "VmHWM")
    holder.kill()

    what = f"{STREAMS:,} slow streams"
    memory = f"{peak_mb:.0f} MB", f"idle: {idle_mb:.0f} MB", "under 300 MB", peak_mb < 300
    rows = [Row(f"{what}: memory", *memory)]
    for name, figure in (("median", median), ("p99", p99)):
        slowed, usual = [*map(figure, beside)], [*map(figure, alone)]
        figures = spread(slowed, unit=" µs"), f"no streams: {spread(usual, unit=' µs')}"
        holds = median(slowed) <= 2 * median(usual)
        rows.append(Row(f"{what}: another call, {name}", *figures, "at most 2×", holds))
    return rows
