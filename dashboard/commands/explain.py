"""Say what a response means, storing nothing. Reads `curl -i` output or a HAR file."""

import io
import json
import re
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from pathlib import Path

from django.core.management import CommandError

from collector.curl import MAX_BYTES, read_curl
from collector.exchange import Exchange
from collector.har import read_har
from collector.providers import PROVIDERS
from collector.reading import describe, explain

_JSON_START = re.compile(
    rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*\{"
)  # after any byte order mark


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--provider", metavar="NAME", type=str.lower, choices=sorted(PROVIDERS))
    parser.add_argument("--json", action="store_true", help="a line for each response")
    parser.add_argument("file", nargs="?", default="-", help="default: standard input")


def run(options: Namespace) -> None:
    piped = options.file == "-"
    with open(sys.stdin.fileno() if piped else Path(options.file), "rb") as file:  # noqa: PTH123
        try:
            for number, exchange in enumerate(_exchanges(file)):
                if options.json:
                    print(json.dumps(explain(exchange, options.provider)))
                else:
                    print(("\n" if number else "") + describe(exchange, options.provider))
        except ValueError as fault:
            raise CommandError(f"{'standard input' if piped else options.file}: {fault}") from None


def _exchanges(file: io.BufferedReader) -> Iterable[Exchange]:
    if _JSON_START.match(file.peek()):
        return read_har(file)
    return read_curl(file.read(MAX_BYTES + 1), time.time())
