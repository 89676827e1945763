"""Reads what `curl -i` and `curl -v` print, as people save or paste it."""

import json
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from collector.exchange import Body, Exchange, fold_headers

MAX_BYTES = 32 * 1024 * 1024
MAX_LINES = 1_000_000
MAX_HEADER_LINES = 1000

_STATUS = re.compile(r"HTTP/\d(?:\.\d)? +([1-9]\d\d)(?: (.*))?$", re.IGNORECASE)
_REQUEST = re.compile(r"> ([A-Z]+) (\S+) HTTP/\d(?:\.\d)?$")
_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+)[ \t]*:(.*)")
# The progress meter and -v's notes go to standard error, so they turn up between any two lines.
_METER = re.compile(
    r"(?:^|\r) {0,2}\d{1,3}(?: +[\d.]+[kMGTP]?){7}(?: +[\d-]+(?::[\d-]{2}){1,2}){0,3}"
    r" +[\d.]+[kMGTP]?|^ *% Total +% Received.*|^ *Dload +Upload.*"
)
_NOTE = re.compile(r"\*(?: |$)|[{}] \[\d+ bytes data\]$")
_LAST_NOTE = re.compile(r"\* (?:Connection #\d+ to host \S+ left intact|Closing connection.{0,9})$")


@dataclass(slots=True)
class _Message:
    """A request or a response, while its lines are read."""

    start: tuple[str, str]  # method and target, or status and reason
    request: "_Message | None" = None
    lines: list[tuple[str, str]] = field(default_factory=list)
    body: list[str] = field(default_factory=list)
    in_head: bool = True

    def add(self, line: str) -> None:
        if self.in_head and len(self.lines) > MAX_HEADER_LINES:
            raise ValueError(f"A response has more than {MAX_HEADER_LINES:,} header lines.")
        if not self.in_head:
            self.body.append(line)
        elif not line.strip():
            self.in_head = False
        elif line[0] in " \t" and self.lines:
            self.lines.append(("", line.strip()))
        elif header := _HEADER.match(line):
            self.lines.append((header[1], header[2].strip()))
        elif not line.startswith(":"):  # a paste that lost its empty line
            self.in_head = False
            self.body.append(line)

    def headers(self) -> dict[str, str]:
        unfolded: list[tuple[str, list[str]]] = []
        for name, value in self.lines:
            if name:
                unfolded.append((name, []))
            unfolded[-1][1].append(value)
        return fold_headers((name, " ".join(parts).strip()) for name, parts in unfolded)


def read_curl(content: bytes, now: float) -> list[Exchange]:
    """One exchange for each final response. Without `-v`, the URL is "" and the method GET."""
    if len(content) > MAX_BYTES:
        raise ValueError(f"The input is larger than {MAX_BYTES >> 20} MB.")
    text = content.decode(json.detect_encoding(content), errors="replace")
    if not text.strip():
        raise ValueError("The input is empty.")
    if (text.count("\n") or text.count("\r")) > MAX_LINES:
        raise ValueError(f"The input has more than {MAX_LINES:,} lines.")
    lines = _lines(text)
    verbose = any(line.startswith("< ") and _STATUS.match(line, 2) for line in lines)
    responses = _read_verbose(lines) if verbose else _read_plain(lines)
    if not responses:
        raise ValueError(
            "The input has no status line such as HTTP/1.1 200 OK. Run curl with -i to get one."
        )
    exchanges = [
        _exchange(response, now)
        for response in responses
        if not _is_preamble(response, is_last=response is responses[-1])
    ]
    if not exchanges:
        raise ValueError("The input ends before the API's own response begins.")
    return exchanges


def _lines(text: str) -> list[str]:
    """The lines without the terminal's styles, the progress meter or a paste's indentation."""
    text = re.sub(r"\x1b\[[\d;]{0,20}m|\x1b\]8;;[^\x1b]{0,2000}\x1b\\", "", text)
    lines = []
    for raw in text.replace("\xa0", " ").split("\n" if "\n" in text else "\r"):
        line, meters = _METER.subn("", raw)
        if line.strip() or not meters:
            lines.append(line.rstrip())
    first = next((line for line in lines if _STATUS.match(line.lstrip(" \t<"))), "")
    indent = first[: len(first) - len(first.lstrip())]
    return [line.removeprefix(indent) for line in lines]


def _read_plain(lines: list[str]) -> list[_Message]:
    responses: list[_Message] = []
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        in_head = bool(responses) and responses[-1].in_head
        status = _STATUS.match(line)
        if not status and not in_head and _HEADER.match(following):
            # A body with no last newline runs into the next response's status line.
            status = _STATUS.match(line, max(0, line.rfind("HTTP/")))
            if status and responses:
                responses[-1].add(line[: status.start()])
        if status:
            responses.append(_Message((status[1], status[2] or "")))
        elif responses:
            responses[-1].add(line)
    return responses


def _read_verbose(lines: list[str]) -> list[_Message]:
    responses: list[_Message] = []
    request = None
    repeated = {line[2:] for line in lines if line.startswith("< ")}  # -i prints them again, bare
    for line in lines:
        if start := _REQUEST.match(line):
            request = _Message((start[1], start[2]))
        elif line.startswith(">") and request and request.in_head:
            request.add(line[2:])
        elif line.startswith("< ") and (status := _STATUS.match(line, 2)):
            responses.append(_Message((status[1], status[2] or ""), request))
        elif responses and not _NOTE.match(line):
            response = responses[-1]
            if response.in_head and line[:2] in ("<", "< "):
                response.add(line[2:])
            elif not response.in_head and line and line not in repeated:
                response.add(_LAST_NOTE.sub("", line))
    return responses


def _is_preamble(response: _Message, *, is_last: bool) -> bool:
    """100 Continue, a switch to HTTP/2, or a proxy's answer to CONNECT."""
    status, reason = response.start
    if status.startswith("1"):
        return status != "101" or not is_last
    if response.request:
        return response.request.start[0] == "CONNECT"
    if "connection established" in reason.lower():
        return True
    bare = response.headers().keys() <= {"proxy-agent", "proxy-connection", "connection", "via"}
    return not is_last and (
        status == "407" or (status == "200" and bare and not any(response.body))
    )


def _exchange(response: _Message, now: float) -> Exchange:
    headers = response.headers()
    method, target = response.request.start if response.request else ("GET", "")
    request_headers = response.request.headers() if response.request else {}
    host = request_headers.get("host")
    return Exchange(
        way_in="import",
        started_at=_parse_date(headers.get("date", "")) or now,
        method=method,
        # The request's lines do not name the scheme, and no reading depends on it.
        url=f"https://{host}{target}" if host and target.startswith("/") else target,
        request_headers=request_headers,
        status=int(response.start[0]),
        response_headers=headers,
        response_body=Body.of("\n".join(response.body).strip().encode()),
    )


def _parse_date(text: str) -> float | None:
    for parse in (parsedate_to_datetime, datetime.fromisoformat):
        try:
            moment = parse(text)
        except (ValueError, OverflowError):
            continue
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()  # HTTP's dates are in GMT
    return None
