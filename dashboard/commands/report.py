"""Write a usage report. Both days count."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from datetime import date, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from django.core.exceptions import ValidationError
from django.core.management import CommandError

from dashboard.analysis.period import day_start
from dashboard.commands.common import say
from dashboard.reports.formats import FORMATS
from dashboard.reports.usage import GROUPS, Report
from dashboard.setup.limits import find_zone
from dashboard.storage.models import Api

DEFAULT_DAYS = 30


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--from", dest="first", metavar="DAY", type=_day, help="default: 30 days in all"
    )
    parser.add_argument("--to", dest="last", metavar="DAY", type=_day, help="default: today")
    parser.add_argument("--tz", metavar="ZONE", type=_zone, default="UTC")
    parser.add_argument(
        "--by", type=_groups, default="api,endpoint", help=f"any of {','.join(GROUPS)}"
    )
    parser.add_argument(
        "--format", choices=FORMATS, help="default: by the file's ending, else table"
    )
    parser.add_argument("-o", dest="output", metavar="FILE", type=Path)


def run(options: Namespace) -> None:
    zone = options.tz
    last = options.last or datetime.now(zone).date()
    first = options.first or last - timedelta(days=DEFAULT_DAYS - 1)
    if first > last:
        raise CommandError(f"--from ({first}) is after --to ({last}).")
    start, end = day_start(first, zone), day_start(last + timedelta(days=1), zone)
    report = Report(start, end, zone, options.by, list(Api.objects.all()))
    rows = report.rows()
    ending = options.output.suffix[1:].lower() if options.output else ""
    form = options.format or (ending if ending in FORMATS else "table")
    text = FORMATS[form](report.columns, rows)
    if options.output:
        # Excel reads a CSV file as UTF-8 only if it starts with a byte order mark.
        options.output.write_bytes(text.encode("utf-8-sig" if form == "csv" else "utf-8"))
    else:
        sys.stdout.write(text)
    say(f"{sum(row['calls'] for row in rows):,} calls from {first} to {last}, {zone}.")


def _day(text: str) -> date:
    try:
        day = date.fromisoformat(text.strip())
    except ValueError:
        raise ArgumentTypeError(f"{text} is not a day. Write it like 2026-01-31.") from None
    if not 1900 <= day.year < 3000:
        raise ArgumentTypeError(f"{text} is not between the years 1900 and 2999.")
    return day


def _zone(text: str) -> ZoneInfo:
    try:
        return ZoneInfo(find_zone(text))
    except ValidationError as fault:
        raise ArgumentTypeError(fault.message) from None


def _groups(text: str) -> list[str]:
    groups = list(dict.fromkeys(text.lower().replace(",", " ").split()))
    if not groups or not set(groups) <= set(GROUPS):
        raise ArgumentTypeError(f"'{text}' is not a list of these: {', '.join(GROUPS)}.")
    return groups
