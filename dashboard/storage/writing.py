"""Bulk writes in SQL that SQLite and PostgreSQL share. The ORM's are several times slower."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from django.db import connection, models

Rule = Literal["sum", "max", "min", "new"]

# NULL is unknown: it never wins, and it does not spoil a sum.
_SQL: dict[Rule, str] = {
    "sum": "COALESCE({old} + {new}, {old}, {new})",
    "max": "CASE WHEN {old} IS NULL OR {new} > {old} THEN {new} ELSE {old} END",
    "min": "CASE WHEN {old} IS NULL OR {new} < {old} THEN {new} ELSE {old} END",
    "new": "{new}",
}


def insert(
    model: type[models.Model],
    columns: Sequence[str],
    rows: Iterable[Sequence[Any]],
    on_conflict: str = "",
) -> None:
    names = ", ".join(f'"{column}"' for column in columns)
    marks = ", ".join(["%s"] * len(columns))
    sql = f"INSERT INTO {model._meta.db_table} AS kept ({names}) VALUES ({marks}) {on_conflict}"
    with connection.cursor() as cursor:
        cursor.executemany(sql, list(rows))


class Rollup:
    """Gathers values by key, then joins them with the table's by the same rules."""

    def __init__(
        self, model: type[models.Model], keys: Sequence[str], rules: Mapping[str, Rule]
    ) -> None:
        self._model = model
        self._keys = keys
        self._rules = rules
        self._in_order = tuple(enumerate(rules.values()))
        self.rows: dict[tuple[Any, ...], list[Any]] = {}

    def add(self, key: tuple[Any, ...], values: Sequence[Any]) -> None:
        row = self.rows.get(key)
        if row is None:
            self.rows[key] = list(values)
            return
        for index, rule in self._in_order:
            new, old = values[index], row[index]
            if new is None:
                continue
            if old is None or rule == "new":
                row[index] = new
            elif rule == "sum":
                row[index] = old + new
            elif (new > old) == (rule == "max"):
                row[index] = new

    def carry_up(self, grains: Sequence[int]) -> None:
        """Add each row to its bucket in each coarser grain. Keys start with grain and time."""
        for (_, at, *rest), values in list(self.rows.items()):
            for grain in grains:
                self.add((grain, at - at % grain, *rest), values)

    def save(self, api_id: int) -> None:
        keys = ["api_id", *self._keys]
        target = ", ".join(f'"{key}"' for key in keys)
        updates = ", ".join(
            f'"{column}" = ' + _SQL[rule].format(old=f'kept."{column}"', new=f'excluded."{column}"')
            for column, rule in self._rules.items()
        )
        insert(
            self._model,
            [*keys, *self._rules],
            ((api_id, *key, *values) for key, values in self.rows.items()),
            f"ON CONFLICT ({target}) DO UPDATE SET {updates}",
        )
