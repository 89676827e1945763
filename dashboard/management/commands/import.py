import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from django.core.management import CommandError, CommandParser
from rich.console import Console
from rich.markup import escape
from rich.progress import Progress as ProgressBars

from collector.sources.entries import FileError
from dashboard.management.base import QuotamarkCommand, say
from dashboard.recording.importer import Progress, check_file, record_file, summary


class Command(QuotamarkCommand):
    help = "Record HAR files and access logs. Calls that were recorded before count once."
    derives = True
    audited = True

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--all", action="store_true", help="also take hosts that report no limit"
        )
        parser.add_argument("files", metavar="FILE", nargs="+", type=Path)

    def handle(self, **options: Any) -> None:
        checked_files = []
        for path in options["files"]:  # all are checked first, so that a broken one changes nothing
            if str(path) == "-" or (path.exists() and not path.is_file() and not path.is_dir()):
                raise CommandError(
                    f"{path} is not a plain file. It is read twice, so save it first."
                )
            with path.open("rb") as file, _bar("Checking", path) as progress:
                try:
                    checked_files.append(check_file(file, progress, take_all=options["all"]))
                except FileError as error:
                    raise CommandError(f"{path}: {error} Nothing was imported.") from None
        for path, checked in zip(options["files"], checked_files, strict=True):
            with path.open("rb") as file, _bar("Recording", path) as progress:
                imported = record_file(file, checked, progress, time.time())
            say("\n  ".join([f"{path}:", *summary(imported)]))
            if imported.unknown_hosts:
                say("  Use --all to take those too.")


@contextmanager
def _bar(step: str, path: Path) -> Iterator[Progress]:
    console = Console(stderr=True)
    with ProgressBars(console=console, transient=True, disable=not console.is_terminal) as bars:
        task = bars.add_task(f"{step} {escape(path.name)}", total=path.stat().st_size)
        yield lambda done: bars.update(task, completed=done)
