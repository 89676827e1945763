"""Reports a run's calls as a hook does, so that a key which only sends calls is enough."""

import json
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import get_args

import msgspec
from yarl import URL

from collector.call import Call
from collector.exchange import ACCOUNT_NAME_HEADER, MAX_HEAD_BYTES, MAX_TAIL_BYTES, Body, Exchange
from collector.hook.quotamark_hook.describing import describe
from collector.hook.quotamark_hook.sender import SEND_S, BatchSender
from collector.hook.quotamark_hook.watch import Watch
from collector.reading import read_call
from collector.reading.clients import name_agent
from collector.settings import WatchedApi
from collector.sources.hook_batches import HookBatch, TransferError, counted_urls, decode_calls
from collector.sources.proxy.headers import RECORDED
from collector.sources.run.scope import Scope
from collector.sources.run.summary import NOT_AN_API, OUTSIDE_BASE_URL, Summary

MAX_REMEMBERED_CALLS = 100_000  # of the proxy's, which a hook may yet report too
CLOCK_STEP_S = 0.002  # Node tells the time in whole milliseconds
LAST_TRIES = 3

MakeSender = Callable[[Callable[[], Iterable[Watch]]], BatchSender]


@dataclass(slots=True, eq=False)
class _ProxiedCall:
    url: str  # scrubbed
    agent: str  # as the reader names it
    started_at: float
    paired: bool = False  # with a hook's report of it


class RunReporter:
    """Takes the calls that the proxy and the program's hooks saw, and sends each of them once."""

    def __init__(self, make_sender: MakeSender, scope: Scope, summary: Summary) -> None:
        self._scope, self._summary = scope, summary
        self._open: set[Watch] = set()
        self._sender = make_sender(self._open.copy)
        self._proxied: deque[_ProxiedCall] = deque(maxlen=MAX_REMEMBERED_CALLS)
        self._last_batches: dict[str, int] = {}  # by hook
        self._adding, self._pairing = threading.Lock(), threading.Lock()
        self._has_calls, self._ending = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._send, daemon=True)
        self._thread.start()

    def begin(
        self, api: WatchedApi, url: str, headers: Mapping[str, str]
    ) -> Callable[[Exchange], Call]:
        """Notes a request at the proxy, by its scrubbed URL. Returns what takes its exchange."""
        agent, _ = name_agent(headers.get("user-agent", ""))
        self._proxied.append(_ProxiedCall(url, agent, time.time()))
        opened = Watch("", url, (), None)
        self._open.add(opened)

        def end(exchange: Exchange) -> Call:
            self._open.discard(opened)
            watch = _as_watch(exchange)
            call = read_call(exchange, api, b"")
            if RECORDED in exchange.response_headers:  # by the forward proxy that it went on to
                self._summary.count(call)
            else:
                self._add(watch, describe(watch), call)
            return call

        return end

    def note_out_of_scope(self, url: URL) -> None:
        host, port = url.raw_host or "", url.port or 0
        reason = OUTSIDE_BASE_URL if self._scope.reads(host, port) else NOT_AN_API
        self._summary.note_unread(host, port, reason)

    def take_batch(self, batch: HookBatch) -> None:
        """Takes those of a hook's calls that did not pass the proxy."""
        with self._pairing:
            if batch.number <= self._last_batches.get(batch.sender, 0):
                return
            self._last_batches[batch.sender] = batch.number
            unpaired = defaultdict(list)
            for each in self._proxied.copy() if batch.calls else ():
                if not each.paired:
                    unpaired[each.url].append(each)
            for item in batch.calls:
                for arrival in decode_calls(msgspec.structs.replace(batch, calls=[item])).arrivals:
                    seen = arrival.exchange
                    if not (api := self._scope.find(seen.url)):
                        self.note_out_of_scope(URL(seen.url))
                    elif not _pair(seen, unpaired[seen.url]):
                        watch = Watch(seen.method, seen.url, (), None)
                        self._add(watch, _line(item, batch.client), arrival.read(api, b""))
        for url, calls in counted_urls(batch.dropped):
            for _ in range(min(calls, MAX_REMEMBERED_CALLS)):
                self._sender.drop(url, ())

    def finish(self, wait_s: float) -> int:
        """Sends what is left, and returns how many calls could not be delivered in time."""
        self._ending.set()
        if self._has_calls.is_set():
            self._thread.join(wait_s)
        return self._sender.unsent_calls()

    def _add(self, watch: Watch, line: bytes | None, call: Call) -> None:
        self._summary.count(call)
        with self._adding:
            if line:
                self._sender.add(watch, line)
            else:
                self._sender.drop(watch.url, watch.request_headers)
        self._has_calls.set()

    def _send(self) -> None:
        self._has_calls.wait()  # a run with no calls needs no installation
        while not self._ending.is_set():
            self._sender.send_all(last=False)
            self._ending.wait(SEND_S)
        for _ in range(LAST_TRIES):
            self._sender.send_all(last=True)
            if not self._sender.unsent_calls():
                return
            time.sleep(SEND_S)


def _pair(seen: Exchange, candidates: list[_ProxiedCall]) -> bool:
    """Marks the proxy's call that a hook's call is, and returns whether there is one."""
    agent = seen.request_headers.get("user-agent")
    end = seen.started_at + (seen.total_s or seen.headers_s or 0) + CLOCK_STEP_S
    for each in candidates:
        is_during = seen.started_at - CLOCK_STEP_S <= each.started_at <= end
        if is_during and (not agent or name_agent(agent)[0] == each.agent):
            each.paired = True
            candidates.remove(each)
            return True
    return False


def _line(item: dict[str, dict[str, str]], client: str | None) -> bytes:
    """Returns a hook's call with that hook's name for its client, for a run that gives none."""
    named = {"x-quotamark-client": client} if client else {}
    headers = item.get("request_headers", {}) | named
    return json.dumps(item | {"request_headers": headers}).encode()


def _as_watch(exchange: Exchange) -> Watch:
    named = {"x-quotamark-client": exchange.client, ACCOUNT_NAME_HEADER: exchange.account}
    headers = exchange.request_headers | {name: value for name, value in named.items() if value}
    body = _ends(exchange.request_body) or exchange.sent_body
    watch = Watch(exchange.method, exchange.url, headers.items(), body)
    watch.started_at, watch.sent = exchange.started_at, exchange.sent
    watch.headers_s, watch.total_s = exchange.headers_s, exchange.total_s
    watch.status, watch.response_headers = exchange.status, exchange.response_headers.items()
    watch.response_body = _ends(exchange.response_body)
    watch.last_usage = exchange.response_body.last_usage
    watch.fault = exchange.transfer_error
    if watch.fault not in (None, *get_args(TransferError)):  # a hook's batch has fewer codes
        watch.fault = "cut off" if exchange.sent else "unreachable"
    return watch


def _ends(body: Body) -> bytes:
    """Returns a body as a hook keeps it, where one byte too many marks a cut."""
    if not body.tail:
        return body.head
    return body.head.ljust(MAX_HEAD_BYTES + 1) + body.tail.rjust(MAX_TAIL_BYTES)
