import sys
import time
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

from django.core.management import CommandError, CommandParser

from dashboard.management.base import Options, QuotamarkCommand, say, valid
from dashboard.ops.deriving import derive_all
from dashboard.reports.document import DEFAULT_TITLE
from dashboard.reports.files import BYTE_ORDER_MARK, MEDIA_TYPES, report_file
from dashboard.reports.formats import to_csv, to_table
from dashboard.reports.forms import ReportForm
from dashboard.reports.lines import FIGURES, SPEND_FIGURES
from dashboard.reports.names import FILTERS
from dashboard.reports.ranges import RANGES
from dashboard.reports.raw import FIELDS, RAW_FORMATS, count_kept, raw_text
from dashboard.reports.scope import scope_of
from dashboard.reports.usage import GROUPS, Report
from dashboard.reports.workbook import TooManyRowsError

FORMATS = ("table", *MEDIA_TYPES)


class Command(QuotamarkCommand):
    help = "Write a usage report. Both days count."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--from", metavar="DAY", help="default: 30 days in all")
        parser.add_argument("--to", metavar="DAY", help="default: today")
        parser.add_argument("--range", choices=RANGES, help="in place of --from and --to")
        parser.add_argument("--tz", metavar="ZONE", help="default: UTC")
        parser.add_argument("--by", help=f"any of {','.join(GROUPS)}; default: api,endpoint")
        for dimension in ("api", *FILTERS):
            parser.add_argument(
                f"--{dimension}",
                metavar="NAME",
                action="append",
                help="only this one; may be repeated",
            )
        parser.add_argument(
            "--format", choices=FORMATS, help="default: by the file's ending, else table"
        )
        parser.add_argument("--title", default=DEFAULT_TITLE, help="of an XLSX or HTML file")
        parser.add_argument("--capacity", action="store_true", help="add capacity planning to HTML")
        parser.add_argument("--export", choices=FIELDS, help="one row for each, as CSV or JSON")
        parser.add_argument("-o", dest="output", metavar="FILE", type=Path)

    def handle(self, **options: Any) -> None:
        if options["range"] and (options["from"] or options["to"]):
            raise CommandError("Give --range, or --from and --to, but not both.")
        derive_all(time.time())
        report = valid(ReportForm(options, time.time())).report()
        form = _format(options)
        if options["export"]:
            _write_text(raw_text(report, options["export"], form), form, options["output"])
            kept, recorded = count_kept(report, options["export"])
            if missing := recorded - kept:
                say(
                    f"Left out, as they are no longer kept one by one:"
                    f" {missing:,} {options['export']}."
                )
        elif form == "table":
            shown = [one for one in FIGURES if report.spend.calls or one not in SPEND_FIGURES]
            _write_text([to_table([*report.by, *shown], report.rows())], form, options["output"])
        elif form == "csv":
            _write_text([to_csv(report.columns, report.rows())], form, options["output"])
        else:
            _write([_file(report, form, options)], options["output"])
        for label, text in scope_of(report):
            say(f"{label}: {text}")


def _format(options: Options) -> str:
    ending = options["output"].suffix[1:].lower() if options["output"] else ""
    usual = "csv" if options["export"] else "table"
    form: str = options["format"] or (ending if ending in FORMATS else usual)
    if options["export"] and form not in RAW_FORMATS:
        raise CommandError(f"--export writes CSV or JSON, not {form}.")
    if options["capacity"] and form != "html":
        raise CommandError("--capacity needs --format html.")
    if form == "xlsx" and not options["output"] and sys.stdout.isatty():
        raise CommandError("A workbook is not text. Name a file for it with -o.")
    return form


def _file(report: Report, form: str, options: Options) -> bytes:
    try:
        return report_file(
            report, form, title=options["title"], capacity=options["capacity"]
        ).content
    except TooManyRowsError as error:
        raise CommandError(error) from None


def _write_text(texts: Iterable[str], form: str, output: Path | None) -> None:
    # On standard output, a program would take the mark for part of the first column's name.
    mark = [BYTE_ORDER_MARK] if form == "csv" and output else []
    _write((text.encode() for text in chain(mark, texts)), output)


def _write(parts: Iterable[bytes], output: Path | None) -> None:
    if output:
        with output.open("wb") as file:
            file.writelines(parts)
    else:
        sys.stdout.buffer.writelines(parts)
        sys.stdout.buffer.flush()
