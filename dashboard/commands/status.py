"""Show every quota now."""

import time
from argparse import ArgumentParser, Namespace

from dashboard.commands.common import say
from dashboard.reports.formats import to_json, to_table
from dashboard.reports.status import STATUS_COLUMNS, status_rows


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true")


def run(options: Namespace) -> None:
    rows = status_rows(time.time())
    if rows or options.json:
        print((to_json if options.json else to_table)(STATUS_COLUMNS, rows), end="")
    else:
        say("No quota is known yet. Send a call through the proxy, or import a HAR file.")
