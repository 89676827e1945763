"""Watches requests at urllib3's level, where each redirect and each retry is a call of its own."""

from __future__ import annotations

import functools
import importlib
import threading
from contextlib import suppress
from types import ModuleType
from typing import Any

from quotamark_hook.guard import log_fault
from quotamark_hook.libraries.patching import MARK, WATCHERS, Tap, replace
from quotamark_hook.reporter import Reporter
from quotamark_hook.watch import MAX_HEAD_BYTES, Watch

_DEFAULT_PORTS = {"http": 80, "https": 443}


class _Send:
    """One `Session.send`."""

    __slots__ = ("buffered", "reporter", "streams")

    def __init__(self, reporter: Reporter, streams: bool) -> None:
        self.reporter = reporter
        self.streams = streams
        self.buffered: Watch | None = None  # a success whose body requests is about to read whole


class _Thread(threading.local):
    send: _Send | None = None


_thread = _Thread()


def patch(requests: ModuleType) -> None:
    """The usual call has a short way through here, as each function called costs it time."""
    urllib3 = importlib.import_module("urllib3")

    @replace(urllib3.HTTPConnectionPool, "_make_request")
    def _(original: Any) -> Any:
        def make_request(*args: Any, **options: Any) -> Any:
            send = _thread.send
            watch = send and _begin(send.reporter, args, options)
            if not send or not watch:
                return original(*args, **options)
            try:
                response = original(*args, **options)
            except BaseException as error:
                watch.end(error)
                raise
            _respond(send, watch, response)
            return response

        return make_request

    @replace(urllib3.HTTPResponse, "drain_conn")
    def _(original: Any) -> Any:
        def drain_conn(raw: Any) -> Any:
            """Before a retry, urllib3 throws away the body that says why the call was refused."""
            watch = _watch_of(raw)
            if watch and watch.total_s is None:
                with suppress(Exception):  # as the draining itself does
                    watch.see(raw.read(MAX_HEAD_BYTES, decode_content=False))
                watch.end()
            return original(raw)

        return drain_conn

    @replace(requests.Response, "iter_content")
    def _(original: Any) -> Any:
        def iter_content(response: Any, *args: Any, **options: Any) -> Any:
            chunks = original(response, *args, **options)
            watch = _watch_of(getattr(response, "raw", None))
            return Tap(chunks, watch) if watch and watch.total_s is None else chunks

        return iter_content

    @replace(requests.Session, "send")
    def _(original: Any) -> Any:
        def send(session: Any, *args: Any, **options: Any) -> Any:
            reporter = WATCHERS.of(session)
            own = reporter and _Send(reporter, options.get("stream", True))
            outer, _thread.send = _thread.send, own
            try:
                response = original(session, *args, **options)
            except BaseException as error:
                if own and own.buffered:
                    own.buffered.end(error if _broke_the_body(error) else None)
                raise
            finally:
                _thread.send = outer
            if own and own.buffered:
                own.buffered.see(getattr(response, "_content", None) or b"")
                own.buffered.end()
            return response

        return send


def _begin(reporter: Reporter, args: tuple[Any, ...], options: dict[str, Any]) -> Watch | None:
    try:
        pool, _, method, url = args[:4]
        if url[0] == "/":  # else it goes through an outbound proxy, and is whole
            url = _origin(pool.scheme, pool.host, pool.port) + url
        headers = options["headers"]
        pairs = tuple(headers._store.values() if hasattr(headers, "_store") else headers.items())
        return reporter.begin(method, url, pairs, options.get("body"))
    except Exception as fault:
        log_fault(fault)
        return None


@functools.lru_cache(maxsize=256)
def _origin(scheme: str, host: str, port: int | None) -> str:
    host = f"[{host}]" if ":" in host else host
    return f"{scheme}://{host}" + ("" if port in (None, _DEFAULT_PORTS.get(scheme)) else f":{port}")


def _respond(send: _Send, watch: Watch, response: Any) -> None:
    try:
        # Before version 2, urllib3 gives the standard library's response here and wraps it later.
        inner = getattr(response, "_original_response", None) or response
        watch.respond(inner.status, inner.msg._headers)
        if inner.status < 300 and not send.streams:
            if send.buffered:  # a hook of the program's has sent another request
                send.buffered.end()
            send.buffered = watch
            watch.begin_reading()
        else:
            setattr(inner, MARK, watch)
    except Exception as fault:
        log_fault(fault)
        watch.end()


def _broke_the_body(error: BaseException) -> bool:
    """Else it is the program's own, such as from a response hook."""
    return type(error).__module__.startswith("requests.")


def _watch_of(raw: Any) -> Watch | None:
    return getattr(getattr(raw, "_original_response", None), MARK, None)
