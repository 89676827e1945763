"""A target takes bytes, and raises on whatever the parser does not promise."""

import json
import math

import msgspec

from collector.call import Call
from collector.reading import guard


def target(*seeds):
    def register(check):
        check.seeds = [*map(_as_bytes, seeds)]
        return check

    return register


def _as_bytes(seed):
    if isinstance(seed, bytes):
        return seed
    return (seed if isinstance(seed, str) else json.dumps(seed)).encode()


def _raise_again(*_):
    raise


guard._log_once = _raise_again  # a fault that a reader's guard would hide is a finding too


def check_storable(call):
    """The spool gives it back, and both databases can hold it."""
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(call), type=Call) == call
    pending = [msgspec.to_builtins(call)]
    while pending:
        value = pending.pop()
        if isinstance(value, list | tuple):
            pending += value
        assert not isinstance(value, str) or "\0" not in value, call
        assert not isinstance(value, float) or math.isfinite(value), call
    for reading in call.readings:
        assert 0 <= reading.remaining <= (reading.limit or math.inf), call
    assert not call.failure or (call.failure.wait_s or 0) >= 0, call
