"""Ingest's only way to the database. A request never waits long for it, and often not at all."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from http import HTTPStatus

from django.db import Error as DatabaseError
from django.db import close_old_connections, connection

from collector.ingest.payload import IngestError
from collector.settings import WatchedApi
from dashboard.ingest.notes import Notes
from dashboard.recording.discovery import ApiFinder, add_found_api
from dashboard.storage.models import Api
from dashboard.storage.models.ingest import Source

DATABASE_WAIT_S = 1  # well inside the time that a hook waits at its program's exit
MAX_FOUND_APIS = 100  # that an admin has not enabled for the proxy

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Known:
    finder: ApiFinder
    slugs: frozenset[str]  # of those that are not archived
    found_apis: int
    hooks: dict[str, Source]  # by client


class _Errand:
    """Runs one piece of work at a time, in a thread that alone may hang on the database."""

    def __init__(self, name: str) -> None:
        self._thread = ThreadPoolExecutor(1, f"ingest-{name}")
        self._lock = threading.Lock()
        self._running: Future[bool] | None = None
        self._begun_at = 0.0
        self._failing = False

    def run(self, work: Callable[[], None], waits: bool = True) -> bool:
        """Whether it was done in time. It is not begun behind other work that is overdue."""
        with self._lock:
            is_busy = self._running is not None and not self._running.done()
            if is_busy and time.monotonic() - self._begun_at > DATABASE_WAIT_S:
                return False
            if not is_busy:
                self._begun_at = time.monotonic()
            running = self._running = self._thread.submit(self._attempt, work)
        return bool(wait([running], DATABASE_WAIT_S * waits).done) and running.result()

    def close(self) -> None:
        self._thread.submit(lambda: connection.close())
        self._thread.shutdown()

    def _attempt(self, work: Callable[[], None]) -> bool:
        self._begun_at = time.monotonic()
        try:
            close_old_connections()
            work()
        except DatabaseError as error:
            if not self._failing:
                log.warning("Ingest goes on without the database (%s).", type(error).__name__)
            self._failing = True
        else:
            self._failing = False
        return not self._failing


class Memory:
    def __init__(self) -> None:
        # Apart, since a locked database still answers readers, and a note is less urgent.
        self._reading, self._adding, self._noting = map(_Errand, ("read", "add", "note"))
        self._known: Known | None = None
        self._notes_lock = threading.Lock()
        self._notes = Notes()

    def known(self) -> Known:
        """What the database holds now, or else what it last held."""
        self._reading.run(self._read)
        if self._known is None:
            raise _unavailable("which APIs are watched")
        return self._known

    def add_apis(self, guesses: Iterable[WatchedApi]) -> Known:
        def add() -> None:
            for guess in guesses:
                add_found_api(guess.base_url, guess.provider)

        if not (self._adding.run(add) and self._reading.run(self._read) and self._known):
            raise _unavailable("the new API that these calls went to")
        return self._known

    def note(self, notes: Notes) -> None:
        with self._notes_lock:
            self._notes.add(notes)
        self._noting.run(self._save_notes, waits=False)

    def close(self) -> None:
        for errand in (self._reading, self._adding, self._noting):
            errand.close()

    def _read(self) -> None:
        apis = dict(Api.objects.active().values_list("slug", "proxied"))
        hooks = {source.client: source for source in Source.objects.filter(way_in="hook")}
        self._known = Known(ApiFinder(), frozenset(apis), len(apis) - sum(apis.values()), hooks)

    def _save_notes(self) -> None:
        while self._notes:  # more may come while the database keeps these waiting
            with self._notes_lock:
                notes, self._notes = self._notes, Notes()
            try:
                notes.save()
            except DatabaseError:
                with self._notes_lock:
                    notes.add(self._notes)
                    self._notes = notes
                raise


def _unavailable(what: str) -> IngestError:
    message = f"The database is needed for {what}, and does not answer. Send the batch again."
    return IngestError(HTTPStatus.SERVICE_UNAVAILABLE, message)
