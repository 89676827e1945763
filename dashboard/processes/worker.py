"""The process that keeps the database current: it records, watches and prunes."""

import logging
import sqlite3
import threading
import time
from contextlib import closing

from django.conf import settings
from django.db import connection

from collector.spool import Spool
from dashboard.alerts import jobs as alerts
from dashboard.incidents import jobs as incidents
from dashboard.jobs import Job
from dashboard.polls import jobs as polls
from dashboard.recording.draining import OUTAGES, drain
from dashboard.recording.retention import prune
from dashboard.recording.watcher import watch
from dashboard.reports import jobs as reports
from dashboard.storage.installation import publish_settings

DRAIN_EVERY_S = 0.1
PUBLISH_EVERY_S = 1
RETRY_AFTER_S = 1

log = logging.getLogger(__name__)


JOBS = (
    Job("watch", watch, pause_s=0.25),
    Job("prune", prune, pause_s=3600),
    *polls.JOBS,
    *incidents.JOBS,
    *alerts.JOBS,
    *reports.JOBS,
)


def run_worker(stop: threading.Event) -> None:
    for job in (*JOBS, Job("publish", lambda _: publish_settings(), PUBLISH_EVERY_S)):
        threading.Thread(target=_repeat, args=(job, stop), name=job.name, daemon=True).start()
    with closing(Spool(settings.DATA_DIR)) as spool:

        def record(_: float) -> None:
            while not stop.is_set() and drain(spool, time.time()):
                pass

        _repeat(Job("record", record, DRAIN_EVERY_S), stop)


def record_the_rest() -> None:
    """Empty the spool, once nothing adds to it."""
    with closing(Spool(settings.DATA_DIR)) as spool:
        while drain(spool, time.time()):
            pass
    watch(time.time())


def _repeat(job: Job, stop: threading.Event) -> None:
    last_fault = None
    while not stop.is_set():
        try:
            job.step(time.time())
            last_fault = None
        except Exception as fault:
            if repr(fault) != last_fault:  # an outage is logged once, however long it lasts
                outage = isinstance(fault, (*OUTAGES, sqlite3.OperationalError))
                log.error("Waiting to %s again: %s", job.name, fault, exc_info=not outage)
            last_fault = repr(fault)
            connection.close()
        stop.wait(RETRY_AFTER_S if last_fault else job.pause_s)
