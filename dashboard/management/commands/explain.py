import io
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from django.core.management import CommandError, CommandParser

from collector.exchange import Exchange
from collector.providers import PROVIDERS
from collector.reading import describe, explain
from collector.sources.curl import MAX_BYTES, read_curl
from collector.sources.entries import Skipped
from collector.sources.har import NotHarError, read_har
from dashboard.management.base import QuotamarkCommand, say, word


class Command(QuotamarkCommand):
    help = "Say what a response means, storing nothing. Reads `curl -i` output or a HAR file."
    migrates_first = False  # it needs no database

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--provider",
            metavar="NAME",
            type=word,
            choices=sorted(PROVIDERS),
            help="default: found from the URL or the headers",
        )
        parser.add_argument("--json", action="store_true", help="a line for each response")
        parser.add_argument("file", nargs="?", default="-", help="default: standard input")

    def handle(self, **options: Any) -> None:
        piped = options["file"] == "-"
        if piped and sys.stdin.isatty():
            say("Paste the output of curl -i, then press Enter and Ctrl-D.")
        with open(sys.stdin.fileno() if piped else Path(options["file"]), "rb") as file:  # noqa: PTH123
            try:
                for number, exchange in enumerate(_exchanges(file)):
                    if options["json"]:
                        print(json.dumps(explain(exchange, options["provider"])))
                    else:
                        print(("\n" if number else "") + describe(exchange, options["provider"]))
            except ValueError as error:
                raise CommandError(
                    f"{'standard input' if piped else options['file']}: {error}"
                ) from None


def _exchanges(file: io.BufferedReader) -> Iterator[Exchange]:
    start = file.peek()
    if not start.decode(json.detect_encoding(start), "replace").lstrip().startswith("{"):
        yield from read_curl(file.read(MAX_BYTES + 1), time.time())
        return
    skipped = Skipped()
    try:
        yield from read_har(file, skipped)
    except NotHarError as error:
        raise ValueError(f"{error} If it is a response's body, run curl with -i.") from None
    for line in skipped.describe_invalid():
        print(line, file=sys.stderr)
