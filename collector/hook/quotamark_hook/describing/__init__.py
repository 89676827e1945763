"""Makes of a watched call the line that is sent: what a reader needs, and no secret."""

from __future__ import annotations

import functools
import json
import re
from contextlib import suppress
from typing import Any

from quotamark_hook.describing import responses
from quotamark_hook.describing.bodies import Body
from quotamark_hook.describing.credentials import digest, find_credential, hide_credential
from quotamark_hook.describing.operations import is_graphql_path, request_parts
from quotamark_hook.describing.scrubbing import HIDDEN, MIN_EMBEDDED_CHARS, Scrubber, cookie_values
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
    method, whole_url, status = watch.method, watch.url, watch.status
    request_headers, query, sent = _read_request(whole_url, watch.request_headers)
    url, token, secrets, has_key = scrub_url(whole_url, sent)
    if has_key or "x-quotamark-key" in request_headers:
        return b""
    credential = token or sent
    headers = _fold_response(watch.response_headers)
    if sent and sent in " ".join(headers.values()):  # a bucket named after its key
        headers = {name: hide_credential(sent, value) for name, value in headers.items()}
    graphql = is_graphql_path(method, url)
    request_body = Body(watch.request_body)
    request = request_parts(request_body, request_headers, query, graphql)
    made: Scrubber | None = None

    def scrubber() -> Scrubber:
        nonlocal made
        if made is None:
            known = (*secrets, *_cookies_set(watch.response_headers))
            made = Scrubber(request_headers, query, known, request_body, request.get("model", ""))
        return made

    call: dict[str, Any] = {"method": method, "url": url, "status": status}
    if request:
        call["request"] = request
    if watch.fault:
        call.update(fault=watch.fault, sent=watch.sent)
    if status:
        graphql = graphql or "query" in request
        if responses.may_tell_more(method, url, status, headers, graphql):
            answer = responses.Answer(method, url, status, headers, graphql)
            call["response_body"] = responses.reduce(answer, Body(watch.response_body), scrubber)
        if status >= 400 or made:  # a success may hold errors too
            _hide_echoes(headers, credential, scrubber())
        elif credential and credential in " ".join(headers.values()):
            _hide_echoes(headers, credential, None)
    call["response_headers"] = headers
    caller = _caller(credential, *map(request_headers.get, ("user-agent", *REQUEST_HEADERS)))
    return b'{"started_at":%.6f,"headers_s":%b,"total_s":%b,%b,%b' % (
        watch.started_at,
        b"null" if watch.headers_s is None else b"%.6f" % watch.headers_s,
        b"null" if watch.total_s is None else b"%.6f" % watch.total_s,
        caller,
        _encode(call).encode()[1:],
    )


@guarded
def describe_url(url: str, headers: Pairs) -> str | None:
    """Of a call that is only counted."""
    return scrub_url(url, _read_request(url, headers)[2]).url


def _read_request(url: str, pairs: Pairs) -> tuple[dict[str, str], str, str | None]:
    """Its headers, its query, and the credential in either."""
    headers, credential = _read_request_headers(tuple(pairs))
    query = url.partition("?")[2].partition("#")[0]
    return headers, query, credential or find_credential({}, query)


def _cookies_set(pairs: Pairs) -> list[str]:
    lines = (_text(value) for name, value in pairs if _lower(name) == "set-cookie")
    return cookie_values("\n".join(lines))


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    with suppress(UnicodeError):  # requests holds a header's bytes as Latin-1
        return str(value).encode("latin-1").decode()
    return str(value)


@functools.lru_cache(maxsize=64)  # a program sends the same ones again and again
def _read_request_headers(pairs: tuple[tuple[Any, Any], ...]) -> tuple[dict[str, str], str | None]:
    headers: dict[str, str] = {}
    for name, value in pairs:
        name, value = _lower(name), _text(value)
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers, find_credential(headers, "")


def _fold_response(pairs: Pairs) -> dict[str, str]:
    headers: dict[str, str] = {}
    for name, value in pairs:
        if (name := _if_needed(name)) and len(headers) < MAX_HEADERS:
            value = value if type(value) is str and value.isascii() else _text(value)
            value = f"{headers[name]}, {value}" if name in headers else value
            headers[name] = value[:MAX_HEADER_CHARS]
    return headers


@functools.lru_cache(maxsize=1024)
def _lower(name: str | bytes) -> str:
    return _text(name).lower()


@functools.lru_cache(maxsize=1024)
def _if_needed(name: str | bytes) -> str | None:
    return _lower(name) if RESPONSE_HEADER.search(_lower(name)) else None


@functools.lru_cache(maxsize=64)
def _caller(credential: str | None, agent: str | None, *values: str | None) -> bytes:
    """The members that say who called. `values` are those of `REQUEST_HEADERS`."""
    public = {
        name: value[:MAX_AGENT_CHARS] for name, value in zip(REQUEST_HEADERS, values) if value
    }
    if agent:
        agent = _without(credential, agent)[:MAX_AGENT_CHARS]
        public["user-agent"] = hide_tokens(hide_emails(agent), "{token}")
    members = {"request_headers": public, "credential": digest(credential) if credential else None}
    return _encode(members).encode()[1:-1]


def _hide_echoes(
    headers: dict[str, str], credential: str | None, scrubber: Scrubber | None
) -> None:
    for name, value in headers.items():
        if scrubber and not _NOT_AN_ECHO.search(name):
            headers[name] = scrubber.header(name, value)
        elif credential and credential in value:
            headers[name] = _without(credential, value)


def _without(credential: str | None, text: str) -> str:
    is_distinct = credential and len(credential) >= MIN_EMBEDDED_CHARS
    return text.replace(credential, HIDDEN) if credential and is_distinct else text
