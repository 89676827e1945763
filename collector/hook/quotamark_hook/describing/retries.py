"""What shows that a request is an earlier one sent again."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping

from ..watch import MAX_WHOLE_BYTES

DIGEST_BYTES = 6
# Their value stays the same through a request's retries, and differs between requests.
IDEMPOTENCY_HEADERS = (
    "idempotency-key",
    "x-idempotency-key",
    "amz-sdk-invocation-id",
    "paypal-request-id",
)
# They tell apart requests that have one URL and body.
SELECTING_HEADERS = ("range", "x-amz-target")
# Each with the number that it gives a first attempt.
ATTEMPT_HEADERS = {
    "x-stainless-retry-count": 0,
    "retry-attempt": 0,
    "amz-sdk-request": 1,
    "x-goog-api-client": 1,
}

_TELLING_HEADERS = frozenset(IDEMPOTENCY_HEADERS + SELECTING_HEADERS)
_ATTEMPT = re.compile(r"(?:^|\battempt=|\bgccl-attempt-count/)([0-9]{1,3})(?![\w.])")


def digest_request(
    key: bytes, method: str, url: str, headers: Mapping[str, str], body: bytes | bytearray
) -> int | None:
    """Returns a number that equal requests share, or None if too little of this one was seen."""
    named, head = None, f"{method}\n{url}\n"
    if not _TELLING_HEADERS.isdisjoint(headers):
        named = next(filter(None, map(headers.get, IDEMPOTENCY_HEADERS)), None)
        head += "".join(
            f"{name}:{headers[name]}\n" for name in SELECTING_HEADERS if name in headers
        )
    if named:
        body = named.encode(errors="replace")
    elif not _is_whole(method, headers, body):
        return None
    # A digest that is cut short cannot be extended, so it needs no HMAC, which is much slower.
    digest = hashlib.sha256(key + f"{head}\n".encode(errors="replace") + body).digest()
    return int.from_bytes(digest[:DIGEST_BYTES], "big")


def read_retry_count(headers: Mapping[str, str]) -> int:
    """Returns how many attempts an SDK says came before this one, or 0 if it does not say."""
    for name, first in ATTEMPT_HEADERS.items():
        if name in headers and (found := _ATTEMPT.search(headers[name])):
            return max(0, int(found[1]) - first)
    return 0


def _is_whole(method: str, headers: Mapping[str, str], body: bytes | bytearray) -> bool:
    if len(body) > MAX_WHOLE_BYTES or "transfer-encoding" in headers:
        return False
    if "content-length" in headers:
        return headers["content-length"] == str(len(body))
    return bool(body) or method.upper() not in ("POST", "PUT", "PATCH")
