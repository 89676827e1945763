"""Runs an import in the background, and keeps its progress where any web process can read it."""

import logging
import os
import threading
import time
from typing import Any, BinaryIO

from django.db import connection

from collector.sources.entries import FileError
from dashboard.models import Upload
from dashboard.recording.importer import Progress, check_file, record_file, summary
from dashboard.users.audit import log_added

REPORT_EVERY_S = 0.5
STALLED_S = 120

log = logging.getLogger(__name__)


def start_upload(file: BinaryIO, *, take_all: bool) -> Upload:
    """Starts importing a file in a thread, which closes it when it is done."""
    upload = Upload.objects.create(updated_at=time.time())
    log_added(upload)
    threading.Thread(target=_run, args=(upload, file, take_all), daemon=True).start()
    return upload


def _run(upload: Upload, file: BinaryIO, take_all: bool) -> None:
    size = os.fstat(file.fileno()).st_size

    def report(**fields: Any) -> None:
        upload.updated_at = time.time()
        Upload.objects.filter(pk=upload.pk).update(updated_at=upload.updated_at, **fields)

    def progress(step: Upload.Step) -> Progress:
        def update(done: int) -> None:
            if time.time() - upload.updated_at > REPORT_EVERY_S:
                report(step=step, share=done / size)

        return update

    try:
        checked = check_file(file, progress(Upload.Step.CHECKING), take_all=take_all)
        imported = record_file(file, checked, progress(Upload.Step.RECORDING), time.time())
        dates = (
            {"api": imported.apis[0], "first_at": checked.first_at, "last_at": checked.last_at}
            if imported.apis
            else {}
        )
        report(step=Upload.Step.DONE, message=" ".join(summary(imported)), **dates)
    except FileError as error:
        report(step=Upload.Step.FAILED, message=f"{error} Nothing was imported.")
    except Exception:
        log.exception("An import stopped")
        report(
            step=Upload.Step.FAILED,
            message="The import stopped; the server's log says why. Importing the file again"
            " counts no call twice.",
        )
    finally:
        file.close()
        connection.close()
