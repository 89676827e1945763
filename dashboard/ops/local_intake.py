"""Takes the batches of `run` on the installation's own machine, with or without `serve`."""

import sqlite3
import time
from contextlib import suppress

from django.conf import settings
from django.core.management import CommandError
from django.db import DatabaseError

from collector.settings import read_settings
from collector.sources.hook_batches import decode_hook_batch
from dashboard.ingest.intake import Intake
from dashboard.ingest.matching import OwnAddress
from dashboard.installation import publish_settings
from dashboard.ops.schema import migrate
from dashboard.ops.supervisor import nothing_running
from dashboard.ops.worker import empty_spool


class LocalIntake:
    """The web port's intake, which also does the worker's part while there is no worker."""

    def __init__(self) -> None:
        migrate()
        publish_settings()
        self._intake = Intake(settings.DATA_DIR)

    def take(self, body: bytes) -> dict[str, object]:
        batch = decode_hook_batch(body)
        own = OwnAddress(read_settings(settings.DATA_DIR), settings.OWN_HOST, settings.PROXY_PORT)
        reply = self._intake.take_batch(batch, own, time.time())
        if batch.last:
            self._intake.store.wait_for_updates()
            # Otherwise the calls wait in the spool for a worker.
            with suppress(CommandError, DatabaseError, sqlite3.Error), nothing_running():
                empty_spool()
        return reply
