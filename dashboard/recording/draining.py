"""Moves batches from the spool to the database."""

import logging

from django.db import InterfaceError, InternalError, OperationalError

from collector.spool import Spool, decode_batch
from dashboard.recording.recorder import record_batches
from dashboard.storage.models import InvalidBatch

BATCHES_AT_ONCE = 8
OUTAGES = (OperationalError, InterfaceError, InternalError)  # the last: PostgreSQL is read-only

log = logging.getLogger(__name__)


def drain(spool: Spool, now: float) -> bool:
    """Record the oldest batches, and say whether there were any.

    A database outage raises, and leaves them in the spool.
    """
    waiting = spool.oldest(BATCHES_AT_ONCE)
    if not waiting:
        return False
    _record([encoded for _, encoded in waiting], now)
    spool.remove_through(waiting[-1][0])
    return True


def _record(batches: list[bytes], now: float) -> None:
    try:
        record_batches([decode_batch(encoded) for encoded in batches], now)
    except OUTAGES:
        raise
    except Exception as fault:
        if len(batches) > 1:
            for encoded in batches:
                _record([encoded], now)
            return
        log.exception("A batch could not be recorded, and was set aside")
        InvalidBatch.objects.create(at=now, reason=ascii(fault)[:300], encoded=batches[0])
