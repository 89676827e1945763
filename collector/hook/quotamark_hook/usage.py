"""Finds a model's token usage in a stream of events, whatever the size of the event that holds it.

No event is parsed. A quote in a JSON string is escaped, so a model's words never look like usage.
"""

from __future__ import annotations

import json
import re
from collections import deque
from typing import Any

MAX_USAGE_BYTES = 4096
MAX_USAGE_TRIES = 20  # a tool's schema may have members of the same name

MEDIA = "media"  # the tier of a call with audio, or with images in its answer
UNTIMED = "untimed"  # the tier of a call that wrote to the cache for a time that is not known
TIERS = ("batch", "fast", "flex", "priority", "scale", "us", MEDIA)  # any other is "other"

Usage = dict[str, Any]

_STREAM = re.compile(rb"(?:\xef\xbb\xbf)?\s{0,8}(?:data|event|id|retry)?:")
_MARK = re.compile(rb'"usage(?:Metadata)?": ?(?=\{)')
_COUNTS = ("_tokens", "TokenCount")
_TIER = re.compile(rb'"service_tier": ?"(\w+)"')
_STANDARD = ("auto", "default", "standard", "on_demand", "global", "not_available")
_MEDIA = re.compile(r'"audio_tokens": [1-9]|"AUDIO"|"candidatesTokensDetails": [^]]*"IMAGE"')
_decode_start = json.JSONDecoder().raw_decode


def last_usage(before: bytes | bytearray, chunk: bytes | bytearray) -> Usage | None:
    """Returns the last usage in a stream's next chunk. `before` has both ends of the rest."""
    if not _STREAM.match(before[:20] + chunk[:20]):
        return None
    found = _usages(chunk) or _usages(before[-MAX_USAGE_BYTES:] + chunk[:MAX_USAGE_BYTES])
    return found[-1] if found else None


def stream_usage(head: bytes, later: Usage | None) -> Usage:
    """Returns what a stream's usages say together. `later` is the last, if it is past the head."""
    found = _usages(head) + ([later] if later else [])
    usage = {name: count for each in found for name, count in each.items() if count is not None}
    if b"message_start" in head[:100] and all(each == found[0] for each in found):
        usage.pop("output_tokens", None)  # Anthropic's first event has only a placeholder
    return usage


def billing_tier(usage: Usage, head: bytes, tail: bytes) -> str:
    """Returns the words for what sets a call's price apart from the standard one, if anything."""
    said = [usage.get(name) for name in ("service_tier", "serviceTier", "speed", "inference_geo")]
    if said[0] is None:  # OpenAI's is beside the usage, and the last in a stream is the true one
        text = tail if b'"service_tier"' in tail else head
        found = _TIER.match(text, max(0, text.rfind(b'"service_tier"')))
        said[0] = found and found[1].decode()
    words = {word for each in said if isinstance(each, str) for word in each.lower().split()}
    if _MEDIA.search(json.dumps(usage)):
        words.add(MEDIA)
    return " ".join(sorted({w if w in TIERS else "other" for w in words if w not in _STANDARD}))


def _usages(text: bytes | bytearray) -> list[Usage]:
    found = []
    for mark in deque(_MARK.finditer(text), MAX_USAGE_TRIES):
        start = text[mark.end() : mark.end() + MAX_USAGE_BYTES]
        try:
            usage = _decode_start(start.decode(errors="replace"))[0]
        except (ValueError, RecursionError):
            continue
        if any(name.endswith(_COUNTS) and type(usage[name]) is int for name in usage):
            found.append(usage)
    return found
