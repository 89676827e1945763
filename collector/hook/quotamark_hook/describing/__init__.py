"""Makes of a watched call the line that is sent: what a reader needs, and no secret."""

from __future__ import annotations

import functools
import json
import re
from typing import Any

from quotamark_hook.describing import responses
from quotamark_hook.describing.bodies import Body
from quotamark_hook.describing.credentials import digest, find_credential
from quotamark_hook.describing.operations import is_graphql_path, request_parts
from quotamark_hook.describing.scrubbing import HIDDEN, MIN_EMBEDDED_CHARS, Scrubber
from quotamark_hook.describing.shapes import hide_emails, hide_tokens
from quotamark_hook.describing.urls import scrub_url
from quotamark_hook.guard import guarded
from quotamark_hook.watch import Pairs, Watch

MAX_HEADER_CHARS = 16 * 1024
MAX_AGENT_CHARS = 400
MAX_HEADERS = 64

REQUEST_HEADERS = ("x-quotamark-client", "xero-tenant-id")
# Those that tell of a limit, of the response's age, or of who answered.
RESPONSE_HEADER = re.compile(
    r"limit|retry-after|throttl|-usage$|concurrent|request-?id|req-id|correlation-?id"
    r"|^(?:date|age|content-type|x-cache|cf-cache-status|cf-ray|x-complexity|x-amzn-errortype"
    r"|anthropic-organization-id|openai-organization|openai-project|stripe-version|x-gitlab-meta"
    r"|x-github-enterprise-version|x-github-media-type|x-zendesk-api-version)$"
)
_NOT_AN_ECHO = re.compile(r"^(?:date|age|content-type)$|-(?:organization|project|version)")

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


@guarded
def describe(watch: Watch) -> bytes | None:
    """Empty for a call that is known to have gone through quotamark's proxy."""
    request_headers = _fold_request(watch.request_headers)
    place = scrub_url(watch.url)
    if place.has_key or "x-quotamark-key" in request_headers:
        return b""
    query = watch.url.partition("?")[2].partition("#")[0]
    credential = place.token or find_credential(request_headers, query)
    headers = _fold_response(watch.response_headers)
    request_body = Body(watch.request_body)
    graphql = is_graphql_path(watch.method, place.url)
    request = request_parts(request_body, request_headers, query, graphql)

    def scrubber() -> Scrubber:
        model = request.get("model", "")
        return Scrubber(request_headers, query, place.secrets, request_body, model)

    call: dict[str, Any] = {
        "started_at": watch.started_at,
        "headers_s": _micros(watch.headers_s),
        "total_s": _micros(watch.total_s),
        "method": watch.method,
        "url": place.url,
        "status": watch.status,
        "request_headers": _public_headers(request_headers, credential),
        "response_headers": headers,
    }
    if credential:
        call["credential"] = digest(credential)
    if request:
        call["request"] = request
    if watch.fault:
        call.update(fault=watch.fault, sent=watch.sent)
    if watch.status:
        graphql = graphql or "query" in request
        answer = responses.Answer(watch.method, place.url, watch.status, headers, graphql)
        if body := responses.reduce(answer, Body(watch.response_body), scrubber):
            call["response_body"] = body
        _hide_echoes(headers, credential, scrubber() if watch.status >= 400 else None)
    return _encode(call).encode()


def _micros(seconds: float | None) -> float | None:
    return None if seconds is None else int(seconds * 1e6) / 1e6


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _fold_request(pairs: Pairs) -> dict[str, str]:
    headers: dict[str, str] = {}
    for name, value in pairs:
        name, value = _lower(name), value if type(value) is str else _text(value)
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def _fold_response(pairs: Pairs) -> dict[str, str]:
    headers: dict[str, str] = {}
    for name, value in pairs:
        if (name := _if_needed(name)) and len(headers) < MAX_HEADERS:
            value = value if type(value) is str else _text(value)
            value = f"{headers[name]}, {value}" if name in headers else value
            headers[name] = value[:MAX_HEADER_CHARS]
    return headers


@functools.lru_cache(maxsize=1024)
def _lower(name: str | bytes) -> str:
    return _text(name).lower()


@functools.lru_cache(maxsize=1024)
def _if_needed(name: str | bytes) -> str | None:
    return _lower(name) if RESPONSE_HEADER.search(_lower(name)) else None


def _public_headers(headers: dict[str, str], credential: str | None) -> dict[str, str]:
    public = {name: headers[name][:MAX_AGENT_CHARS] for name in REQUEST_HEADERS if name in headers}
    if agent := headers.get("user-agent"):
        public["user-agent"] = _scrub_agent(_without(credential, agent)[:MAX_AGENT_CHARS])
    return public


@functools.lru_cache(maxsize=64)
def _scrub_agent(agent: str) -> str:
    return hide_tokens(hide_emails(agent), "{token}")


def _hide_echoes(
    headers: dict[str, str], credential: str | None, scrubber: Scrubber | None
) -> None:
    for name, value in headers.items():
        if scrubber and not _NOT_AN_ECHO.search(name):
            headers[name] = scrubber.header(value)
        elif credential and credential in value:
            headers[name] = _without(credential, value)


def _without(credential: str | None, text: str) -> str:
    is_distinct = credential and len(credential) >= MIN_EMBEDDED_CHARS
    return text.replace(credential, HIDDEN) if credential and is_distinct else text
