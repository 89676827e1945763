"""Puts a batch from a machine whose clock is off on the installation's clock."""

from msgspec.structs import replace

from collector.call import Batch, Call

TOLERATED_SKEW_S = 2  # less cannot be told from the time that a message takes


def measure_skew(their_now: float, our_now: float) -> int:
    """How far their clock is ahead. It is whole, so that it holds still from batch to batch."""
    skew_s = their_now - our_now
    return round(skew_s) if abs(skew_s) > TOLERATED_SKEW_S else 0


def unskew(batch: Batch, skew_s: float) -> Batch:
    if not skew_s:
        return batch
    calls = tuple(_moved(call, -skew_s) for call in batch.calls)
    return replace(batch, start=batch.start - skew_s, end=batch.end - skew_s, calls=calls)


def _moved(call: Call, by_s: float) -> Call:
    readings = tuple(
        reading if reading.reset_at is None else replace(reading, reset_at=reading.reset_at + by_s)
        for reading in call.readings
    )
    return replace(
        call, started_at=call.started_at + by_s, read_at=call.read_at + by_s, readings=readings
    )
