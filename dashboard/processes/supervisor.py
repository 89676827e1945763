"""Starts the proxy, web server and worker, restarts one that dies, and stops them in order."""

import logging
import multiprocessing
import os
import signal
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from django.conf import settings
from django.core.management import CommandError
from django.db import DatabaseError, connection

from dashboard.data_folder import locked
from dashboard.processes import roles
from dashboard.processes.listening import Ports
from dashboard.processes.worker import record_the_rest
from dashboard.storage.installation import publish_settings

CHECK_EVERY_S = 0.05
RESTART_EVERY_S = 1  # at most, for a process that keeps dying
STOP_WAIT_S = 35  # longer than the proxy gives calls in flight

log = logging.getLogger(__name__)


class Child:
    def __init__(self, role: Callable[..., None], *arguments: Any) -> None:
        self._role = role
        self._arguments = arguments
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._ready, theirs = context.Pipe(duplex=False)
        self._process = context.Process(
            target=roles.run_role, args=(self._role, theirs, *self._arguments)
        )
        self._process.start()
        theirs.close()
        self._started_at = time.monotonic()

    def wait_until_ready(self) -> None:
        try:
            self._ready.recv()
        except EOFError:
            raise CommandError(f"The {self._role.__name__} process did not start.") from None

    def keep_alive(self) -> None:
        if not self._process.is_alive() and time.monotonic() - self._started_at > RESTART_EVERY_S:
            log.error(
                "The %s process ended (%s). Restarting it.",
                self._role.__name__,
                self._process.exitcode,
            )
            self._start()

    def stop(self) -> None:
        self._process.terminate()
        self._process.join(STOP_WAIT_S)
        self._process.kill()
        self._process.join()


def supervise(ports: Ports, on_ready: Callable[[], None]) -> None:
    """Run until SIGINT or SIGTERM."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # under nohup
            signal.signal(number, lambda *_: stop.set())
    os.environ |= {
        "_QUOTAMARK_PROXY_PORT": str(ports.proxy.getsockname()[1]),
        "_QUOTAMARK_BEYOND_LOOPBACK": str(ports.beyond_loopback),
        "_QUOTAMARK_HOST": ports.url_host,
    }
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(settings.DATA_DIR / "serve.lock", wait=False))
        except BlockingIOError:
            raise CommandError(
                f"Another quotamark is already serving {settings.DATA_DIR}."
            ) from None
        publish_settings()
        stack.callback(_record_the_rest)
        children = []
        # They stop in the reverse order: the proxy first, so that its last calls are recorded.
        for role, *arguments in (
            (roles.worker,),
            (roles.web, ports.web),
            (roles.proxy, ports.proxy, settings.DATA_DIR, ports.beyond_loopback),
        ):
            children.append(Child(role, *arguments))
            stack.callback(children[-1].stop)
        for child in children:
            child.wait_until_ready()
        on_ready()
        connection.close()
        while not stop.wait(CHECK_EVERY_S):
            for child in children:
                child.keep_alive()


def _record_the_rest() -> None:
    try:
        record_the_rest()
    except (DatabaseError, sqlite3.Error) as fault:
        log.error("Some calls wait in the spool for the next start: %s", fault)
