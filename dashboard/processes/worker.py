"""The process that keeps the database current: it records, watches and prunes."""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing

from django.conf import settings
from django.db import connection

from collector.spool import Spool
from dashboard.recording.draining import OUTAGES, drain
from dashboard.recording.retention import prune
from dashboard.recording.watcher import watch
from dashboard.storage.installation import publish_settings

DRAIN_EVERY_S = 0.1
WATCH_EVERY_S = 0.25
PUBLISH_EVERY_S = 1
PRUNE_EVERY_S = 3600
RETRY_AFTER_S = 1

log = logging.getLogger(__name__)


def run_worker(stop: threading.Event) -> None:
    """Each job has a thread, so that a slow one does not hold up recording."""
    for job, pause_s in (
        (lambda: watch(time.time()), WATCH_EVERY_S),
        (publish_settings, PUBLISH_EVERY_S),
        (lambda: prune(time.time()), PRUNE_EVERY_S),
    ):
        threading.Thread(target=_repeat, args=(job, pause_s, stop), daemon=True).start()
    with closing(Spool(settings.DATA_DIR)) as spool:

        def record() -> None:
            while not stop.is_set() and drain(spool, time.time()):
                pass

        _repeat(record, DRAIN_EVERY_S, stop)


def record_the_rest() -> None:
    """Empty the spool, once nothing adds to it."""
    with closing(Spool(settings.DATA_DIR)) as spool:
        while drain(spool, time.time()):
            pass
    watch(time.time())


def _repeat(job: Callable[[], None], pause_s: float, stop: threading.Event) -> None:
    last_fault = None
    while not stop.is_set():
        try:
            job()
            last_fault = None
        except Exception as fault:
            if repr(fault) != last_fault:  # an outage is logged once, however long it lasts
                outage = isinstance(fault, (*OUTAGES, sqlite3.OperationalError))
                log.error("Waiting to try again: %s", fault, exc_info=not outage)
            last_fault = repr(fault)
            connection.close()
        stop.wait(RETRY_AFTER_S if last_fault else pause_s)
