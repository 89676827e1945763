"""Writes a report's rows."""

import csv
import io
import json
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from dashboard.reports.usage import FIGURES, Row

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_SHARES = ("share", "peak_use")
TABLE_WIDTH = 10_000  # so that no name is cut or wrapped


def to_json(columns: Sequence[str], rows: Sequence[Row]) -> str:
    return json.dumps(rows, ensure_ascii=False, indent=2) + "\n"


def to_csv(columns: Sequence[str], rows: Sequence[Row]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns)
    writer.writerows([_inert(row[column]) for column in columns] for row in rows)
    return text.getvalue()


def _inert(value: object) -> object:
    """A spreadsheet would run a name such as =1+1."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def to_table(columns: Sequence[str], rows: Sequence[Row]) -> str:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        numeric = column in (*FIGURES, "limit", "remaining")
        table.add_column(column.replace("_", " "), justify="right" if numeric else "left")
    for row in rows:
        table.add_row(*(Text(_cell(column, row[column])) for column in columns))
    text = io.StringIO()
    Console(file=text, width=TABLE_WIDTH).print(table)
    return text.getvalue()


def _cell(column: str, value: object) -> str:
    if not isinstance(value, int | float):
        return "–" if value is None else str(value)
    return f"{value:.1%}" if column in _SHARES else f"{value:,}"


FORMATS = {"table": to_table, "csv": to_csv, "json": to_json}
