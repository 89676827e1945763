"""How long a refusal says to wait."""

import re
from collections.abc import Iterator
from typing import Any

from collector.providers.shared.errors import MAX_ERRORS, fold_code
from collector.providers.shared.response import Response
from collector.providers.shared.values import DURATION, MAX_WAIT_S, parse_number, parse_seconds

MAX_DEPTH = 3

_HEADERS = ("retry-after", "x-retry-after", "x-ratelimit-retry-after")
_MS_HEADERS = ("retry-after-ms", "x-ms-retry-after-ms", "x-amz-retry-after")
_FIELDS = frozenset(("retryafter", "retryafterseconds", "retryinseconds", "retrydelay"))
_PROSE = re.compile(
    rf"\b(?:(?:retry|again|resets?|available) (?:in|after)|wait(?: for)?) ({DURATION})"
    r"|\bretry after ([0-9]{1,9})(?![\w:.-]| \w)",
)


def stated_wait(response: Response) -> float | None:
    """From a header, else a field of the error, else its words."""
    return next((wait_s for wait_s in _waits(response) if wait_s is not None), None)


def _waits(response: Response) -> Iterator[float | None]:
    for name in _HEADERS:
        yield response.clock.wait_s(response.headers.get(name))
    for name in _MS_HEADERS:
        yield _from_ms(response.headers.get(name))
    for source in (*(error.fields for error in response.errors), response.json):
        for key, value in _fields(source, MAX_DEPTH):
            if key in _FIELDS:
                yield response.clock.wait_s(value)
            elif key == "retryafterms":
                yield _from_ms(value)
    for error in response.errors:
        if found := _PROSE.search(error.message.lower()):
            yield parse_seconds(found[1] or found[found.re.groups])


def _from_ms(value: object) -> float | None:
    ms = parse_number(value)
    return ms / 1000 if ms and ms / 1000 <= MAX_WAIT_S else None


def _fields(value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and depth:
        for item in value[:MAX_ERRORS]:
            yield from _fields(item, depth - 1)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key[:5].lower() == "retry":
                yield fold_code(key), item
            elif depth and key != "data":  # that one holds users' own text
                yield from _fields(item, depth - 1)
