"""Runs the processes that one command asks for, on a machine that reaches the database."""

import logging
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from django.conf import settings
from django.core.management import CommandError
from django.db import DatabaseError, OperationalError, connection

from dashboard.data_folder import locked
from dashboard.processes import roles
from dashboard.processes.children import Task, keep_running
from dashboard.processes.listening import Ports
from dashboard.processes.worker import record_the_rest
from dashboard.storage.installation import publish_settings

log = logging.getLogger(__name__)


def supervise(
    ports: Ports, on_ready: Callable[[], None], *, jobs: bool = True, proxies: int = 1
) -> None:
    """Run until SIGINT or SIGTERM. There is always a worker, to drain this machine's spool."""
    os.environ |= ports.environment()
    stages: list[list[Task]] = [[(roles.worker, jobs)]]
    if ports.web:
        stages.append([(roles.web, ports.web)])
    if ports.proxy:  # it stops first, so that its last calls are recorded
        stages.append(
            [(roles.proxy, ports.proxy, settings.DATA_DIR, ports.beyond_loopback)] * proxies
        )

    def ready() -> None:
        on_ready()
        connection.close()

    with locked(settings.DATA_DIR / "running.lock", shared=True):
        with suppress(OperationalError):  # the worker goes on trying
            publish_settings()
        keep_running(stages, ready)
        try:
            record_the_rest()
        except (DatabaseError, sqlite3.Error) as fault:
            log.error("Some calls wait in the spool for the next start: %s", fault)


@contextmanager
def nothing_running() -> Iterator[None]:
    try:
        with locked(settings.DATA_DIR / "running.lock", wait=False):
            yield
    except BlockingIOError:
        raise CommandError(f"quotamark is running in {settings.DATA_DIR}. Stop it first.") from None
