import signal
import threading
from pathlib import Path
from typing import Any

from django.core.management import CommandError, CommandParser

from collector.logs import set_up_logging
from dashboard.core.locks import locked
from dashboard.ingest.following import Follower, position_file
from dashboard.management.base import QuotamarkCommand, say


class Command(QuotamarkCommand):
    help = "Record an access log of nginx or Envoy as it grows, through rotations and restarts."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", metavar="FILE", type=Path)

    def handle(self, **options: Any) -> None:
        path, stopping = options["file"], threading.Event()
        if not path.is_file():
            raise CommandError(f"{path} does not exist, or is not a plain file.")
        for stop in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop, lambda *_: stopping.set())
        set_up_logging()
        try:
            with locked(position_file(path).with_suffix(".lock"), wait=False):
                follower = Follower(path, stopping)
                say(f"Following {path}.")
                follower.run()
        except BlockingIOError:
            raise CommandError(f"Another process follows {path} already.") from None
