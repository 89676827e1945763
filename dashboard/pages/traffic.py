"""The totals and the chart of calls, which several pages share."""

from typing import Any

from dashboard.pages.charts import traffic_chart
from dashboard.pages.ranges import Range
from dashboard.pages.tables import SORTS, Breakdown
from dashboard.storage.aliases import Names
from dashboard.storage.coverage import gaps_between
from dashboard.storage.usage import Only, Totals, regrouped, usage_series


def traffic(
    names: Names, shown: Range, now: float, breakdown: Breakdown, only: Only | None = None
) -> dict[str, Any]:
    api, period = names.api, shown.period
    gaps = gaps_between(api, period.start, period.end, now)
    totals = regrouped(breakdown, SORTS, ()).get((), Totals())
    uncovered_s = sum(end - start for start, end in gaps)
    return {
        "api": api,
        "range": shown,
        "refresh_s": shown.refresh_s(now),
        "totals": totals,
        "collected": totals.calls or uncovered_s < min(period.end, now) - period.start - 1,
        "traffic_chart": traffic_chart(period, usage_series(api, period, only), gaps, now),
    }
