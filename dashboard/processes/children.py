"""Starts child processes, restarts one that dies, and stops them in order."""

import logging
import multiprocessing
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from django.core.management import CommandError

from collector.spool import max_spool_bytes
from dashboard.processes.roles import run_role

CHECK_EVERY_S = 0.05
RESTART_EVERY_S = 1  # at most, for a process that keeps dying
STOP_WAIT_S = 35  # longer than the proxy gives calls in flight

Task = tuple[Any, ...]  # a function of `roles`, and its arguments

log = logging.getLogger(__name__)


class Child:
    def __init__(self, role: Callable[..., None], *arguments: Any) -> None:
        self._role = role
        self._arguments = arguments
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._ready, theirs = context.Pipe(duplex=False)
        self.process = context.Process(
            target=run_role, name=self._role.__name__, args=(self._role, theirs, *self._arguments)
        )
        self.process.start()
        theirs.close()
        self._started_at = time.monotonic()

    def wait_until_ready(self) -> None:
        try:
            self._ready.recv()
        except EOFError:
            raise CommandError(f"The {self.process.name} process did not start.") from None

    def keep_alive(self) -> None:
        process = self.process
        if not process.is_alive() and time.monotonic() - self._started_at > RESTART_EVERY_S:
            log.error("The %s process ended (%s). Restarting it.", process.name, process.exitcode)
            self._start()


def keep_running(stages: Sequence[Sequence[Task]], on_ready: Callable[[], None]) -> None:
    """Run until SIGINT or SIGTERM. Then the last stage stops first."""
    try:
        max_spool_bytes()
    except ValueError as fault:
        raise CommandError(str(fault)) from None
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # under nohup
            signal.signal(number, lambda *_: stop.set())
    children: list[Child] = []
    with ExitStack() as stack:
        for tasks in stages:
            stage = [Child(*task) for task in tasks]
            stack.callback(_stop, stage)
            children += stage
        for child in children:
            child.wait_until_ready()
        on_ready()
        while not stop.wait(CHECK_EVERY_S):
            for child in children:
                child.keep_alive()


def _stop(stage: Sequence[Child]) -> None:
    for child in stage:
        child.process.terminate()
    for child in stage:
        child.process.join(STOP_WAIT_S)
        child.process.kill()
        child.process.join()
