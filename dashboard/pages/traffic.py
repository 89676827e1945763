"""The totals and the chart of calls, which several pages share."""

from typing import Any

from dashboard.catalog.dimensions import Dimensions
from dashboard.pages.tables import Breakdown
from dashboard.quotas.thresholds import thresholds_of
from dashboard.usage.charts import traffic_chart
from dashboard.usage.coverage import gaps_between
from dashboard.usage.ranges import Range
from dashboard.usage.totals import Filters, Totals, usage_series


def traffic(
    dimensions: Dimensions,
    shown: Range,
    now: float,
    breakdown: Breakdown,
    filters: Filters | None = None,
) -> dict[str, Any]:
    api, period = dimensions.api, shown.period
    gaps = gaps_between(api, period.start, period.end, now)
    totals = breakdown.of().get((), Totals())
    uncovered_s = sum(end - start for start, end in gaps)
    return {
        "api": api,
        "range": shown,
        "refresh_s": shown.refresh_s(now),
        "totals": totals,
        "near": thresholds_of(api).for_quota().near_share,
        "collected": totals.calls or uncovered_s < min(period.end, now) - period.start - 1,
        "traffic_chart": traffic_chart(period, usage_series(api, period, filters), gaps, now),
    }
