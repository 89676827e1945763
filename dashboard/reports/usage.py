"""The rows of a usage report. The page and the command both come here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta, tzinfo
from itertools import pairwise
from math import inf
from typing import Any

from dashboard.analysis.period import day_start, days_between
from dashboard.storage.aliases import Names
from dashboard.storage.models import Api, Name
from dashboard.storage.usage import Only, Totals, usage_by

GROUPS = ("api", "endpoint", "client", "account", "day")
FIGURES = ("calls", "refused", "errors", "share", "peak_use", "p50_ms", "p95_ms")

Row = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Report:
    start: float
    end: float
    zone: tzinfo
    by: Sequence[str]
    apis: Sequence[Api]
    only: Only | None = None

    @property
    def columns(self) -> list[str]:
        return [*self.by, *FIGURES]

    def rows(self) -> list[Row]:
        sorts = [group for group in self.by if group not in ("api", "day")]
        groups: dict[tuple[str, ...], Totals] = {}
        for api in self.apis:
            names = Names(api)
            for day, start, end in self._spans(api):
                for key, totals in usage_by(names, start, end, sorts, self.only).items():
                    named: dict[str, Name] = dict(zip(sorts, key, strict=True))
                    values = {"api": api.slug, "day": day, **named}
                    group = tuple(str(values[group]) for group in self.by)
                    groups.setdefault(group, Totals()).add(totals)
        everything = sum(totals.calls for totals in groups.values())
        return [
            {**dict(zip(self.by, group, strict=True)), **_figures(totals, everything)}
            for group, totals in sorted(groups.items())
        ]

    def _spans(self, api: Api) -> Iterator[tuple[date | None, float, float]]:
        if "day" not in self.by:
            yield None, self.start, self.end
        elif api.first_call_at is not None and api.last_call_at is not None:
            first = datetime.fromtimestamp(max(self.start, api.first_call_at), self.zone).date()
            last = datetime.fromtimestamp(min(self.end, api.last_call_at), self.zone).date()
            for day, following in pairwise(days_between(first, last + timedelta(days=1))):
                start, end = day_start(day, self.zone), day_start(following, self.zone)
                yield day, max(start, self.start), min(end, self.end)


def _figures(totals: Totals, everything: int) -> Row:
    p50_ms, p95_ms = (None if ms == inf else ms for ms in (totals.p50_ms, totals.p95_ms))
    return {
        "calls": totals.calls,
        "refused": totals.refused,
        "errors": totals.errors,
        "share": round(totals.calls / everything, 4),
        "peak_use": None if totals.peak is None else round(totals.peak, 4),
        "p50_ms": p50_ms,
        "p95_ms": p95_ms,
    }
