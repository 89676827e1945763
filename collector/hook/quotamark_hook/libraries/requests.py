"""Watches requests at urllib3's level, where each redirect and each retry is a call of its own."""

from __future__ import annotations

import importlib
import threading
from collections.abc import Iterator
from contextlib import suppress
from types import ModuleType
from typing import Any

from quotamark_hook.guard import guarded
from quotamark_hook.libraries.patching import MARK, WATCHERS, Tap, replace
from quotamark_hook.reporter import Reporter
from quotamark_hook.watch import MAX_HEAD_BYTES, Watch

_DEFAULT_PORTS = {"http": 80, "https": 443}


class _Sending(threading.local):
    reporter: Reporter | None = None  # that of the session which this thread is sending with


_sending = _Sending()


def patch(requests: ModuleType) -> None:
    urllib3 = importlib.import_module("urllib3")

    @replace(urllib3.HTTPConnectionPool, "_make_request")
    def _(original: Any) -> Any:
        def make_request(pool: Any, *args: Any, **options: Any) -> Any:
            reporter = _sending.reporter
            watch = reporter and _begin(reporter, pool, args, options)
            if not watch:
                return original(pool, *args, **options)
            try:
                response = original(pool, *args, **options)
            except BaseException as error:
                watch.end(error)
                raise
            _respond(watch, response)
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
            outer, _sending.reporter = _sending.reporter, WATCHERS.of(session)
            try:
                return original(session, *args, **options)
            finally:
                _sending.reporter = outer

        return send


@guarded
def _begin(
    reporter: Reporter, pool: Any, args: tuple[Any, ...], options: dict[str, Any]
) -> Watch | None:
    _, method, url = args[:3]
    if url.startswith("/"):  # else it goes through an outbound proxy, and is whole
        host = f"[{pool.host}]" if ":" in pool.host else pool.host
        port = "" if pool.port in (None, _DEFAULT_PORTS.get(pool.scheme)) else f":{pool.port}"
        url = f"{pool.scheme}://{host}{port}{url}"
    headers = options.get("headers") or {}
    pairs = tuple(headers._store.values() if hasattr(headers, "_store") else headers.items())
    return reporter.begin(method, url, _as_sent(pairs), options.get("body"))


def _as_sent(pairs: tuple[tuple[Any, Any], ...]) -> Iterator[tuple[Any, Any]]:
    for name, value in pairs:
        is_wide = isinstance(value, str) and not value.isascii()
        yield name, value.encode("latin-1", "replace") if is_wide else value


@guarded
def _respond(watch: Watch, response: Any) -> None:
    # Before version 2, urllib3 gives the standard library's response here and wraps it later.
    inner = getattr(response, "_original_response", None) or response
    watch.respond(inner.status, inner.msg.raw_items())
    setattr(inner, MARK, watch)


def _watch_of(raw: Any) -> Watch | None:
    return getattr(getattr(raw, "_original_response", None), MARK, None)
