"""Reads HAR files as browsers and tools save them, one entry at a time."""

import base64
import codecs
import json
import re
from collections.abc import Iterator
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any, BinaryIO
from urllib.parse import urlsplit

import ijson
import msgspec

from collector.exchange import Body, Exchange, fold_headers
from collector.providers.shared.values import parse_number
from collector.sources.entries import FileError, Skipped

MAX_DEPTH = 1000  # Chrome nests a call's stack traces, one level for each await
MAX_ENTRY_BYTES = 128 * 1024 * 1024
MAX_ENTRY_VALUES = 1_000_000
MAX_READ_BYTES = 2 * 1024 * 1024
MAX_YEAR = 2200
MAX_DURATION_MS = 30 * 24 * 3600 * 1000

Events = Iterator[tuple[str, Any]]
_OPENING = ("start_map", "start_array")
_CLOSING = ("end_map", "end_array")
_INDEX = re.compile(r"\[\d+\]")
_WORD = re.compile(r"\d*[A-Za-z]*\d*\s*")
_BASE64 = re.compile(r"[A-Za-z0-9+/]+")
# Not BLOCKED_BY_RESPONSE or BLOCKED_BY_ORB, which Chrome says after the server has answered.
_BLOCKED = re.compile(r"net::ERR_(?:BLOCKED_BY_(?:CLIENT|ADMINISTRATOR|CSP)|UNSAFE_PORT)")
# Browsers write half an emoji where they cut a string. The group holds what is sound.
_SURROGATE = re.compile(r"(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f][0-9a-f]{2}", re.IGNORECASE)


class HarError(FileError):
    """The file is not a valid HAR."""


class NotHarError(HarError):
    """The file is JSON, but not a HAR."""


class _EntryError(HarError):
    """One entry cannot be read, and the others still can."""


class _Header(msgspec.Struct):
    name: str
    value: str | int | float | None = None


class _Content(msgspec.Struct):
    text: str | None = None
    encoding: str | None = None


class _Request(msgspec.Struct, rename="camel"):
    method: str
    url: str
    headers: list[_Header] | None = None
    post_data: _Content | None = None


class _Response(msgspec.Struct, rename="camel"):
    status: int | None = None
    http_version: Any = None
    headers_size: Any = None
    headers: list[_Header] | None = None
    content: _Content | None = None
    # Chrome gives the call that the service worker makes, if any, an entry of its own.
    from_worker: Any = msgspec.field(name="_fetchedViaServiceWorker", default=None)
    error: Any = msgspec.field(name="_error", default=None)  # Chrome
    failure: Any = msgspec.field(name="_failureText", default=None)  # Playwright


class _Timings(msgspec.Struct):
    receive: Any = None


class _HarEntry(msgspec.Struct, rename="camel"):
    started_date_time: str
    request: _Request
    response: _Response | None = None
    time: Any = None
    timings: _Timings | None = None
    from_cache: Any = msgspec.field(name="_fromCache", default=None)  # Chrome
    fetch_type: Any = msgspec.field(name="_fetchType", default=None)  # Safari
    security_state: Any = msgspec.field(name="_securityState", default=None)  # Firefox
    server: Any = msgspec.field(name="serverIPAddress", default=None)


_FIELDS = frozenset(one.encode_name for one in msgspec.structs.fields(_HarEntry))


def is_har(file: BinaryIO) -> bool:
    """Returns whether a file begins as a HAR does."""
    try:
        _find_entries(ijson.basic_parse(_Utf8Reader(file), use_float=True))
    except (ijson.JSONError, NotHarError):
        return False
    return True


def read_har(file: BinaryIO, skipped: Skipped | None = None) -> Iterator[Exchange]:
    """Yields a file's HTTP calls in its order, and notes in `skipped` the entries that give none.

    Raises HarError if the file is broken, or if it has invalid entries and no valid call.
    Memory grows with the largest entry, not with the file.
    """
    skipped = skipped or Skipped()
    source = _Utf8Reader(file)
    events = ijson.basic_parse(source, use_float=True)
    place = "The file"
    try:
        _find_entries(events)
        number, any_call = 1, False
        while True:
            place = f"Entry {number}"
            source.entry_bytes = 0
            event, _ = next(events)
            if event == "end_array":
                break
            try:
                exchange = _exchange(_read_entry(event, events))
            except _EntryError as error:
                skipped.add_invalid(number, str(error))
            else:
                if exchange:
                    any_call = True
                    yield exchange
                else:
                    skipped.not_calls += 1
            number += 1
        place = "The end of the file"
        _skip(events, depth=2)
        next(events, None)  # makes the parser look at what follows
    except ijson.JSONError as error:
        cause = "is cut short" if source.ended and "EOF" in str(error) else "is not valid JSON"
        raise HarError(f"{place} {cause}. Save it again as HAR, not compressed.") from None
    except HarError as error:
        raise type(error)(f"{place} {error}") from None
    if skipped.invalid and not any_call:
        reason, entries = next(iter(skipped.invalid.items()))
        raise HarError(f"Entry {entries.numbers[0]} {reason} The file holds no valid call.")


class _Utf8Reader:
    """Reads the file as valid UTF-8, which is all that the parser takes."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        start = file.read(4)
        self._decoder = codecs.getincrementaldecoder(json.detect_encoding(start))("replace")
        self._text = self._decoder.decode(start)
        if not start:
            raise NotHarError("The file is empty.")
        self.entry_bytes = 0
        self.ended = False

    def read(self, size: int) -> bytes:
        if not size:
            return b""
        text, self._text = self._text + self._more(size), ""
        while not self.ended and (not text or "\\" in text[-12:]):  # keep escapes whole
            text += self._more(size)
        if "\\ud" in text or "\\uD" in text:
            text = _SURROGATE.sub(lambda match: match[1] or "\ufffd", text)
        return text.encode()

    def _more(self, size: int) -> str:
        if self.entry_bytes > MAX_ENTRY_BYTES:
            raise HarError(f"is larger than {MAX_ENTRY_BYTES >> 20} MB.")
        # Reads grow with the entry, because the parser scans a long string anew at each.
        chunk = self._file.read(min(max(size, self.entry_bytes // 4), MAX_READ_BYTES))
        self.entry_bytes += len(chunk)
        self.ended = not chunk
        return self._decoder.decode(chunk, final=self.ended)


def _find_entries(events: Events) -> None:
    """Moves to just inside `log.entries`."""
    event, _ = next(events)
    for wanted, opening in (("log", "start_map"), ("entries", "start_array")):
        if event != "start_map" or not _find_key(events, wanted):
            break
        event, _ = next(events)
        if event == opening == "start_array":
            return
    raise NotHarError("is not a HAR: it has no list at log.entries.")


def _find_key(events: Events, wanted: str) -> bool:
    for event, key in events:
        if event == "end_map":
            break
        if key == wanted:
            return True
        _skip(events)
    return False


def _skip(events: Events, depth: int = 0) -> None:
    """Skips the next value, or the rest of `depth` open ones."""
    for event, _ in events:
        depth += (event in _OPENING) - (event in _CLOSING)
        if depth == 0:
            return
        if depth > MAX_DEPTH:
            raise HarError(f"is nested more than {MAX_DEPTH:,} levels deep.")


def _build(events: Events) -> Any:
    builder = ijson.ObjectBuilder()
    depth = 0
    for count, (event, value) in enumerate(events):
        builder.event(event, value)
        depth += (event in _OPENING) - (event in _CLOSING)
        if depth == 0:
            break
        if depth > MAX_DEPTH:
            raise HarError(f"is nested more than {MAX_DEPTH:,} levels deep.")
        if count > MAX_ENTRY_VALUES:
            raise HarError(f"holds more than {MAX_ENTRY_VALUES:,} values.")
    return builder.value


def _read_entry(first_event: str, events: Events) -> _HarEntry:
    if first_event != "start_map":
        if first_event == "start_array":
            _skip(events, depth=1)
        raise _EntryError("is not an object.")
    fields = {}
    for event, key in events:
        if event == "end_map":
            break
        if key in _FIELDS:
            fields[key] = _build(events)
        else:
            _skip(events)
    try:
        return msgspec.convert(fields, _HarEntry, strict=False)
    except msgspec.ValidationError as error:  # it names types and fields, never values
        raise _EntryError(f"is malformed: {_INDEX.sub('[]', str(error))}.") from None


def _exchange(entry: _HarEntry) -> Exchange | None:
    request, response = entry.request, entry.response or _Response()
    url, headers = request.url.strip(), _headers(response.headers)
    if request.method.upper() == "CONNECT" or not _is_http(url):
        return None
    if "non-authoritative-reason" in headers:  # Chrome answered it itself
        return None
    if _BLOCKED.match(str(response.error or response.failure)):
        return None
    status = _status(response)
    total_s = _seconds(entry.time)
    receive_s = _seconds((entry.timings or _Timings()).receive) or 0.0
    cached = status is not None and _is_cached(entry, response)  # so its quota is long stale
    return Exchange(
        source="import",
        started_at=_parse_time(entry.started_date_time.strip()),
        headers_s=total_s - receive_s if status and total_s and total_s > receive_s else None,
        total_s=total_s,
        method=_method(request.method),
        url=url,
        request_headers=_headers(request.headers),
        request_body=_body(request.post_data),
        status=status,
        response_headers={} if cached else headers,
        response_body=_body(response.content),
        transfer_error=None if status else "no_response",
        sent=not cached,
    )


def _is_cached(entry: _HarEntry, response: _Response) -> bool:
    """Returns whether the browser answered the request itself, so that it reached no server."""
    if entry.from_cache or response.from_worker is True:
        return True
    if response.status == 304:  # only a server says so, though the body is then the cache's
        return False
    if entry.fetch_type in ("Memory Cache", "Disk Cache"):
        return True
    # Firefox has no mark for it, but it reached no server, took no time and got no header bytes.
    if entry.server or entry.time != 0:
        return False
    if entry.security_state:
        return bool(response.headers_size == 0)
    return response.http_version == "" and response.headers_size is None  # its cache of images


def _is_http(url: str) -> bool:
    scheme, colon, _ = url[:40].lower().partition(":")
    if colon and scheme not in ("http", "https") and "/" not in scheme:
        return False
    try:
        parts = urlsplit(url)
        if parts.scheme and parts.hostname and parts.port != 0:
            return True
    except ValueError:
        pass
    raise _EntryError("has a request.url that is not a full, valid URL.")


def _method(text: str) -> str:
    method = text.strip().upper()
    if not (method.isascii() and method.replace("-", "").isalpha() and len(method) <= 20):
        raise _EntryError("has a request.method that is not an HTTP method.")
    return method


def _status(response: _Response) -> int | None:
    if response.status is None or response.status <= 0:
        return None
    if not 100 <= response.status <= 999:
        raise _EntryError("has a response.status that is not an HTTP status.")
    return response.status


def _seconds(duration: object) -> float | None:
    """Returns None for the -1, 0 or text that tools write for what they did not measure."""
    milliseconds = parse_number(duration)
    return milliseconds / 1000 if milliseconds and milliseconds < MAX_DURATION_MS else None


def _parse_time(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text.upper().replace("/", "-").replace(" UTC", "Z"))
    except ValueError:
        try:
            moment = parsedate_to_datetime(text.replace("GMT+", "+").replace("GMT-", "-"))
        except (ValueError, OverflowError):
            raise _EntryError(
                "has a startedDateTime that is not a time like 2025-01-31T09:30:00Z."
            ) from None
    if moment.tzinfo is None:
        raise _EntryError(
            "has a startedDateTime without a time zone, so it is ambiguous. "
            "Add Z for UTC, or an offset such as +02:00."
        )
    if not 1970 <= moment.year <= MAX_YEAR:
        raise _EntryError(f"has a startedDateTime before 1970 or after {MAX_YEAR}.")
    return moment.timestamp()


def _headers(headers: list[_Header] | None) -> dict[str, str]:
    return fold_headers(
        (header.name.strip(), line.strip())
        for header in headers or ()
        if header.value is not None and not header.name.startswith(":")
        for line in str(header.value).split("\n")  # browsers join repeated lines so
    )


def _body(content: _Content | None) -> Body:
    if content is None or not content.text:
        return Body()
    saved = content.text.encode()
    # Firefox marks some plain text as base64, and tools that redact a body leave the mark.
    if (content.encoding or "").lower() == "base64":
        return Body.of(_decode_base64(content.text) or saved)
    return Body.of(saved)


def _decode_base64(text: str) -> bytes | None:
    """Returns None for text that is not base64, or is only a word that happens to decode."""
    digits = text.replace("\r", "").replace("\n", "").strip().rstrip("=")
    if len(digits) % 4 == 1 or not _BASE64.fullmatch(digits):
        return None
    decoded = base64.b64decode(digits + "==")
    is_word = _WORD.fullmatch(text) and "\ufffd" in decoded.decode(errors="replace")
    return None if is_word else decoded
